"""The `sim_*` tools."""
