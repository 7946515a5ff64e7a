"""The declarations of the `sim_*` tools that test and tune a robot."""
