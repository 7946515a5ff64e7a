"""Motions and trials, written once above the engine protocol."""
