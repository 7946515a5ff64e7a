"""The built-in training tasks, as Gymnasium envs. Nothing here imports torch."""
