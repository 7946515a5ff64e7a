"""What is wrong with a recorded motion. docs/guides/steering.md has the methods and the thresholds."""
