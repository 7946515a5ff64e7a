"""The declarations of the tools that start, move and film the simulator."""
