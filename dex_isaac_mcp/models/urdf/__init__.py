"""Reads URDF into the neutral model."""
