"""Serves envs over HTTP, each in a process of its own. The front only routes; a worker speaks one dialect."""
