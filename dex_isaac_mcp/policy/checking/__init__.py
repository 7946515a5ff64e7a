"""policy_check: finds the convention under which a policy works."""
