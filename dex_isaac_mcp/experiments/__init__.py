"""The improvement loop: from a goal to a verified policy, one hypothesis at a time."""
