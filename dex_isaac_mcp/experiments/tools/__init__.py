"""The `exp_*` tools: from a goal to a verified policy, one hypothesis at a time."""
