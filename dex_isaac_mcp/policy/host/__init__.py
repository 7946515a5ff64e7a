"""The policy_* tools in the host. Workers, daemons and jobs do the work."""
