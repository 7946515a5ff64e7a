"""What is wrong with a recorded motion. docs/diagnosis.md has the methods and the thresholds."""
