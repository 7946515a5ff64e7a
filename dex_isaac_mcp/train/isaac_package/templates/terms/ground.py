"""The ground, which is level."""

import torch

from ..env import TaskEnv


def height_above(env: TaskEnv, points: torch.Tensor) -> torch.Tensor:
    """How high these points, which are (envs, points, 3) from each env's origin, are above the ground."""
    return points[..., 2]
