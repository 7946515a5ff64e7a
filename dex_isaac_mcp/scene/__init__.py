"""A loaded robot on an engine. Both the daemon and the training tasks are built on it."""
