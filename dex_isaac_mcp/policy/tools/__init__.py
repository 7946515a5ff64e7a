"""The declarations of the policy_* tools."""
