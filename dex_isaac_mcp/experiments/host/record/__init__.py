"""The record of a goal and its experiments, and all that is computed from it."""
