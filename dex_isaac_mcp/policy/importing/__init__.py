"""policy_import: reads the descriptions that trainers write of their policies."""
