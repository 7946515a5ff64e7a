"""The tasks CubeHold and CubeReorient. In both, a cube starts at rest on a hand's open palm."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from dex_isaac_mcp.config import task_names
from dex_isaac_mcp.config.policy import Term
from dex_isaac_mcp.control.rotations import angle_of, matrices_of, turn_between, turned_about_z
from dex_isaac_mcp.core.schema import Vec3, arg
from dex_isaac_mcp.engines.base import GRAVITY
from dex_isaac_mcp.models.chains import Tip
from dex_isaac_mcp.models.shapes import Geom
from dex_isaac_mcp.models.transforms import Array, to_quaternion, transform
from dex_isaac_mcp.tasks.colliders import primitive_colliders
from dex_isaac_mcp.tasks.config import AgentConfig, TaskConfig
from dex_isaac_mcp.tasks.env import TaskEnv
from dex_isaac_mcp.tasks.hand import palm_up, rest_cube
from dex_isaac_mcp.tasks.manipulation import GOAL_COLOR, cube_edge, joint_observations, motion_rewards
from dex_isaac_mcp.tasks.mdp import terminations
from dex_isaac_mcp.tasks.options import IncrementOptions, When
from dex_isaac_mcp.tasks.scene import RobotLoader, TaskScene
from dex_isaac_mcp.tasks.terms import (
    ActionTerm,
    CommandTerm,
    EventTerm,
    MetricTerm,
    ObservationTerm,
    RewardTerm,
    TerminationTerm,
)

_CUBE = "cube"
_DROPPED = 2  # In edges of the cube, from where it started.


@dataclass(slots=True)
class CubeOptions(IncrementOptions):
    """The `env.*` settings of both cube tasks."""

    HAS_FLOOR: ClassVar[bool] = False

    cube_size: float | None = arg(
        "The cube's edge, in m. By default it is 0.4 of the fingers' length.", None, low=1e-3, high=10
    )
    cube_mass: float | None = arg(
        "The cube's mass, in kg. By default it follows from a density of 400 kg/m³.", None, low=1e-4, high=1e3
    )
    friction: float = arg("The friction coefficient of the cube's contacts.", 0.8, low=0, high=10)
    palm_normal: Vec3 | None = arg(
        "The direction that the palm faces as the robot is spawned. By default it is found from how the fingers curl.",
        None,
        low=-1,
        high=1,
    )


@dataclass(slots=True)
class HoldOptions(CubeOptions):
    """The `env.*` settings of CubeHold."""

    READ_AT: ClassVar[Mapping[str, When]] = {**IncrementOptions.READ_AT, "tilt": "step"}

    tilt: float = arg("How far the hand is rolled over in the middle of the episode, in rad.", math.pi, low=0, high=7)


@dataclass(slots=True)
class ReorientOptions(CubeOptions):
    """The `env.*` settings of CubeReorient."""

    READ_AT: ClassVar[Mapping[str, When]] = {**IncrementOptions.READ_AT, "goal_angle": "reset", "tolerance": "step"}

    goal_angle: float = arg(
        "The goal is a turn about Z, in either direction, of between half and all of this angle, in rad.",
        math.pi / 2,
        low=0,
        high=3.15,
    )
    tolerance: float = arg(
        "An episode succeeds if the cube ends within this angle of the goal, in rad.", 0.4, low=1e-3, high=3.15
    )


def cube_hold_task() -> TaskConfig:
    """Make CubeHold: keep the cube while the hand rolls over, in the middle third of the episode.

    It is gravity that turns, and not the hand, so the roll has no inertial forces.
    """
    task = _cube_task(task_names.CUBE_HOLD, HoldOptions(target_speed=1.0))
    task.commands = {
        "roll_axis": CommandTerm(level_axis),
        "rest": CommandTerm(rest_orientation, "orientation", describe=_describe_goal),
    }
    task.observations["up"] = ObservationTerm(rolled_up, exported_as=Term(term="constant", values=(0.0, 0.0, 1.0)))
    task.observations["elapsed"] = ObservationTerm(
        "time", {"clip": lambda env: (0.0, _episode_seconds(env)), "scale": lambda env: 1 / _episode_seconds(env)}
    )
    task.events["roll"] = EventTerm(turn_gravity, "step")
    task.metrics = {"success": MetricTerm(held), **task.metrics}
    task.draw = _draw_rolled
    return task


def cube_reorient_task() -> TaskConfig:
    """Make CubeReorient: turn the cube about the vertical to a goal, without dropping it."""
    options = ReorientOptions(batch_dt=1 / 80, control_hz=10.0, episode_seconds=4.0, target_speed=2.0)
    task = _cube_task(task_names.CUBE_REORIENT, options)
    task.num_envs, task.max_iterations = 128, 450
    task.agent = AgentConfig(
        learning_rate=1e-3,
        rollouts=16,
        learning_epochs=8,
        discount_factor=0.9,
        gae_lambda=0.8,
        kl_threshold=0.05,
        hidden=(128, 128),
        activation="silu",
        initial_std=0.5,
    )
    task.scene = _scene_with_goal
    task.commands = {"goal": CommandTerm(turn_about_z, "orientation", describe=_describe_goal)}
    task.observations |= {"goal_turn": ObservationTerm("goal_turn"), "goal_angle": ObservationTerm("goal_angle")}
    task.rewards = {
        "alignment": RewardTerm(alignment, 2.0),
        "progress": RewardTerm(progress, 5.0),
        "at_goal": RewardTerm(at_goal, 2.0),
        **task.rewards,
    }
    task.metrics = {"success": MetricTerm(at_goal), **task.metrics, "angle": MetricTerm(angle_to_goal)}
    task.goal_errors = ("angle",)
    task.draw = _draw_goal
    return task


def _cube_task(name: str, options: CubeOptions) -> TaskConfig:
    def per_edge(env: TaskEnv) -> float:
        return 1 / cube_edge(env)

    return TaskConfig(
        name,
        num_envs=32,
        max_iterations=100,
        env=options,
        agent=AgentConfig(discount_factor=0.97, hidden=(128, 128), learning_rate=5e-4),
        scene=_scene,
        actions={"fingers": ActionTerm("increment")},
        observations={
            **joint_observations(),
            "cube_offset": ObservationTerm("body_pos", {"offset": lambda env: _rest(env)[:3, 3], "scale": per_edge}),
            "cube_axes": ObservationTerm("body_axes"),
            "cube_shift": ObservationTerm("body_shift", {"scale": per_edge}),
            "cube_turn": ObservationTerm("body_turn"),
        },
        rewards={"held": RewardTerm(held, 1.0), "drift": RewardTerm(drift, -0.5), **motion_rewards()},
        terminations={
            "time_out": TerminationTerm(terminations.time_out, time_out=True),
            "dropped": TerminationTerm(dropped),
        },
        metrics={"dropped": MetricTerm(dropped)},
    )


def drift(env: TaskEnv) -> Array:
    """How far the cube is from where it started, in cube edges."""
    return np.asarray(np.linalg.norm(env.body_pose[:, :3, 3] - _rest(env)[:3, 3], axis=1) / cube_edge(env))


def dropped(env: TaskEnv) -> Array:
    """The cube is more than two edges from where it started."""
    return drift(env) > _DROPPED


def held(env: TaskEnv) -> Array:
    """It is 1 until the cube is dropped, which ends the episode."""
    return ~dropped(env)


def angle_to_goal(env: TaskEnv, poses: Array | None = None) -> Array:
    """The angle from the cube to its goal, in rad."""
    return angle_of(turn_between(env.body_pose if poses is None else poses, matrices_of(env.command)))


def alignment(env: TaskEnv) -> Array:
    """It is 1 - (the angle to the goal) / pi."""
    return 1 - angle_to_goal(env) / math.pi


def progress(env: TaskEnv) -> Array:
    """How fast the angle to the goal falls, in rad/s."""
    return np.asarray((angle_to_goal(env, env.last_body_pose) - angle_to_goal(env)) / env.step_dt)


def at_goal(env: TaskEnv) -> Array:
    """It is 1 while the cube is within the tolerance of the goal."""
    return np.asarray((angle_to_goal(env) < env.config.env.tolerance) & held(env))


def rest_orientation(env: TaskEnv, env_ids: Array) -> Array:
    """The cube's first orientation."""
    return np.tile(to_quaternion(_rest(env)), (len(env_ids), 1))


def turn_about_z(env: TaskEnv, env_ids: Array) -> Array:
    """The cube's first orientation, turned either way by between half and all of env.goal_angle."""
    signs = env.rng.choice((-1, 1), len(env_ids))
    angles = signs * env.rng.uniform(0.5, 1, len(env_ids)) * env.config.env.goal_angle
    return turned_about_z(rest_orientation(env, env_ids), angles)


def level_axis(env: TaskEnv, env_ids: Array) -> Array:
    """A horizontal unit vector."""
    angles = env.rng.uniform(0, 2 * math.pi, len(env_ids))
    return np.column_stack([np.cos(angles), np.sin(angles), np.zeros(len(env_ids))])


def rolled_up(env: TaskEnv) -> Array:
    """Where up is for the rolled hand."""
    return _rolls(env)[:, 2]


def turn_gravity(env: TaskEnv, env_ids: Array) -> None:
    """Point gravity as the rolled hand would feel it."""
    env.sim.set_gravity(env_ids, -GRAVITY * rolled_up(env)[env_ids])


def _rolls(env: TaskEnv) -> Array:
    """The rotation by which each hand has been rolled so far."""
    elapsed = env.episode_length_buf[:, None] / env.max_episode_length
    half = env.config.env.tilt * (3 * elapsed - 1).clip(0, 1) / 2
    return matrices_of(np.hstack([np.cos(half), np.sin(half) * env.commands["roll_axis"]]))


def _scene(loader: RobotLoader, options: CubeOptions) -> TaskScene:
    robot = loader.load()
    hand = palm_up(robot, options.palm_normal)
    edge = options.cube_size or round(0.4 * hand.finger_length, 3)
    cube, positions = rest_cube(robot, hand, edge, options.cube_mass, options.friction)
    model = hand.setup.model
    return TaskScene(
        robot,
        hand.setup,
        {"fingers": tuple(hand.joints)},
        primitive_colliders(model, model.link_index),
        keeps_self_collisions=True,
        props={_CUBE: cube},
        rest_positions=positions,
        body=Tip(_CUBE, np.zeros(3)),
        constants={"edge": edge},
        choices=(f"The hand is fixed palm up, with {len(hand.joints)} joints to move and a cube of {edge:g} m.",),
    )


def _scene_with_goal(loader: RobotLoader, options: CubeOptions) -> TaskScene:
    scene = _scene(loader, options)
    return replace(scene, markers=(Geom("box", (scene.constants["edge"] / 4,) * 3, color=GOAL_COLOR),))


def _rest(env: TaskEnv) -> Array:
    return env.scene.props[_CUBE].pose


def _episode_seconds(env: TaskEnv) -> float:
    return env.max_episode_length * env.step_dt


def _describe_goal(env: TaskEnv) -> dict[str, Any]:
    return {"default": to_quaternion(_rest(env))}


def _draw_rolled(env: TaskEnv, index: int, poses: Array) -> Array:
    roll, pivot = _rolls(env)[index], _rest(env)[:3, 3]
    return np.asarray(transform(pivot - roll @ pivot, roll) @ poses)


def _draw_goal(env: TaskEnv, index: int, poses: Array) -> Array:
    above = transform(_rest(env)[:3, 3] + (0, 0, 2.2 * cube_edge(env)), matrices_of(env.command[index]))
    return np.concatenate([poses, [above]])
