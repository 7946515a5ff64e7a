"""The light side of training. `service.Runs` is its interface, which the handlers of the `train_*` tools use too."""
