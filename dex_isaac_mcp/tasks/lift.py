"""The task Lift: an arm with a gripper takes a cube from the floor, and holds it up."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.config import task_names
from dex_isaac_mcp.config.policy import Interval
from dex_isaac_mcp.control.rotations import turned_about_z
from dex_isaac_mcp.core.schema import arg
from dex_isaac_mcp.engines.base import Prop
from dex_isaac_mcp.errors import BadArgumentError
from dex_isaac_mcp.models.chains import Tip
from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.models.model import cube
from dex_isaac_mcp.models.transforms import Array, axis_angle_matrix, transform
from dex_isaac_mcp.tasks.colliders import primitive_colliders
from dex_isaac_mcp.tasks.config import AgentConfig, TaskConfig
from dex_isaac_mcp.tasks.env import TaskEnv
from dex_isaac_mcp.tasks.gripper import find_gripper, hover_pose
from dex_isaac_mcp.tasks.manipulation import CUBE_DENSITY, cube_edge, joint_observations, motion_rewards
from dex_isaac_mcp.tasks.mdp import observations, terminations
from dex_isaac_mcp.tasks.options import IncrementOptions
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
_CUBE_IN_GAP = 0.5  # The cube's edge over the gap of the open fingers.
_AREA = 0.18  # The edge of the square in which the cube lies, over the arm's length.
_GOAL_HEIGHT = 1.5  # The gripper starts at the goal, which is this many times env.height above the cube.


@dataclass(slots=True)
class LiftOptions(IncrementOptions):
    """The `env.*` settings of Lift."""

    DEFINES_SUCCESS: ClassVar[tuple[str, ...]] = ("height",)

    height: float = arg(
        "An episode succeeds if the cube ends between the fingers, and this far above the floor, in m.",
        0.1,
        low=1e-3,
        high=10,
    )
    cube_size: float | None = arg(
        "The cube's edge, in m. By default it is half the gap of the open fingers.", None, low=1e-3, high=10
    )
    cube_mass: float | None = arg(
        "The cube's mass, in kg. By default it follows from a density of 400 kg/m³.", None, low=1e-4, high=1e3
    )
    cube_centre: tuple[float, float] | None = arg(
        "The x and y of the middle of the square in which the cube lies, in m. By default it is about half the arm's "
        "length away.",
        None,
        low=-limits.METRES,
        high=limits.METRES,
    )
    area_size: float | None = arg(
        "The edge of that square, in m. By default it is 0.18 of the arm's length.", None, low=0, high=100
    )
    friction: float = arg("The friction coefficient of the cube's contacts.", 0.8, low=0, high=10)


def lift_task() -> TaskConfig:
    """Make the task. The gripper starts open, pointing down from above the middle of the square."""
    per_edge = {"scale": lambda env: 1 / cube_edge(env)}
    return TaskConfig(
        task_names.LIFT,
        num_envs=256,
        max_iterations=150,
        env=LiftOptions(control_hz=10.0, episode_seconds=4.0, target_speed=0.1, batch_dt=1 / 80),
        agent=AgentConfig(
            learning_rate=1e-3,
            rollouts=20,
            learning_epochs=4,
            discount_factor=0.95,
            gae_lambda=0.9,
            entropy_loss_scale=0.002,
            hidden=(128, 128),
            activation="silu",
        ),
        scene=_scene,
        actions={"arm": ActionTerm("increment"), "gripper": ActionTerm("increment", scale=25.0)},
        observations={
            **joint_observations(),
            "cube_from_tool": ObservationTerm("body_pos_in_tool", dict(per_edge)),
            "cube_from_tool_fine": ObservationTerm("body_pos_in_tool", {**per_edge, "tanh": True}),
            "cube_axes": ObservationTerm("body_axes_in_tool"),
            "tool_axes": ObservationTerm("tool_axes"),
            "error": ObservationTerm("goal_offset"),
        },
        privileged_observations={"contacts": ObservationTerm(observations.contacts)},
        commands={"goal": CommandTerm(goal_above_the_middle, "position", describe=_describe_goal)},
        rewards={
            "approach": RewardTerm(near_cube, 1.0, {"edges": 3.0}),
            "surround": RewardTerm(near_cube, 1.0, {"edges": 0.7}),
            "pointing_down": RewardTerm(pointing_down, 1.0),
            "grasp": RewardTerm(grasped, 1.0),
            "lift": RewardTerm(lift_progress, 5.0),
            "near_goal": RewardTerm(near_goal, 2.0),
            **motion_rewards(),
        },
        terminations={"time_out": TerminationTerm(terminations.time_out, time_out=True)},
        events={"place_cube": EventTerm(place_cube, "reset", {"yaw_range": (-0.785, 0.785)})},
        metrics={
            "success": MetricTerm(is_lifted),
            "height": MetricTerm(cube_height),
            "distance": MetricTerm(distance_to_cube),
        },
        goal_errors=("distance",),
        advice=_linkage_warning,
        staggers_episodes=True,
    )


def distance_to_cube(env: TaskEnv) -> Array:
    """The distance from the point between the fingertips to the cube's middle, in m."""
    return np.asarray(np.linalg.norm((env.body_pose - env.tool_pose)[:, :3, 3], axis=1))


def cube_height(env: TaskEnv) -> Array:
    """How far the cube is above where it lay, in m."""
    return np.asarray(env.body_pose[:, 2, 3] - cube_edge(env) / 2)


def near_cube(env: TaskEnv, edges: float) -> Array:
    """It is 1 - tanh(the fingertips' distance from the cube / that many edges of it)."""
    return np.asarray(1 - np.tanh(distance_to_cube(env) / (edges * cube_edge(env))))


def pointing_down(env: TaskEnv) -> Array:
    """The cosine of the angle between the fingers and straight down, less 1."""
    return np.asarray(-env.tool_pose[:, 2, :3] @ env.scene.constants["pointing"] - 1)


def grasped(env: TaskEnv) -> Array:
    """It is 1 while the cube is between the fingers, and they press against each other through it."""
    first, second = env.robot.contact_forces_w.transpose(1, 0, 2)
    return np.asarray((np.einsum("ei,ei->e", first, second) < 0) & _is_between_fingers(env))


def lift_progress(env: TaskEnv) -> Array:
    """The share of env.height by which the cube has been lifted between the fingers, up to 1."""
    return np.asarray((cube_height(env) / env.config.env.height).clip(0, 1) * _is_between_fingers(env))


def near_goal(env: TaskEnv) -> Array:
    """While the cube is grasped, it is 1 - tanh(its distance from the goal / env.height)."""
    distance = np.linalg.norm(env.command - env.body_pose[:, :3, 3], axis=1)
    return np.asarray(grasped(env) * (1 - np.tanh(distance / env.config.env.height)))


def is_lifted(env: TaskEnv) -> Array:
    """Whether the cube is between the fingers, and env.height above where it lay."""
    return lift_progress(env) >= 1


def goal_above_the_middle(env: TaskEnv, env_ids: Array) -> Array:
    """The point at which the fingertips start."""
    return np.tile(env.scene.constants["goal"], (len(env_ids), 1))


def place_cube(env: TaskEnv, env_ids: Array, yaw_range: Interval) -> None:
    """Put the cube anywhere in its square, turned by this much, in rad."""
    pose = env.sim.prop_pose[_CUBE]
    pose[env_ids, :2] += env.rng.uniform(-0.5, 0.5, (len(env_ids), 2)) * env.scene.constants["area"]
    pose[env_ids, 3:] = turned_about_z(pose[env_ids, 3:], env.rng.uniform(*yaw_range, len(env_ids)))


def _linkage_warning(env: TaskEnv) -> list[str]:
    if not env.scene.setup.model.loops:
        return []
    return [
        "The robot has a closed linkage, which can diverge at the long physics step of training, and then nothing is "
        "learnt. If Metrics/diverged is above 0, lower env.batch_dt, for example to 0.0025."
    ]


def _scene(loader: RobotLoader, options: LiftOptions) -> TaskScene:
    robot = loader.load(fix_root_link=True)
    gripper = find_gripper(robot)
    edge = options.cube_size or round(_CUBE_IN_GAP * gripper.gap, 3)
    if not 0 < edge < gripper.gap:
        message = f"a cube of {edge:g} m does not fit between the open fingers, which are {gripper.gap:.3g} m apart"
        raise BadArgumentError(message, "Lower env.cube_size, or give the robot JSON a wider pose named `open`.")
    place = None if options.cube_centre is None else np.array(options.cube_centre)
    start = robot.start | gripper.open_positions
    start |= hover_pose(robot, gripper, place, edge / 2, edge / 2 + _GOAL_HEIGHT * options.height)
    robot = loader.load(fix_root_link=True, init_joint_pos={name: start[name] for name in robot.roles.powered})
    model = robot.setup.model
    tool = link_poses(model, robot.start)[gripper.palm] @ gripper.tool
    square_on = axis_angle_matrix((0, 0, 1), math.atan2(tool[1, 0], tool[0, 0]))
    link = cube(_CUBE, edge, options.cube_mass or CUBE_DENSITY * edge**3, options.friction)
    area = round(_AREA * gripper.length, 2) if options.area_size is None else options.area_size
    closing = tuple(name for name in gripper.open_positions if name in robot.roles.driven)
    return TaskScene(
        robot,
        robot.setup,
        {"arm": gripper.arm_joints, "gripper": closing},
        primitive_colliders(model, model.subtree(gripper.palm)),
        props={_CUBE: Prop(link, transform((*tool[:2, 3], edge / 2), square_on), dynamic=True)},
        body=Tip(_CUBE, np.zeros(3)),
        tool=Tip(gripper.palm, gripper.tool[:3, 3]),
        contact_links=gripper.fingers,
        constants={"edge": edge, "area": area, "goal": tool[:3, 3], "pointing": gripper.tool[:3, 2]},
        choices=(
            f"The fingers {' and '.join(gripper.fingers)} open by {gripper.gap:.3g} m.",
            f"A cube of {edge:g} m lies in a square of {area:g} m around ({tool[0, 3]:.2f}, {tool[1, 3]:.2f}).",
        ),
    )


def _is_between_fingers(env: TaskEnv) -> Array:
    return distance_to_cube(env) < 0.75 * cube_edge(env)


def _describe_goal(env: TaskEnv) -> dict[str, Any]:
    return {"default": env.scene.constants["goal"]}
