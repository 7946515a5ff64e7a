"""policy_stress: finds how much of each disturbance a policy survives."""
