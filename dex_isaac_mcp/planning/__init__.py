"""Inverse kinematics, collision checks, and the search and timing of paths. Nothing here moves a robot."""
