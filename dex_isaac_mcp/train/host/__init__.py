"""The handlers of the `train_*` tools."""
