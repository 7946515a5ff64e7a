"""The `train_*` tools. All run in the host, and none needs the daemon."""
