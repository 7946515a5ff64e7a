"""Finds what is wrong with a recorded motion. docs/guides/steering.md gives the methods and the thresholds."""
