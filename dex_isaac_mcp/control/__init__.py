"""Runs a policy: its observation terms, its network and its actions. It needs no trainer and no daemon."""
