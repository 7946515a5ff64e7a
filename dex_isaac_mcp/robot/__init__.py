"""The `robot_*` tools: checking, initialising and exporting a robot's files, with no daemon."""
