"""Whether each joint can cover its range, and what stops it where it cannot."""
