"""The handlers of the `exp_*` tools, and the detached process that drives an experiment."""
