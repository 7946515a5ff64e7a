"""The terms of a robot with legs that follows a velocity command."""

import math

import torch

from ..env import TaskEnv
from . import ground, state

STANDING = 0.05  # With a shorter command, the robot is to stand still.
TEST_EVERY = 8  # In training, one env in this many follows the test command, so that success can be logged.
FOLLOWING = 0.3  # m/s. A robot whose mean error is less than this follows its commands.
EDGE = 2  # The leg lengths from a square's edge at which an episode ends.
START_AREA = 0.05  # The share of a square's width within which episodes start, either way from its middle.


def is_tested(env: TaskEnv, env_ids: torch.Tensor) -> torch.Tensor:
    """Whether each of these envs follows the test command."""
    return (env_ids % TEST_EVERY == 0) | env.cfg.task.is_evaluating


def uniform_velocity(
    env: TaskEnv,
    env_ids: torch.Tensor,
    lin_vel_x: tuple[float, float],
    lin_vel_y: tuple[float, float],
    ang_vel_z: tuple[float, float],
    standing: float,
) -> torch.Tensor:
    """A command from these ranges, or with the probability `standing` none. Tested envs get the test command."""
    count = len(env_ids)
    commands = torch.stack([state.uniform(env, *ends, count) for ends in (lin_vel_x, lin_vel_y, ang_vel_z)], dim=1)
    commands *= state.uniform(env, 0, 1, count, 1) >= standing
    return torch.where(is_tested(env, env_ids)[:, None], state.tensor(env, env.cfg.task.test_command), commands)


def feet_follow_gait(env: TaskEnv, std: float) -> torch.Tensor:
    """It is exp(-(error / std)²), of the feet's heights against the gait's: their RMS error, in swing heights."""
    is_moving = state.command(env).norm(dim=1, keepdim=True) >= STANDING
    strides = state.elapsed(env)[:, None] / env.cfg.task.gait_period + state.tensor(env, env.cfg.task.gait_phases)
    wanted = torch.sin(2 * math.pi * strides).clamp(min=0) * is_moving
    heights = ground.height_above(env, state.feet_positions(env)) / env.cfg.task.swing_height
    return torch.exp(-(heights - wanted).square().mean(dim=1) / std**2)


def feet_too_close(env: TaskEnv, share: float) -> torch.Tensor:
    """By how much the feet are nearer to the robot's middle than `share` of their distance in the stance."""
    sideways = (state.feet_positions(env) @ state.base_rotation(env))[..., 1]
    in_stance = state.tensor(env, env.cfg.task.stance_widths)
    shares = (sideways - sideways.mean(dim=1, keepdim=True)) / (in_stance - in_stance.mean())
    return (share - shares).clamp(min=0).sum(dim=1)


def base_has_sunk(env: TaskEnv, share: float) -> torch.Tensor:
    """The base is lower than `share` of its height in the stance."""
    return state.base_height(env) < share * env.cfg.task.stance_height


def terrain_out_of_bounds(env: TaskEnv) -> torch.Tensor:
    """The robot is about to leave its square of rough ground."""
    half_width = env.scene.terrain.cfg.terrain_generator.size[0] / 2
    return state.base_position(env)[:, :2].abs().amax(dim=1) > half_width - EDGE * env.cfg.task.stance_height


def distance_from_start(env: TaskEnv) -> torch.Tensor:
    """How far the base is from where the episode began, in m."""
    return (state.base_position(env)[:, :2] - env.memory["start"]).norm(dim=1)


def has_walked(env: TaskEnv) -> torch.Tensor:
    """Whether the robot stayed up and ended far enough away. Only episodes with the test command count."""
    walked = state.timed_out(env) & (distance_from_start(env) >= env.cfg.task.success_distance)
    return torch.where(is_tested(env, state.indices(env, None)), walked.float(), torch.nan)


def has_fallen(env: TaskEnv) -> torch.Tensor:
    """Whether the episode ended before its time."""
    return env.termination_manager.terminated


def yaw_rate(env: TaskEnv) -> torch.Tensor:
    """How fast the base turns, in rad/s."""
    robot = env.scene["robot"]
    return robot.data.root_com_ang_vel_b.torch[:, 2]


def terrain_level(env: TaskEnv) -> torch.Tensor:
    """The level of each env's square."""
    return env.scene.terrain.terrain_levels


def note_start(env: TaskEnv, env_ids: torch.Tensor | slice) -> None:
    """Keep where the episode starts."""
    position = state.base_position(env)[:, :2]
    env.memory.setdefault("start", position.clone())[env_ids] = position[env_ids]


def place_on_ground(env: TaskEnv, env_ids: torch.Tensor | slice) -> None:
    """Start at a random place near the middle of the square, with the feet clear of the ground."""
    robot, env_ids = env.scene["robot"], state.indices(env, env_ids)
    reach = START_AREA * env.scene.terrain.cfg.terrain_generator.size[0]
    shift = state.uniform(env, -reach, reach, env.num_envs, 3) * state.tensor(env, (1, 1, 0))
    shift[:, 2] = -ground.height_above(env, state.feet_positions(env) + shift[:, None]).amin(dim=1)
    pose = robot.data.root_link_pose_w.torch[env_ids]
    pose[:, :3] += shift[env_ids]
    robot.write_root_link_pose_to_sim_index(root_pose=pose, env_ids=env_ids)
    note_start(env, env_ids)


def terrain_levels(env: TaskEnv, env_ids: torch.Tensor | slice) -> None:
    """The terrain ladder: a robot that lasts its episode and follows its commands goes up, and one that falls down."""
    terrain, env_ids = env.scene.terrain, state.indices(env, env_ids)
    up = state.timed_out(env) & (env.episode_mean("velocity_error") < FOLLOWING)
    down = env.termination_manager.terminated
    if env.cfg.task.is_evaluating:
        terrain.terrain_levels[env_ids] = env.cfg.task.test_level
        up = down = torch.zeros_like(up)
    terrain.update_env_origins(env_ids, up[env_ids], down[env_ids])
