"""Termination terms. Each says for each env whether its episode ends."""

import numpy as np

from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.tasks.env import TaskEnv


def time_out(env: TaskEnv) -> Array:
    """The episode has lasted env.episode_seconds."""
    return env.episode_length_buf >= env.max_episode_length


def bad_orientation(env: TaskEnv, limit_angle: float) -> Array:
    """The base is tilted by more than `limit_angle`, in rad."""
    return np.asarray(env.robot.projected_gravity_b[:, 2] > -np.cos(limit_angle))


def root_height_below_minimum(env: TaskEnv, minimum_height: float) -> Array:
    """The base is less than `minimum_height` above the ground, in m."""
    return env.robot.root_height < minimum_height
