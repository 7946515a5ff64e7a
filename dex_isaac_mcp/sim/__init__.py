"""The simulator that a daemon holds, and the tools that start, move and film it."""
