"""Which trainer runs a task, where, and with which command line."""
