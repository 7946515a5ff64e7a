"""The terms of an arm with a gripper that lifts a cube."""

import torch

from ..env import TaskEnv
from . import state


def goal_above_the_middle(env: TaskEnv, env_ids: torch.Tensor) -> torch.Tensor:
    """The point at which the fingertips start."""
    return state.tensor(env, env.cfg.task.goal).repeat(len(env_ids), 1)


def distance_to_cube(env: TaskEnv) -> torch.Tensor:
    """The distance from the point between the fingertips to the cube's middle, in m."""
    return (state.body_pose(env)[0] - state.tool_pose(env)[0]).norm(dim=1)


def is_between_fingers(env: TaskEnv) -> torch.Tensor:
    """Whether the cube is where the fingers can hold it."""
    return distance_to_cube(env) < 0.75 * env.cfg.task.edge


def cube_height(env: TaskEnv) -> torch.Tensor:
    """How far the cube is above where it lay, in m."""
    return state.body_pose(env)[0][:, 2] - env.cfg.task.edge / 2


def near_cube(env: TaskEnv, edges: float) -> torch.Tensor:
    """It is 1 - tanh(the fingertips' distance from the cube / that many edges of it)."""
    return 1 - torch.tanh(distance_to_cube(env) / (edges * env.cfg.task.edge))


def pointing_down(env: TaskEnv) -> torch.Tensor:
    """The cosine of the angle between the fingers and straight down, less 1."""
    return -state.tool_pose(env)[1][:, 2] @ state.tensor(env, env.cfg.task.pointing) - 1


def grasped(env: TaskEnv) -> torch.Tensor:
    """Whether the cube is between the fingers, and they press against each other through it."""
    first, second = state.contact_forces(env).unbind(dim=1)
    return ((first * second).sum(dim=1) < 0) & is_between_fingers(env)


def lift_progress(env: TaskEnv) -> torch.Tensor:
    """The share of the wanted height by which the cube has been lifted between the fingers, up to 1."""
    return (cube_height(env) / env.cfg.task.height).clamp(0, 1) * is_between_fingers(env)


def near_goal(env: TaskEnv) -> torch.Tensor:
    """While the cube is grasped, it is 1 - tanh(its distance from the goal / the wanted height)."""
    distance = (state.command(env) - state.body_pose(env)[0]).norm(dim=1)
    return grasped(env) * (1 - torch.tanh(distance / env.cfg.task.height))


def is_lifted(env: TaskEnv) -> torch.Tensor:
    """Whether the cube is between the fingers, and at the wanted height."""
    return lift_progress(env) >= 1
