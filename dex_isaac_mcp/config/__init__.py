"""The robot JSON, and what it means for the joints of a model."""
