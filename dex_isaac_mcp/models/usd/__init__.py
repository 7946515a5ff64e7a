"""Reads USD into the neutral model, and writes the neutral model as USD, with usd-core."""
