"""Lets a program watch a daemon's scene without changing it, and without waiting for a long command to end."""
