"""Termination terms."""

import torch

from ..env import TaskEnv
from . import state


def root_height_below_minimum(env: TaskEnv, minimum_height: float) -> torch.Tensor:
    """The base is less than `minimum_height` above the rough ground under it, in m."""
    return state.base_height(env) < minimum_height
