"""What several terms read. Positions are from the env's origin."""

from dataclasses import MISSING
from typing import Any

import torch
from isaaclab.utils import configclass
from isaaclab.utils.math import matrix_from_quat, quat_apply

from ..env import TaskEnv
from . import ground

W_INDEX = 3  # The place of w in Isaac Lab's quaternions.
TOUCHING = 1e-3  # N


@configclass
class FrameCfg:
    """A frame that is fixed to a rigid body."""

    body_name: Any = MISSING
    asset_name: str = "robot"
    pos: tuple[float, float, float] = (0.0, 0.0, 0.0)
    rot: tuple[float, float, float, float] | None = None


def tensor(env: TaskEnv, values: Any) -> torch.Tensor:
    """Numbers from the config, on the env's device."""
    return torch.tensor(values, dtype=torch.float32, device=env.device).contiguous()


def indices(env: TaskEnv, env_ids: torch.Tensor | slice | None) -> torch.Tensor:
    """The envs that a manager names, as a tensor."""
    return torch.arange(env.num_envs, device=env.device)[slice(None) if env_ids is None else env_ids]


def uniform(env: TaskEnv, low: float, high: float, *shape: int) -> torch.Tensor:
    """Random numbers between two bounds."""
    return low + (high - low) * torch.rand(*shape, device=env.device)


def to_wxyz(quaternions: torch.Tensor) -> torch.Tensor:
    """Reorder Isaac Lab's quaternions so that w is first."""
    return quaternions.roll(-W_INDEX, dims=-1)


def from_wxyz(quaternions: torch.Tensor) -> torch.Tensor:
    """Reorder quaternions that have w first into Isaac Lab's order."""
    return quaternions.roll(W_INDEX, dims=-1)


def command(env: TaskEnv) -> torch.Tensor:
    """The command that the policy follows. A quaternion in it has w first."""
    if env.cfg.task.command_name is None:
        return torch.zeros(env.num_envs, 3, device=env.device)
    return env.command_manager.get_command(env.cfg.task.command_name)


def elapsed(env: TaskEnv) -> torch.Tensor:
    """The seconds so far in each episode."""
    return env.episode_length_buf * env.step_dt


def timed_out(env: TaskEnv) -> torch.Tensor:
    """Whether the last step ended the episode at its time, with no failure."""
    return env.termination_manager.time_outs & ~env.termination_manager.terminated


def joint_ids(env: TaskEnv, names: list[str]) -> list[int]:
    """The places of these joints in the simulator's order."""
    robot = env.scene["robot"]
    return [robot.joint_names.index(name) for name in names]


def joint_spans(env: TaskEnv) -> torch.Tensor:
    """The width of the range in which each of the policy's joints works."""
    low, high = tensor(env, list(env.cfg.task.joint_ranges.values())).T
    return (high - low).clamp(min=1e-9)


def base_position(env: TaskEnv) -> torch.Tensor:
    """The position of the base's origin."""
    robot = env.scene["robot"]
    return robot.data.root_link_pos_w.torch - env.scene.env_origins


def base_rotation(env: TaskEnv) -> torch.Tensor:
    """The base's rotation matrix."""
    robot = env.scene["robot"]
    return matrix_from_quat(robot.data.root_link_quat_w.torch)


def origin_velocity(asset: Any) -> torch.Tensor:
    """The velocity of the origin of a robot's base, or of a prop, in the world's frame.

    It is worked out from that of the centre of mass, which every release keeps up to date through a reset or a push.
    """
    to_centre = quat_apply(asset.data.root_link_quat_w.torch, asset.data.body_com_pos_b.torch[:, 0])
    return asset.data.root_com_lin_vel_w.torch - torch.linalg.cross(asset.data.root_com_ang_vel_w.torch, to_centre)


def base_velocity(env: TaskEnv) -> torch.Tensor:
    """The velocity of the base's origin, in the base's frame."""
    return (origin_velocity(env.scene["robot"])[:, None] @ base_rotation(env))[:, 0]


def base_height(env: TaskEnv) -> torch.Tensor:
    """The height of the base's origin above the ground."""
    return ground.height_above(env, base_position(env)[:, None])[:, 0]


def frame_pose(env: TaskEnv, frame: FrameCfg) -> tuple[torch.Tensor, torch.Tensor]:
    """A frame's position (envs, 3) and rotation matrix (envs, 3, 3)."""
    asset = env.scene[frame.asset_name]
    pose = asset.data.body_link_pose_w.torch[:, asset.body_names.index(frame.body_name)]
    rotation = matrix_from_quat(pose[:, 3:])
    position = pose[:, :3] - env.scene.env_origins + rotation @ tensor(env, frame.pos)
    return position, rotation if frame.rot is None else rotation @ matrix_from_quat(tensor(env, frame.rot))


def body_pose(env: TaskEnv) -> tuple[torch.Tensor, torch.Tensor]:
    """The pose of what is to reach the goal."""
    return frame_pose(env, env.cfg.task.body)


def last_body_pose(env: TaskEnv) -> tuple[torch.Tensor, torch.Tensor]:
    """That pose a step ago. At the start of an episode, it is the present one."""
    position, rotation = body_pose(env)
    last_position, last_rotation = env.memory.get("body_pose", (position, rotation))
    is_new = (env.episode_length_buf == 0)[:, None]
    return torch.where(is_new, position, last_position), torch.where(is_new[..., None], rotation, last_rotation)


def tool_pose(env: TaskEnv) -> tuple[torch.Tensor, torch.Tensor]:
    """The pose of the point between the fingers."""
    return frame_pose(env, env.cfg.task.tool)


def feet_positions(env: TaskEnv) -> torch.Tensor:
    """The middle of each foot's underside, as (envs, feet, 3)."""
    return torch.stack([frame_pose(env, sole)[0] for sole in env.cfg.task.soles], dim=1)


def contact_forces(env: TaskEnv) -> torch.Tensor:
    """The force on each foot or finger, as (envs, links, 3)."""
    sensor = env.scene["contact_forces"]
    return sensor.data.net_forces_w.torch[:, [sensor.body_names.index(name) for name in env.cfg.task.contact_bodies]]


def in_contact(env: TaskEnv) -> torch.Tensor:
    """Whether anything presses on each foot or finger."""
    return contact_forces(env).abs().sum(dim=2) > TOUCHING


def goal_rotation(env: TaskEnv) -> torch.Tensor:
    """The rotation matrix of the command's quaternion."""
    return matrix_from_quat(from_wxyz(command(env)[:, -4:]))


def angle_between(start: torch.Tensor, end: torch.Tensor) -> torch.Tensor:
    """The angle from one rotation matrix to another, in rad."""
    cosine = ((start * end).sum(dim=(1, 2)) - 1) / 2
    return torch.atan2(turn_between(start, end).norm(dim=1), cosine)


def turn_between(start: torch.Tensor, end: torch.Tensor) -> torch.Tensor:
    """The turn from one rotation matrix to another, as its axis times the sine of its angle."""
    turn = end @ start.mT
    return (turn - turn.mT)[:, [2, 0, 1], [1, 2, 0]] / 2
