"""Finds the softest gains that meet a goal."""
