"""Testing and tuning a robot. Each measurement is written once, above the engine protocol."""
