"""Tries versions of a policy JSON in simulation, and says how well each does."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.config.policy import PolicyConfig
from dex_isaac_mcp.control.controller import PolicyController
from dex_isaac_mcp.control.policy import Policy
from dex_isaac_mcp.control.robot_setup import physics_dt, policy_gains, put_at_start, set_up_robot
from dex_isaac_mcp.models.transforms import Array, axis_angle_matrix, transform
from dex_isaac_mcp.policy.files import PolicyFile
from dex_isaac_mcp.policy.goals import follows_velocity, has_goal, sample_goals
from dex_isaac_mcp.policy.staging import new_scene
from dex_isaac_mcp.policy.trials import METRES_PER_RADIAN, Measures, Outcome, Stretch, run_trial
from dex_isaac_mcp.scene.load import LoadedRobot
from dex_isaac_mcp.scene.rig import Rig, RigState
from dex_isaac_mcp.scene.source import RobotSource

WORKING_ERROR = 0.3
"""The largest error of a policy that works. Standing still has an error of 1."""

_HEADING = 2.0  # rad. A robot starts turned by this, where a velocity in the wrong frame shows at once.
_WALKS = {"straight": (0.7, 0.0, 0.0), "turn": (0.4, 0.0, 0.5), "sideways": (0.3, 0.3, 0.0)}
_VELOCITY_WEIGHTS = np.array([1.0, 1.0, 0.5])  # A yaw rate counts half, because policies follow it more loosely.
_ERROR_OF_NO_TURN = 0.45  # The error is at least this times the share of the turn that is missed.
_LEAST_GAP = 0.1  # m. A goal that is nearer than this at first counts as this far.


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
        has_goal: Whether the course is of goals, and not of velocities.
        can_rank: Whether the course has commands to follow. If not, any version that does not fall works.
    """

    def __init__(self, file: PolicyFile, source: RobotSource, policy: Policy) -> None:
        self._file = file
        self._source = source
        self._stages: dict[str, _Stage] = {}
        self.has_goal = has_goal(policy)
        self.can_rank = self.has_goal or follows_velocity(policy)
        self.course, self.short_course = _goal_courses(policy) if self.has_goal else _walks(policy)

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
        key = repr((physics_dt(config), config.default_pos, config.base_height, config.ground))
        if key not in self._stages:
            own_gains = replace(config, stiffness=None, damping=None, effort=None, action_mode="position")
            source = replace(self._source, options=replace(self._source.options, ground=config.ground))
            robot = set_up_robot(source, own_gains, self._file.settings)
            rig = new_scene(self._file, robot).rig
            turn = transform(rotation=axis_angle_matrix((0, 0, 1), _HEADING))
            put_at_start(
                rig,
                robot.setup.start,
                robot.setup.model.root_pose if self.has_goal else turn @ robot.setup.model.root_pose,
            )
            self._stages[key] = _Stage(robot, rig, rig.save())
        return self._stages[key]


def _error(policy: Policy, course: Sequence[Stretch], measured: list[Measures]) -> float:
    if has_goal(policy):
        return sum(each.gap for each in measured) / sum(max(each.first_gap, _LEAST_GAP) for each in measured)
    commands = np.array([stretch.command for stretch in course])
    if not follows_velocity(policy) or not commands.any():
        return 0.0
    misses = np.array([each.velocity for each in measured]) - commands
    overall = np.linalg.norm(misses * _VELOCITY_WEIGHTS) / np.linalg.norm(commands * _VELOCITY_WEIGHTS)
    is_turning = commands[:, 2] != 0
    missed_turn = np.abs(misses[is_turning, 2] / commands[is_turning, 2]).max(initial=0)
    return float(max(overall, _ERROR_OF_NO_TURN * missed_turn))


def _walks(policy: Policy) -> tuple[list[Stretch], list[Stretch]]:
    if not follows_velocity(policy):
        command = policy.checked_command(None)
        return [Stretch("its only motion", command, 9, 1)], [Stretch("its only motion", command, 2, 1)]
    ranges = np.array([*(policy.config.command.ranges or ()), *[(-np.inf, np.inf)] * 3][:3])
    course = [Stretch(name, np.clip(command, *ranges.T), 3, 1) for name, command in _WALKS.items()]
    curve = np.clip((0.6, 0.0, 0.4), *ranges.T)
    return course, [Stretch("curve", curve, 1.6, 0.7)]


def _goal_courses(policy: Policy) -> tuple[list[Stretch], list[Stretch]]:
    course = [Stretch(f"goal {number}", goal, 3, 2.5) for number, goal in enumerate(sample_goals(policy), 1)]
    return course, course[:1]


def describe_outcome(score: Score, judge: Judge, config: PolicyConfig) -> str:
    """Say what the robot did on the whole course."""
    outcome, course = score.outcome, judge.course
    if outcome.failure:
        return f"It {outcome.failure.value} after {outcome.seconds:.2g} s, in: {course[len(outcome.measured)].name}."
    if not judge.can_rank:
        return f"It ran for {outcome.seconds:.3g} s."
    if judge.has_goal:
        first, last = np.mean([(each.first_gap, each.gap) for each in outcome.measured], axis=0)
        if config.command.kind == "orientation":
            return f"It came from {first / METRES_PER_RADIAN:.2g} to {last / METRES_PER_RADIAN:.2g} rad of its goals."
        angles = f", with 1 rad counted as {METRES_PER_RADIAN:g} m" if config.command.kind == "pose" else ""
        return f"It came from {first:.2g} to {last:.2g} m of its goals{angles}."

    def text(values: Array) -> str:
        return f"({', '.join(f'{value:g}' for value in values.round(2) + 0.0)})"

    pairs = zip(outcome.measured, course, strict=True)
    parts = [f"{text(got.velocity)} for {text(stretch.command)}" for got, stretch in pairs]
    return f"It stayed up, and vx, vy and the yaw rate were {'; '.join(parts)}."
