"""One neutral robot model, in SI, and the readers that produce it."""
