"""Fits the joints' parameters to a log of a real robot."""
