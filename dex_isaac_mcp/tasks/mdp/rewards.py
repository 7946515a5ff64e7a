"""Reward terms. Each gives one number for each env, which the task multiplies by its weight and the step's duration."""

from functools import lru_cache

import numpy as np

from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.tasks.env import TaskEnv
from dex_isaac_mcp.tasks.scene import TaskScene


def _squared(vectors: Array) -> Array:
    return np.asarray(np.einsum("ei,ei->e", vectors, vectors))


def is_alive(env: TaskEnv) -> Array:
    """It is 1, except in a step that ends the episode before its time."""
    return 1.0 - env.terminated


def lin_vel_xy_error(env: TaskEnv) -> Array:
    """How far the base's velocity forwards and sideways is from the command, in m/s."""
    return np.sqrt(_squared(env.robot.root_lin_vel_b[:, :2] - env.command[:, :2]))


def ang_vel_z_error(env: TaskEnv) -> Array:
    """How far the base's rate of turning is from the command, in rad/s."""
    return np.asarray(np.abs(env.robot.root_ang_vel_b[:, 2] - env.command[:, 2]))


def track_lin_vel_xy_exp(env: TaskEnv, std: float) -> Array:
    """It is exp(-(error / std)²), of the base's velocity forwards and sideways, in m/s."""
    return np.exp(-((lin_vel_xy_error(env) / std) ** 2))


def track_ang_vel_z_exp(env: TaskEnv, std: float) -> Array:
    """It is exp(-(error / std)²), of the base's rate of turning, in rad/s."""
    return np.exp(-((ang_vel_z_error(env) / std) ** 2))


def lin_vel_z_l2(env: TaskEnv) -> Array:
    """The square of the base's vertical speed, in m/s."""
    return env.robot.root_lin_vel_b[:, 2] ** 2


def ang_vel_xy_l2(env: TaskEnv) -> Array:
    """The square of how fast the base rolls and pitches, in rad/s."""
    return _squared(env.robot.root_ang_vel_b[:, :2])


def flat_orientation_l2(env: TaskEnv) -> Array:
    """The square of the sine of the base's tilt."""
    return _squared(env.robot.projected_gravity_b[:, :2])


def base_height_l2(env: TaskEnv, target_height: float) -> Array:
    """The square of how far the base is from `target_height` above the ground, in m."""
    return (env.robot.root_height - target_height) ** 2


def action_rate_l2(env: TaskEnv) -> Array:
    """The sum of the squares of the actions' changes from one step to the next."""
    return _squared(env.action - env.prev_action)


def action_rate_mean(env: TaskEnv) -> Array:
    """The mean square change of the action from one step to the next."""
    return np.asarray(action_rate_l2(env) / env.action.shape[1])


def joint_speed_mean(env: TaskEnv) -> Array:
    """The mean square joint speed, in joint ranges per second."""
    return np.asarray(_squared(env.robot.joint_vel[:, env.actions.joint_ids] / env.actions.spans) / env.action.shape[1])


def joint_deviation_l2(env: TaskEnv) -> Array:
    """The sum of the squares of the joints' distances from the default pose, in rad or m."""
    return _squared(env.robot.joint_pos - env.robot.default_joint_pos)


def joint_vel_l2(env: TaskEnv) -> Array:
    """The sum of the squares of the joints' speeds, in rad/s or m/s."""
    return _squared(env.robot.joint_vel)


def joint_torques_l2(env: TaskEnv) -> Array:
    """The sum of the squares of the drives' efforts, in N·m or N."""
    return _squared(env.robot.applied_torque)


def joint_vel_limits(env: TaskEnv, soft_ratio: float) -> Array:
    """The sum of what the joints' speeds exceed `soft_ratio` times their limits by, each as a share of its limit."""
    shares = np.abs(env.robot.joint_vel) / _speed_limits(env.scene)
    return np.asarray(np.maximum(shares - soft_ratio, 0).sum(axis=1))


@lru_cache(maxsize=4)
def _speed_limits(scene: TaskScene) -> Array:
    return np.array(list(scene.robot.gains.velocity.values()))
