"""The task Velocity: a legged robot follows a velocity command, on a level floor or on rough ground."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.config import task_names
from dex_isaac_mcp.config.policy import Interval
from dex_isaac_mcp.core.schema import Vec3, arg
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.tasks.config import AgentConfig, TaskConfig
from dex_isaac_mcp.tasks.env import TaskEnv
from dex_isaac_mcp.tasks.mdp import events, observations, rewards, terminations
from dex_isaac_mcp.tasks.options import RobotOptions, When
from dex_isaac_mcp.tasks.scene import Legs, RobotLoader, TaskScene
from dex_isaac_mcp.tasks.symmetry import feet_mirror
from dex_isaac_mcp.tasks.terms import (
    ActionTerm,
    CommandTerm,
    EventTerm,
    MetricTerm,
    ObservationTerm,
    RewardTerm,
    TerminationTerm,
)
from dex_isaac_mcp.tasks.terrain import KINDS, LEVELS, MAX_LEVEL, Terrain
from dex_isaac_mcp.tasks.walker import walker_scene

_STANDING = 0.05  # With a shorter command, the robot is to stand still.
_TEST_EVERY = 8  # In training, one env in this many follows the test command, so that success can be logged.
_SCAN = (7, 5)  # The points of the height scan, forwards and sideways.
_FOLLOWING = 0.3  # m/s. A robot whose mean error is less than this follows its commands.
_EDGE = 2  # The leg lengths from a square's edge at which an episode ends.
_START_AREA = 0.1  # The share of a terrain square's half width within which episodes start.


@dataclass(slots=True)
class VelocityOptions(RobotOptions):
    """The `env.*` settings of Velocity."""

    DEFINES_SUCCESS: ClassVar[tuple[str, ...]] = ("success_distance", "test_command", "test_level", "episode_seconds")
    READ_AT: ClassVar[Mapping[str, When]] = {"test_command": "command", "success_distance": "step"}

    keep_gains: bool = arg(
        "Whether the legs keep the gains that the robot JSON or the model file states. Others are sized for walking.",
        True,
    )
    terrain: Literal["flat", "rough"] = arg(
        "The ground: a `flat` floor, or `rough` ground in ten levels, of which the policy gets a height scan.", "flat"
    )
    test_command: Vec3 = arg(
        "The command of an evaluation: forwards and to the left in m/s, and turning in rad/s.",
        (0.8, 0.0, 0.0),
        low=-limits.SPEED,
        high=limits.SPEED,
    )
    test_level: int = arg("The level of rough ground in an evaluation.", LEVELS // 2, low=0, high=LEVELS - 1)
    success_distance: float = arg(
        "An episode succeeds if the robot stays up, and ends this far from its start, in m.", 5.0, low=0, high=1e4
    )


def velocity_task(terrain: Literal["flat", "rough"] = "flat") -> TaskConfig:
    """Make the task, for any robot with legs."""
    clock = {"period": lambda env: _legs(env).period, "off_below": _STANDING}
    scan = {"grid": _SCAN, "spacing": _scan_spacing, "offset": lambda env: _legs(env).base_height}
    options = VelocityOptions(dt=0.005, batch_dt=0.01, control_hz=50.0, episode_seconds=10.0, terrain=terrain)
    return TaskConfig(
        task_names.VELOCITY,
        num_envs=256,
        max_iterations=400,
        env=options,
        agent=AgentConfig(
            learning_rate=3e-3,
            rollouts=16,
            learning_epochs=4,
            mini_batches=4,
            discount_factor=0.96,
            gae_lambda=0.9,
            entropy_loss_scale=0.005,
            kl_threshold=0.0,
            hidden=(128, 64),
            activation="silu",
            symmetry=True,
        ),
        scene=_scene,
        actions={"legs": ActionTerm("position", scale=0.3)},
        observations={
            "base_lin_vel": ObservationTerm("base_lin_vel", noise=0.1),
            "base_ang_vel": ObservationTerm("base_ang_vel", noise=0.2),
            "projected_gravity": ObservationTerm("projected_gravity", noise=0.05),
            "command": ObservationTerm("command"),
            "joint_pos": ObservationTerm("joint_pos", noise=0.01),
            "joint_vel": ObservationTerm("joint_vel", noise=1.0),
            "last_action": ObservationTerm("last_action"),
            "clock_sin": ObservationTerm("clock_sin", dict(clock)),
            "clock_cos": ObservationTerm("clock_cos", dict(clock)),
            "height_scan": ObservationTerm("height_scan", scan, noise=0.01, only_if=_is_rough),
        },
        privileged_observations={
            "base_height": ObservationTerm("base_height"),
            "feet_height": ObservationTerm(observations.feet_height, mirror=feet_mirror),
            "contacts": ObservationTerm(observations.contacts, mirror=feet_mirror),
        },
        commands={
            "base_velocity": CommandTerm(
                uniform_velocity,
                "velocity",
                {"lin_vel_x": (-0.5, 1.0), "lin_vel_y": (-0.3, 0.3), "ang_vel_z": (-0.7, 0.7), "standing": 0.05},
                resampling_time_range=(3.0, 8.0),
                describe=_describe_command,
            )
        },
        rewards={
            "alive": RewardTerm(rewards.is_alive, 2.5),
            "track_lin_vel_xy": RewardTerm(rewards.track_lin_vel_xy_exp, 1.5, {"std": 0.45}),
            "lin_vel_xy_error": RewardTerm(rewards.lin_vel_xy_error, -2.0),
            "track_ang_vel_z": RewardTerm(rewards.track_ang_vel_z_exp, 1.0, {"std": 0.5}),
            "gait": RewardTerm(feet_follow_gait, 3.0, {"std": 0.45}),
            "flat_orientation": RewardTerm(rewards.flat_orientation_l2, -3.0),
            "lin_vel_z": RewardTerm(rewards.lin_vel_z_l2, -0.5),
            "ang_vel_xy": RewardTerm(rewards.ang_vel_xy_l2, -0.02),
            "action_rate": RewardTerm(rewards.action_rate_l2, -0.015),
            "joint_deviation": RewardTerm(rewards.joint_deviation_l2, -0.1),
            "joint_vel_limits": RewardTerm(rewards.joint_vel_limits, -1.0, {"soft_ratio": 0.9}),
            "feet_too_close": RewardTerm(feet_too_close, -2.0, {"share": 0.35}),
        },
        terminations={
            "time_out": TerminationTerm(terminations.time_out, time_out=True),
            "edge": TerminationTerm(terrain_out_of_bounds, time_out=True),
            "tipped": TerminationTerm(terminations.bad_orientation, {"limit_angle": 0.8}),
            "sunk": TerminationTerm(base_has_sunk, {"share": 0.6}),
        },
        events={
            "mass": _at_startup(events.randomize_rigid_body_mass, scale_range=(0.85, 1.15)),
            "com": _at_startup(events.randomize_rigid_body_com, com_range=(-0.02, 0.02)),
            "friction": _at_startup(events.randomize_friction, friction_range=(0.35, 1.2)),
            "gains": _at_startup(
                events.randomize_actuator_gains, stiffness_range=(0.85, 1.15), damping_range=(0.7, 1.2)
            ),
            "delay": _at_startup(events.randomize_actuator_delay, delay_range=(0.0, 0.015)),
            "terrain_levels": EventTerm(terrain_levels, "curriculum"),
            "reset_joints": EventTerm(events.reset_joints_by_offset, "reset", {"position_range": (-0.1, 0.1)}),
            "reset_base": EventTerm(
                events.reset_root_state_uniform,
                "reset",
                {"yaw_range": (-3.14, 3.14), "velocity_range": (-0.1, 0.1)},
            ),
            "place": EventTerm(place_on_ground, "reset"),
            "push": EventTerm(
                events.push_by_setting_velocity,
                "interval",
                {"velocity_range": (-0.4, 0.4)},
                interval_range_s=(2.0, 6.0),
                randomizes=True,
            ),
        },
        metrics={
            "success": MetricTerm(has_walked),
            "distance": MetricTerm(distance_from_start),
            "fell": MetricTerm(has_fallen),
            "terrain_level": MetricTerm(terrain_level),
            "velocity_error": MetricTerm(rewards.lin_vel_xy_error, reduce="mean"),
            "yaw_rate_error": MetricTerm(rewards.ang_vel_z_error, reduce="mean"),
            "yaw_rate": MetricTerm(yaw_rate, reduce="mean"),
        },
        staggers_episodes=True,
    )


def uniform_velocity(
    env: TaskEnv, env_ids: Array, lin_vel_x: Interval, lin_vel_y: Interval, ang_vel_z: Interval, standing: float
) -> Array:
    """A command from these ranges, in m/s and rad/s. With the probability `standing`, it is to stand still."""
    low, high = np.array([lin_vel_x, lin_vel_y, ang_vel_z]).T
    commands = low + (high - low) * env.rng.random((len(env_ids), 3))
    commands[env.rng.random(len(env_ids)) < standing] = 0
    commands[_is_tested(env, env_ids)] = env.config.env.test_command
    return np.asarray(commands)


def feet_follow_gait(env: TaskEnv, std: float) -> Array:
    """It is exp(-(error / std)²), of the feet's heights against the gait's: their RMS error, in swing heights."""
    legs = _legs(env)
    is_moving = np.einsum("ei,ei->e", env.command, env.command) >= _STANDING**2
    angles = 2 * math.pi * np.add.outer(legs.phases, env.time / legs.period)
    errors = env.robot.feet_height.T / legs.swing_height - np.maximum(np.sin(angles, dtype=np.float32), 0) * is_moving
    return np.asarray(np.exp(np.einsum("fe,fe->e", errors, errors) / (-len(errors) * std**2)))


def feet_too_close(env: TaskEnv, share: float) -> Array:
    """By how much the feet are nearer to the robot's middle than `share` of their distance in the stance, as a share.

    In training the legs pass through each other, so this is what keeps them apart.
    """
    robot, rest = env.robot, _legs(env).rest_positions[:, 1:2]
    sideways = np.einsum("efi,ei->fe", robot.feet_pos_w, robot.root_rot_w[:, :, 1])
    from_middle = np.eye(len(rest)) - 1 / len(rest)
    return np.asarray(np.maximum(share - from_middle / (from_middle @ rest) @ sideways, 0).sum(axis=0))


def base_has_sunk(env: TaskEnv, share: float) -> Array:
    """The base is lower than `share` of its height in the stance."""
    return terminations.root_height_below_minimum(env, share * _legs(env).base_height)


def terrain_out_of_bounds(env: TaskEnv) -> Array:
    """The robot is about to leave its square of rough ground."""
    terrain, sim = env.scene.terrain, env.sim
    if not terrain:
        return np.zeros(env.num_envs, bool)
    offsets = env.robot.root_pos_w[:, :2] - terrain.centres(sim.terrain_kinds, sim.terrain_levels)
    return np.asarray(np.abs(offsets).max(axis=1) > terrain.half_width - _EDGE * terrain.leg_length)


def distance_from_start(env: TaskEnv) -> Array:
    """How far the base is from where the episode began, in m."""
    return np.asarray(np.hypot(*(env.robot.root_pos_w[:, :2] - env.extras["start"]).T))


def has_walked(env: TaskEnv) -> Array:
    """Whether the robot stayed up and ended env.success_distance away. Only episodes with the test command count."""
    walked = env.time_outs & (distance_from_start(env) >= env.config.env.success_distance)
    return np.where(_is_tested(env, np.arange(env.num_envs)), walked, np.nan)


def has_fallen(env: TaskEnv) -> Array:
    """Whether the episode ended before its time."""
    return env.terminated


def yaw_rate(env: TaskEnv) -> Array:
    """How fast the base turns, in rad/s."""
    return env.robot.root_ang_vel_b[:, 2]


def terrain_level(env: TaskEnv) -> Array:
    """The level of each env's square of rough ground."""
    return env.sim.terrain_levels


def place_on_ground(env: TaskEnv, env_ids: Array) -> None:
    """Note where the episode starts. On rough ground, that is a random place at which the feet clear the ground."""
    sim, terrain = env.sim, env.scene.terrain
    if terrain:
        around = env.rng.uniform(-1, 1, (len(env_ids), 2)) * _START_AREA * terrain.half_width
        sim.root_pose[env_ids, :2] = terrain.centres(sim.terrain_kinds[env_ids], sim.terrain_levels[env_ids]) + around
        sim.forward(env_ids)
        sim.root_pose[env_ids, 2] -= env.read_robot().feet_height[env_ids].min(axis=1)
    env.extras.setdefault("start", np.zeros((env.num_envs, 2)))[env_ids] = sim.root_pose[env_ids, :2]


def terrain_levels(env: TaskEnv, env_ids: Array) -> None:
    """The terrain ladder: a robot that lasts its episode and follows its commands goes up, and one that falls down."""
    if not env.scene.terrain:
        return
    sim = env.sim
    if env.is_evaluating:
        levels = np.full(len(env_ids), env.config.env.test_level)
        sim.terrain_kinds[env_ids] = env.rng.integers(len(KINDS), size=len(env_ids))
    elif (highest := env.extras.get(MAX_LEVEL, -1)) >= 0:
        levels = env.rng.integers(highest + 1, size=len(env_ids))
    else:
        follows = env.episode_mean("velocity_error")[env_ids] < _FOLLOWING
        levels = sim.terrain_levels[env_ids] + (env.time_outs[env_ids] & follows) - env.terminated[env_ids]
        levels = np.where(levels < LEVELS, levels.clip(0), env.rng.integers(LEVELS, size=len(env_ids)))
    sim.terrain_levels[env_ids] = levels


def _scene(loader: RobotLoader, options: VelocityOptions) -> TaskScene:
    scene = walker_scene(loader, options.keep_gains)
    assert scene.legs
    return replace(scene, terrain=Terrain(scene.legs.base_height)) if options.terrain == "rough" else scene


def _legs(env: TaskEnv) -> Legs:
    assert env.scene.legs
    return env.scene.legs


def _is_rough(env: TaskEnv) -> bool:
    return env.scene.terrain is not None


def _is_tested(env: TaskEnv, env_ids: Array) -> Array:
    return np.asarray((env_ids % _TEST_EVERY == 0) | env.is_evaluating)


def _scan_spacing(env: TaskEnv) -> float:
    """The scan reaches over half a leg's length beyond the feet."""
    legs = _legs(env)
    reach = np.abs(legs.rest_positions[:, 0]).max() + 0.6 * legs.base_height
    return round(float(reach) / (_SCAN[0] // 2), 3)


def _at_startup(func: Any, **params: Any) -> EventTerm:
    return EventTerm(func, "startup", params, randomizes=True)


def _describe_command(
    env: TaskEnv, lin_vel_x: Interval, lin_vel_y: Interval, ang_vel_z: Interval, standing: float
) -> dict[str, Any]:
    return {"default": env.config.env.test_command, "ranges": [lin_vel_x, lin_vel_y, ang_vel_z]}
