"""The physics under a task: many copies on `mujoco.batch` for training, or one on any engine for evaluation."""
