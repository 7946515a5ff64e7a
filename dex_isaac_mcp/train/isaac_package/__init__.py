"""Writes a task as a package for Isaac Lab, which imports nothing of ours."""
