"""Watching and steering a run while it trains. Outside `tools` and `host`, this runs in the training process."""
