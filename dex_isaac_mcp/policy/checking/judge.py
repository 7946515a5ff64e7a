"""Tries versions of a policy JSON in simulation, and says how well each does."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.config.policy import COMMAND_ELEMENTS, PolicyConfig
from dex_isaac_mcp.control.controller import PolicyController
from dex_isaac_mcp.control.policy import Policy
from dex_isaac_mcp.control.robot_setup import physics_dt, policy_gains, put_at_start, set_up_robot
from dex_isaac_mcp.models.transforms import Array, axis_angle_matrix, transform
from dex_isaac_mcp.policy.files import PolicyFile
from dex_isaac_mcp.policy.staging import new_scene
from dex_isaac_mcp.policy.trials import Outcome, Stretch, has_goal, run_trial
from dex_isaac_mcp.scene.load import LoadedRobot
from dex_isaac_mcp.scene.rig import Rig, RigState
from dex_isaac_mcp.scene.source import RobotSource

WORKING_ERROR = 0.3
"""The largest error of a policy that works. Standing still has an error of 1."""

_HEADING = 2.0  # rad. A robot starts turned by this, where a velocity in the wrong frame shows at once.
_WALKS = {"straight": (0.7, 0.0, 0.0), "turn": (0.4, 0.0, 0.5), "sideways": (0.3, 0.3, 0.0)}
_METRES_PER_RADIAN = np.array([1.0, 1.0, 0.5])  # A yaw rate counts half, because policies follow it more loosely.
_GOALS = 4


class Score(NamedTuple):
    """How a version of a policy did.

    Attributes:
        error: How far it was from its commands: 0 is perfect, and 1 is not moving. Infinite if it failed.
    """

    outcome: Outcome
    error: float

    @property
    def works(self) -> bool:
        return self.error <= WORKING_ERROR

    @property
    def cost(self) -> float:
        """For ranking. Of two that fail, the one that lasts longer is better."""
        return 10 - min(self.outcome.seconds, 4) if self.outcome.failure else min(self.error, 5)


class _Stage(NamedTuple):
    robot: LoadedRobot
    rig: Rig
    start: RigState


class Judge:
    """Holds a policy's robot and network, and scores any version of its JSON.

    Attributes:
        course: The whole test.
        short_course: A few seconds of it, to screen many versions with.
        can_rank: Whether the course has commands to follow. If not, any version that does not fall works.
    """

    def __init__(self, file: PolicyFile, source: RobotSource, policy: Policy) -> None:
        self._file = file
        self._source = source
        self._stages: dict[str, _Stage] = {}
        self.course, self.short_course = _goal_courses(policy) if has_goal(policy.config) else _walks(policy)
        self.can_rank = has_goal(policy.config) or len(self.course) > 1

    @property
    def rig(self) -> Rig:
        """One of the rigs that it uses."""
        return self._stage(self._file.config).rig

    def score(self, config: PolicyConfig, course: Sequence[Stretch]) -> Score:
        """Run one version from the start."""
        robot, rig, start = self._stage(config)
        policy = Policy(config, self._file.network, robot.start)
        rig.restore(start)
        rig.set_gains(policy_gains(config, policy.joints, robot.gains))
        outcome = run_trial(rig, PolicyController(policy, rig, course[0].command), course)
        return Score(outcome, math.inf if outcome.failure else _error(policy, course, outcome.measured))

    def _stage(self, config: PolicyConfig) -> _Stage:
        """A rig for each physics step and start pose. Its gains are the robot's own."""
        key = repr((physics_dt(config), config.default_pos))
        if key not in self._stages:
            robot = set_up_robot(self._source, replace(config, stiffness=None, damping=None), self._file.settings)
            rig = new_scene(self._file, robot).rig
            turn = transform(rotation=axis_angle_matrix((0, 0, 1), _HEADING))
            put_at_start(
                rig,
                robot.setup.start,
                robot.setup.model.root_pose if has_goal(config) else turn @ robot.setup.model.root_pose,
            )
            self._stages[key] = _Stage(robot, rig, rig.save())
        return self._stages[key]


def _error(policy: Policy, course: Sequence[Stretch], measured: list[Array]) -> float:
    if has_goal(policy.config):
        gaps, first_gaps = np.array(measured).T
        return float(gaps.sum() / max(first_gaps.sum(), 1e-9))
    commands = np.array([stretch.command for stretch in course])
    if policy.config.command.kind != "velocity" or not commands.any():
        return 0.0
    misses = (np.array(measured) - commands) * _METRES_PER_RADIAN
    return float(np.linalg.norm(misses) / np.linalg.norm(commands * _METRES_PER_RADIAN))


def _walks(policy: Policy) -> tuple[list[Stretch], list[Stretch]]:
    settings = policy.config.command
    if not policy.is_commanded or settings.kind != "velocity":
        command = policy.checked_command(None)
        return [Stretch("its only motion", command, 9, 1)], [Stretch("its only motion", command, 2, 1)]
    ranges = np.array([*(settings.ranges or ()), *[(-np.inf, np.inf)] * 3][:3])
    course = [Stretch(name, np.clip(command, *ranges.T), 3, 1) for name, command in _WALKS.items()]
    curve = np.clip((0.6, 0.0, 0.4), *ranges.T)
    return course, [Stretch("curve", curve, 1.6, 0.7)]


def _goal_courses(policy: Policy) -> tuple[list[Stretch], list[Stretch]]:
    """Goals from the ranges of the training. A goal's orientation is always the JSON's default."""
    settings = policy.config.command
    default = policy.checked_command(None)
    goals = [default]
    if settings.ranges and "x" in COMMAND_ELEMENTS[settings.kind]:
        low, high = np.array(settings.ranges[:3]).T
        points = low + (high - low) * np.random.default_rng(0).uniform(0.15, 0.85, (_GOALS, 3))
        goals = [np.append(point, default[3:]) for point in points]
    course = [Stretch(f"goal {number}", goal, 3, 2.5) for number, goal in enumerate(goals, 1)]
    return course, course[:1]


def describe_outcome(score: Score, course: Sequence[Stretch], config: PolicyConfig) -> str:
    """Say what the robot did."""
    outcome = score.outcome
    if outcome.failure:
        return f"It {outcome.failure} after {outcome.seconds:.2g} s, in: {course[len(outcome.measured)].name}."
    if has_goal(config):
        gaps, first_gaps = np.mean(outcome.measured, axis=0)
        return f"It came from {first_gaps:.2g} m to {gaps:.2g} m of its goals, on average, with 1 rad counted as 0.1 m."
    if not any(stretch.command.any() for stretch in course):
        return f"It ran for {outcome.seconds:.3g} s without falling."

    def text(values: Array) -> str:
        return f"({', '.join(f'{value:g}' for value in values.round(2) + 0.0)})"

    parts = [f"{text(got)} for {text(each.command)}" for got, each in zip(outcome.measured, course, strict=True)]
    return f"It stayed up, and vx, vy and the yaw rate were {'; '.join(parts)}."
