"""The built-in trainer: skrl's PPO on a built-in task or a Gymnasium env. It runs inside a job."""
