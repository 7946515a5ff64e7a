"""Observation terms, and modifiers of them."""

import math
from typing import Any

import torch
from isaaclab.managers import SceneEntityCfg
from isaaclab.utils.math import quat_from_matrix

from ..env import TaskEnv
from . import actions, ground, state


def subtract(data: torch.Tensor, offset: tuple[float, ...]) -> torch.Tensor:
    """A modifier that takes one number off each of a term's."""
    return data - data.new_tensor(offset)


def squash(data: torch.Tensor, scale: float | tuple[float, ...]) -> torch.Tensor:
    """A modifier that gives tanh(scale * data)."""
    return torch.tanh(data * data.new_tensor(scale))


def as_column(env: TaskEnv, func: Any, params: dict[str, Any]) -> torch.Tensor:
    """A term that gives one number for each env, as an observation."""
    return func(env, **params).float()[:, None]


def base_link_lin_vel(env: TaskEnv) -> torch.Tensor:
    """The velocity of the base's origin, in its frame. Isaac Lab's base_lin_vel is that of its centre of mass."""
    return state.base_velocity(env)


def base_link_lin_vel_w(env: TaskEnv) -> torch.Tensor:
    """The velocity of the base's origin, in the world's frame."""
    return state.origin_velocity(env.scene["robot"])


def ordered_quaternion(rotation: torch.Tensor, order: str) -> torch.Tensor:
    """The quaternion of a rotation matrix that has w >= 0, with its numbers in this order."""
    quaternion = state.to_wxyz(quat_from_matrix(rotation))
    quaternion = torch.where(quaternion[:, :1] < 0, -quaternion, quaternion)
    return quaternion[:, ["wxyz".index(letter) for letter in order]]


def base_quat(env: TaskEnv, order: str) -> torch.Tensor:
    """The base's orientation in the world."""
    return ordered_quaternion(state.base_rotation(env), order)


def base_height(env: TaskEnv) -> torch.Tensor:
    """The base's height above the ground, in m."""
    return state.base_height(env)[:, None]


def height_scan(env: TaskEnv, grid: tuple[int, int], spacing: float) -> torch.Tensor:
    """The base's height above the ground at each point of a level grid that turns with its heading. x runs first."""
    x, y = ((torch.arange(count, device=env.device) - (count - 1) / 2) * spacing for count in grid)
    x, y = x.repeat(grid[1]), y.repeat_interleave(grid[0])
    rotation = state.base_rotation(env)
    heading = torch.atan2(rotation[:, 1, :1], rotation[:, 0, :1])
    cos, sin = heading.cos(), heading.sin()
    offsets = torch.stack([cos * x - sin * y, sin * x + cos * y, 0 * cos * x], dim=2)
    return ground.height_above(env, state.base_position(env)[:, None] + offsets)


def command_with_w_last(env: TaskEnv) -> torch.Tensor:
    """The command, with its quaternion as x, y, z, w."""
    command = state.command(env)
    return torch.cat([command[:, :-4], command[:, -4:].roll(-1, dims=1)], dim=1)


def joint_target_error(env: TaskEnv, asset_cfg: SceneEntityCfg) -> torch.Tensor:
    """Each joint's target less its position."""
    robot = env.scene[asset_cfg.name]
    return (actions.joint_targets(env) - robot.data.joint_pos.torch)[:, asset_cfg.joint_ids]


def filtered_action(env: TaskEnv) -> torch.Tensor:
    """The moving average of the actions."""
    return torch.cat([term.filtered_actions for term in actions.action_terms(env)], dim=1)


def clock_sin(env: TaskEnv, period: float, phases: tuple[float, ...], off_below: float) -> torch.Tensor:
    """sin(2 pi (time / period + phase)). It is 0 while the command's length is below `off_below`."""
    angles = 2 * math.pi * (state.elapsed(env)[:, None] / period + state.tensor(env, phases))
    return angles.sin() * (state.command(env).norm(dim=1, keepdim=True) >= off_below)


def clock_cos(env: TaskEnv, period: float, phases: tuple[float, ...], off_below: float) -> torch.Tensor:
    """The cosine that goes with `clock_sin`."""
    return clock_sin(env, period, tuple(phase + 0.25 for phase in phases), off_below)


def constant(env: TaskEnv, values: tuple[float, ...]) -> torch.Tensor:
    """Always these numbers."""
    return state.tensor(env, values).repeat(env.num_envs, 1)


def body_pos(env: TaskEnv) -> torch.Tensor:
    """The position of the task's body, in m."""
    return state.body_pose(env)[0]


def body_quat(env: TaskEnv, order: str) -> torch.Tensor:
    """The orientation of the task's body."""
    return ordered_quaternion(state.body_pose(env)[1], order)


def body_axes(env: TaskEnv) -> torch.Tensor:
    """The first two columns of the body's rotation matrix, row by row."""
    return state.body_pose(env)[1][..., :2].flatten(1)


def body_shift(env: TaskEnv) -> torch.Tensor:
    """How far the body has moved since the previous action, in m."""
    return state.body_pose(env)[0] - state.last_body_pose(env)[0]


def body_turn(env: TaskEnv) -> torch.Tensor:
    """How the body has turned since the previous action."""
    return state.turn_between(state.last_body_pose(env)[1], state.body_pose(env)[1])


def body_pos_in_tool(env: TaskEnv) -> torch.Tensor:
    """The body's position in the tool's frame, in m."""
    position, rotation = state.tool_pose(env)
    return ((state.body_pose(env)[0] - position)[:, None] @ rotation)[:, 0]


def body_axes_in_tool(env: TaskEnv) -> torch.Tensor:
    """The first two columns of the body's rotation matrix in the tool's frame, row by row."""
    return (state.tool_pose(env)[1].mT @ state.body_pose(env)[1])[..., :2].flatten(1)


def tool_axes(env: TaskEnv) -> torch.Tensor:
    """The first two columns of the tool's rotation matrix, row by row."""
    return state.tool_pose(env)[1][..., :2].flatten(1)


def goal_offset(env: TaskEnv) -> torch.Tensor:
    """The goal's position less the body's, in m."""
    return state.command(env)[:, :3] - state.body_pose(env)[0]


def goal_turn(env: TaskEnv) -> torch.Tensor:
    """The turn from the body to the goal."""
    return state.turn_between(state.body_pose(env)[1], state.goal_rotation(env))


def goal_angle(env: TaskEnv) -> torch.Tensor:
    """The angle from the body to the goal, in rad."""
    return state.angle_between(state.body_pose(env)[1], state.goal_rotation(env))[:, None]


def feet_height(env: TaskEnv) -> torch.Tensor:
    """Each foot's height above the ground, in m."""
    return ground.height_above(env, state.feet_positions(env))


def contacts(env: TaskEnv) -> torch.Tensor:
    """It is 1 for each foot or finger that touches something."""
    return state.in_contact(env).float()
