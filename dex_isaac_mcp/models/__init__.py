"""One neutral robot model in SI units, the readers that produce it, and the checks and kinematics that use it."""
