"""Observation terms beyond those of the policy runner. An exported policy cannot compute them, but a critic may."""

import numpy as np

from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.tasks.env import TaskEnv


def sensor(env: TaskEnv, name: str, quantity: str) -> Array:
    """One quantity of a sensor in the task's `sensors`, such as an imu's "acc". A ray that meets nothing is 0."""
    return np.nan_to_num(env.sim.sensor(name)[quantity], posinf=0)


def feet_height(env: TaskEnv) -> Array:
    """Each foot's height above the ground, in m."""
    return env.robot.feet_height


def contacts(env: TaskEnv) -> Array:
    """It is 1 for each foot or finger that touches something."""
    return env.robot.in_contact.astype(float)


def joint_effort(env: TaskEnv) -> Array:
    """Each drive's effort, in N·m or N."""
    return env.robot.applied_torque
