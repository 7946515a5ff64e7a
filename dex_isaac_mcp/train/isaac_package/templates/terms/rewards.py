"""Reward terms. The base's velocity is that of its origin, where Isaac Lab's own terms take its centre of mass."""

import torch

from ..env import TaskEnv
from . import state


def lin_vel_xy_error(env: TaskEnv) -> torch.Tensor:
    """How far the base's velocity forwards and sideways is from the command, in m/s."""
    return (state.base_velocity(env) - state.command(env)[:, :3])[:, :2].norm(dim=1)


def ang_vel_z_error(env: TaskEnv) -> torch.Tensor:
    """How far the base's rate of turning is from the command, in rad/s."""
    robot = env.scene["robot"]
    return (robot.data.root_com_ang_vel_b.torch[:, 2] - state.command(env)[:, 2]).abs()


def track_lin_vel_xy_exp(env: TaskEnv, std: float) -> torch.Tensor:
    """It is exp(-(error / std)²), of the base's velocity forwards and sideways."""
    return torch.exp(-(lin_vel_xy_error(env) / std).square())


def lin_vel_z_l2(env: TaskEnv) -> torch.Tensor:
    """The square of the base's vertical speed."""
    return state.base_velocity(env)[:, 2].square()


def base_height_l2(env: TaskEnv, target_height: float) -> torch.Tensor:
    """The square of how far the base is from `target_height` above the ground."""
    return (state.base_height(env) - target_height).square()


def action_rate_mean(env: TaskEnv) -> torch.Tensor:
    """The mean square change of the action from one step to the next."""
    return (env.action_manager.action - env.action_manager.prev_action).square().mean(dim=1)


def joint_speed_mean(env: TaskEnv) -> torch.Tensor:
    """The mean square speed of the policy's joints, in joint ranges a second."""
    robot = env.scene["robot"]
    speeds = robot.data.joint_vel.torch[:, state.joint_ids(env, list(env.cfg.task.joint_ranges))]
    return (speeds / state.joint_spans(env)).square().mean(dim=1)


def joint_deviation_l2(env: TaskEnv) -> torch.Tensor:
    """The sum of the squares of the joints' distances from the default pose."""
    robot = env.scene["robot"]
    return (robot.data.joint_pos.torch - robot.data.default_joint_pos.torch).square().sum(dim=1)


def joint_vel_limits(env: TaskEnv, soft_ratio: float) -> torch.Tensor:
    """The sum of what the joints' speeds exceed `soft_ratio` times their limits by.

    Each is a share of its limit. In Isaac Lab's own term it is in rad/s, and at most 1.
    """
    robot = env.scene["robot"]
    shares = robot.data.joint_vel.torch.abs() / robot.data.joint_vel_limits.torch
    return (shares - soft_ratio).clamp(min=0).sum(dim=1)
