"""The measurements as commands of the daemon. Each restores the simulator's state when it ends."""
