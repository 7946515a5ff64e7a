"""Simulators behind one thin protocol."""
