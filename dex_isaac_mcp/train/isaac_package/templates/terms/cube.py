"""The terms of a hand with a cube on its palm."""

import math

import torch
import warp
from isaaclab.utils.math import matrix_from_quat, quat_from_angle_axis, quat_mul
from newton import ModelFlags

from ..env import TaskEnv
from . import state

DROPPED = 2  # In edges of the cube, from where it started.
GRAVITY = 9.81  # m/s²


def drift(env: TaskEnv) -> torch.Tensor:
    """How far the cube is from where it started, in cube edges."""
    start = state.tensor(env, env.scene["cube"].cfg.init_state.pos)
    return (state.body_pose(env)[0] - start).norm(dim=1) / env.cfg.task.edge


def dropped(env: TaskEnv) -> torch.Tensor:
    """The cube is more than two edges from where it started."""
    return drift(env) > DROPPED


def held(env: TaskEnv) -> torch.Tensor:
    """It is true until the cube is dropped."""
    return ~dropped(env)


def angle_to_goal(env: TaskEnv) -> torch.Tensor:
    """The angle from the cube to its goal, in rad."""
    return state.angle_between(state.body_pose(env)[1], state.goal_rotation(env))


def alignment(env: TaskEnv) -> torch.Tensor:
    """It is 1 - (the angle to the goal) / pi."""
    return 1 - angle_to_goal(env) / math.pi


def progress(env: TaskEnv) -> torch.Tensor:
    """How fast the angle to the goal falls, in rad/s."""
    before = state.angle_between(state.last_body_pose(env)[1], state.goal_rotation(env))
    return (before - angle_to_goal(env)) / env.step_dt


def at_goal(env: TaskEnv) -> torch.Tensor:
    """Whether the cube is held, and within the tolerance of the goal."""
    return (angle_to_goal(env) < env.cfg.task.tolerance) & held(env)


def rest_orientation(env: TaskEnv, env_ids: torch.Tensor) -> torch.Tensor:
    """The cube's first orientation, with w first."""
    return state.to_wxyz(state.tensor(env, env.scene["cube"].cfg.init_state.rot)).repeat(len(env_ids), 1)


def turn_about_z(env: TaskEnv, env_ids: torch.Tensor) -> torch.Tensor:
    """That orientation, turned either way by between half and all of the goal's angle."""
    count = len(env_ids)
    angles = state.uniform(env, -1, 1, count).sign() * state.uniform(env, 0.5, 1, count) * env.cfg.task.goal_angle
    turns = quat_from_angle_axis(angles, state.tensor(env, (0, 0, 1)).repeat(count, 1))
    return state.to_wxyz(quat_mul(turns, state.from_wxyz(rest_orientation(env, env_ids))))


def level_axis(env: TaskEnv, env_ids: torch.Tensor) -> torch.Tensor:
    """A horizontal unit vector."""
    angles = state.uniform(env, 0, 2 * math.pi, len(env_ids))
    return torch.stack([angles.cos(), angles.sin(), torch.zeros_like(angles)], dim=1)


def rolled_up(env: TaskEnv) -> torch.Tensor:
    """Where up is for the hand, which rolls over in the middle third of the episode."""
    angles = env.cfg.task.tilt * (3 * env.episode_length_buf / env.max_episode_length - 1).clamp(0, 1)
    return matrix_from_quat(quat_from_angle_axis(angles, env.command_manager.get_command("roll_axis")))[:, 2]


def turn_gravity(env: TaskEnv, env_ids: None) -> None:
    """Point each env's gravity as the rolled hand would feel it."""
    physics = env.sim.physics_manager
    warp.to_torch(physics.get_model().gravity)[: env.num_envs] = -GRAVITY * rolled_up(env)
    physics.add_model_change(ModelFlags.MODEL_PROPERTIES)
