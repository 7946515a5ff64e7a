"""Whether a hand or a gripper holds a prop, and what force dislodges it."""
