"""The task Reach: bring an arm's tool point to a goal, and keep it there."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.config import task_names
from dex_isaac_mcp.core.schema import Vec3, arg
from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, choices_hint, short_repr
from dex_isaac_mcp.models.chains import Tip, chain_to, tool_point
from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.models.shapes import Geom
from dex_isaac_mcp.models.transforms import Array, transform
from dex_isaac_mcp.tasks.config import AgentConfig, TaskConfig
from dex_isaac_mcp.tasks.env import TaskEnv
from dex_isaac_mcp.tasks.manipulation import GOAL_COLOR, joint_observations, motion_rewards, solve_ik, towards
from dex_isaac_mcp.tasks.mdp import terminations
from dex_isaac_mcp.tasks.options import IncrementOptions, When
from dex_isaac_mcp.tasks.scene import RobotLoader, TaskScene
from dex_isaac_mcp.tasks.terms import ActionTerm, CommandTerm, MetricTerm, ObservationTerm, RewardTerm, TerminationTerm

_METRES = {"low": -limits.METRES, "high": limits.METRES}
_GOALS_TRIED = 20
_PACES = (1.0, 0.5, 0.25)


@dataclass(slots=True)
class ReachOptions(IncrementOptions):
    """The `env.*` settings of Reach."""

    READ_AT: ClassVar[Mapping[str, When]] = {**IncrementOptions.READ_AT, "goal_size": "reset", "tolerance": "step"}

    tip: str | None = arg(
        "The link whose origin must reach the goal. By default it is the tool frame, or the end of the last link.", None
    )
    goal_size: float | Vec3 = arg(
        "The edge, or the three edges, of the box from which goals are drawn, in m.", 0.4, low=0, high=100
    )
    goal_centre: Vec3 | None = arg(
        "The centre of the box of goals, in m. By default it is where the tip starts.", None, **_METRES
    )
    tolerance: float = arg(
        "An episode succeeds if the tip ends within this distance of the goal, in m.", 0.05, low=1e-5, high=10
    )
    error_scale: float | None = arg(
        "The policy observes its error, and also tanh(error / error_scale). It is in m. By default it is the "
        "checkpoint's, or else the tolerance that the run was launched with.",
        None,
        low=1e-5,
        high=10,
    )
    ground: bool = arg("Whether there is a floor.", True)


def reach_task() -> TaskConfig:
    """Make the task. The policy moves the driven joints between the robot's base and its tip."""
    fine_error = {"scale": lambda env: 1 / (env.config.env.error_scale or env.config.env.tolerance), "tanh": True}
    return TaskConfig(
        task_names.REACH,
        num_envs=32,
        max_iterations=150,
        env=ReachOptions(),
        agent=AgentConfig(discount_factor=0.95, hidden=(128, 128), learning_rate=5e-4),
        scene=_scene,
        actions={"arm": ActionTerm("increment")},
        observations={
            **joint_observations(),
            "error": ObservationTerm("goal_offset"),
            "fine_error": ObservationTerm("goal_offset", fine_error),
            "goal": ObservationTerm("command", {"offset": _centre}),
        },
        commands={"goal": CommandTerm(uniform_goal, "position", describe=_describe_goal)},
        rewards={
            "distance": RewardTerm(distance, -4.0),
            "near": RewardTerm(near, 1.0),
            "at_goal": RewardTerm(at_goal, 0.5),
            **motion_rewards(),
        },
        terminations={"time_out": TerminationTerm(terminations.time_out, time_out=True)},
        metrics={"success": MetricTerm(at_goal), "distance": MetricTerm(distance)},
        goal_errors=("distance",),
        draw=lambda env, index, poses: np.concatenate([poses, [transform(env.command[index])]]),
        advice=_unreachable_goals,
        experts=lambda env: [_expert(env, pace) for pace in _PACES],
    )


def uniform_goal(env: TaskEnv, env_ids: Array) -> Array:
    """A point in the box of goals."""
    return np.asarray(_centre(env) + env.rng.uniform(-0.5, 0.5, (len(env_ids), 3)) * env.config.env.goal_size)


def distance(env: TaskEnv) -> Array:
    """The distance from the tip to the goal, in m."""
    return np.asarray(np.linalg.norm(env.command - env.body_pose[:, :3, 3], axis=1))


def near(env: TaskEnv) -> Array:
    """It is 1 - tanh(distance / (2 * tolerance))."""
    return np.asarray(1 - np.tanh(distance(env) / (2 * env.config.env.tolerance)))


def at_goal(env: TaskEnv) -> Array:
    """It is 1 while the tip is within the tolerance of the goal."""
    return np.asarray(distance(env) < env.config.env.tolerance)


def _scene(loader: RobotLoader, options: ReachOptions) -> TaskScene:
    robot = loader.load()
    model = robot.setup.model
    links = [link.name for link in model.links]
    if options.tip and options.tip not in links:
        hint = choices_hint(options.tip, links, "links", most=20)
        raise NotFoundError(f"the robot has no link {short_repr(options.tip)}, which env.tip names", hint)
    tip = Tip(options.tip, np.zeros(3)) if options.tip else tool_point(model)
    joints = tuple(joint.name for joint in chain_to(model, tip.link) if joint.name in robot.roles.driven)
    if not joints:
        raise BadArgumentError(f"no driven joint moves {tip.link}", "Name another link in env.tip.")
    return TaskScene(
        robot,
        robot.setup,
        {"arm": joints},
        body=tip,
        markers=(Geom("sphere", (options.tolerance / 2,), color=GOAL_COLOR),),
        constants={"centre": np.array(options.goal_centre or tip.at(link_poses(model, robot.start)))},
        choices=(f"The tip is on {tip.link}, and {len(joints)} joints move it.",),
    )


def _centre(env: TaskEnv) -> Array:
    return np.asarray(env.scene.constants["centre"])


def _describe_goal(env: TaskEnv) -> dict[str, Any]:
    centre, half_box = _centre(env), np.broadcast_to(env.config.env.goal_size, 3) / 2
    return {"default": centre, "ranges": np.column_stack([centre - half_box, centre + half_box])}


def _unreachable_goals(env: TaskEnv) -> list[str]:
    """Warn of goals that cannot be reached, since a low success rate then says nothing about the policy."""
    scene, tolerance = env.scene, env.config.env.tolerance
    assert scene.body
    missed = 0
    for seed in range(_GOALS_TRIED):
        env.reset([seed])
        is_underground = scene.setup.ground and env.command[0, 2] < -tolerance
        if is_underground or not _solved(env, tolerance)[1]:
            missed += 1
    if not missed:
        return []
    return [
        f"Inverse kinematics did not bring {scene.body.link} to {missed} of {_GOALS_TRIED} sampled goals, so "
        "no policy is likely to succeed every time. To keep the goals within reach, set env.goal_size, "
        "env.goal_centre or env.tip."
    ]


def _solved(env: TaskEnv, tolerance: float) -> tuple[Array, bool]:
    """The joint positions that inverse kinematics finds for the first env's goal, and whether they reach it."""
    tip = env.scene.body
    assert tip
    return solve_ik(
        env.scene.robot, tip.link, transform(tip.offset), env.actions.joint_names, env.command[0], tolerance
    )


def _expert(env: TaskEnv, pace: float) -> Callable[[], Array]:
    """Move straight to the pose from inverse kinematics. Which pace pays best depends on the reward."""
    aim = np.zeros(len(env.actions.joint_names))

    def act() -> Array:
        if not env.episode_length_buf[0]:
            aim[:] = _solved(env, env.config.env.tolerance / 10)[0]
        return towards(env, aim, pace)

    return act
