"""Whether a hand or a gripper holds a prop, and what it takes to lose it."""
