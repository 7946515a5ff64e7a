"""The process that owns the simulator."""
