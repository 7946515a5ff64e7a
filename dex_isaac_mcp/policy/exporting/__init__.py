"""policy_export: delivers the files that an export job made."""
