"""The parts of scripts/bench.py. Each has `measure(folder)`, which yields rows."""
