"""The embedded engine: MuJoCo, set up to behave as PhysX does."""
