"""The policy_* tools: run, check, stress, import and export a policy."""
