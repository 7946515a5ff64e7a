"""The terms of an arm that brings its tip to a goal."""

import torch

from ..env import TaskEnv
from . import state


def uniform_goal(env: TaskEnv, env_ids: torch.Tensor) -> torch.Tensor:
    """A point in the box of goals."""
    offsets = state.uniform(env, -0.5, 0.5, len(env_ids), 3) * state.tensor(env, env.cfg.task.goal_size)
    return state.tensor(env, env.cfg.task.centre) + offsets


def distance(env: TaskEnv) -> torch.Tensor:
    """The distance from the tip to the goal, in m."""
    return (state.command(env) - state.body_pose(env)[0]).norm(dim=1)


def near(env: TaskEnv) -> torch.Tensor:
    """It is 1 - tanh(distance / (2 * tolerance))."""
    return 1 - torch.tanh(distance(env) / (2 * env.cfg.task.tolerance))


def at_goal(env: TaskEnv) -> torch.Tensor:
    """Whether the tip is within the tolerance of the goal."""
    return distance(env) < env.cfg.task.tolerance
