"""The tasks CubeHold and CubeReorient. In both, a cube starts at rest on a hand's open palm."""

import math
from dataclasses import dataclass, replace

import numpy as np

from dex_isaac_mcp.config import task_names
from dex_isaac_mcp.config.policy import CommandConfig, Term
from dex_isaac_mcp.config.props import PropConfig
from dex_isaac_mcp.control.rotations import sine_axis
from dex_isaac_mcp.core.schema import Vec3, arg
from dex_isaac_mcp.engines.base import GRAVITY
from dex_isaac_mcp.engines.mujoco.engine import MujocoEngine
from dex_isaac_mcp.errors import UnsupportedError
from dex_isaac_mcp.media.drawable import RenderScene
from dex_isaac_mcp.models.shapes import Geom
from dex_isaac_mcp.models.transforms import Array, axis_angle_matrix, to_quaternion, transform
from dex_isaac_mcp.scene.load import LoadedRobot
from dex_isaac_mcp.tasks.config import AgentConfig, RewardTerm, TaskConfig
from dex_isaac_mcp.tasks.hand import palm_up, rest_cube
from dex_isaac_mcp.tasks.robot_env import MOTION_TERMS, Assessment, CreateEngine, PolicyGoal, RobotEnv, RobotOptions


@dataclass(frozen=True)
class CubeOptions(RobotOptions):
    """The `env.*` settings of both cube tasks."""

    target_speed: float = arg(
        "How fast a full action moves a joint's target, in joint ranges per second.", 1.0, low=0, high=100
    )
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


@dataclass(frozen=True)
class HoldOptions(CubeOptions):
    """The `env.*` settings of CubeHold."""

    tilt: float = arg("How far the hand is rolled over in the middle of the episode, in rad.", math.pi, low=0, high=7)


@dataclass(frozen=True)
class ReorientOptions(CubeOptions):
    """The `env.*` settings of CubeReorient."""

    episode_seconds: float = arg("The length of an episode, in s.", 4.0, low=0.01, high=1000)
    goal_angle: float = arg(
        "The goal is a turn about Z, in either direction, of between half and all of this angle, in rad.",
        math.pi / 2,
        low=0,
        high=3.15,
    )
    tolerance: float = arg(
        "An episode succeeds if the cube ends within this angle of the goal, in rad.", 0.4, low=1e-3, high=3.15
    )


_AGENT = AgentConfig(discount_factor=0.97, hidden=(128, 128), learning_rate=5e-4)
_HOLDING_TERMS = {
    "held": RewardTerm(weight=1.0, doc="It is 1 until the cube is dropped, which ends the episode."),
    "drift": RewardTerm(weight=-0.5, doc="How far the cube is from where it started, in cube edges."),
    **MOTION_TERMS,
}
_TURNING_TERMS = {
    "alignment": RewardTerm(weight=2.0, doc="It is 1 - (the angle to the goal) / pi."),
    "progress": RewardTerm(weight=5.0, doc="How fast the angle to the goal falls, in rad/s."),
    "at_goal": RewardTerm(weight=2.0, doc="It is 1 while the cube is within the tolerance of the goal."),
}
HOLD_CONFIG = TaskConfig(
    task_names.CUBE_HOLD, num_envs=32, max_iterations=100, env=HoldOptions(), agent=_AGENT, reward=_HOLDING_TERMS
)
REORIENT_CONFIG = TaskConfig(
    task_names.CUBE_REORIENT,
    num_envs=32,
    max_iterations=400,
    env=ReorientOptions(),
    agent=_AGENT,
    reward=_TURNING_TERMS | _HOLDING_TERMS,
)


class _CubeEnv(RobotEnv):
    """A hand with a cube on it. The cube counts as dropped once it is two edges from where it started."""

    def __init__(self, config: TaskConfig, robot: LoadedRobot, create: CreateEngine = MujocoEngine) -> None:
        options = config.env
        hand = palm_up(robot, options.palm_normal)
        super().__init__(config, robot, hand.setup, hand.joints, create)
        self._edge = options.cube_size or round(0.4 * hand.finger_length, 3)
        rest_cube(self.rig, hand, self._edge, options.cube_mass, options.friction)
        self._rest = self._cube = self.engine.body_poses()[-1]
        self.ready()

    def assess(self) -> Assessment:
        before = self._cube if self.steps else self._rest
        cube = self._cube = self.engine.body_poses()[-1]
        offset = (cube[:3, 3] - self._rest[:3, 3]) / self._edge
        drift = math.hypot(*offset)
        dropped = drift > 2
        translation = (cube[:3, 3] - before[:3, 3]) / self._edge
        rotation = sine_axis(cube[:3, :3] @ before[:3, :3].T)
        observation = (offset, cube[:3, :2].ravel(), translation, rotation)
        terms = {"held": float(not dropped), "drift": drift}
        return Assessment(observation, terms, {"dropped": float(dropped)}, success=not dropped, failed=dropped)

    def goal_as_policy(self) -> PolicyGoal:
        rest, turn = tuple(self._rest[:3, 3].tolist()), tuple(to_quaternion(self._rest).tolist())
        terms = (
            Term(term="body_pos", offset=rest, scale=1 / self._edge),
            Term(term="body_axes"),
            Term(term="body_shift", scale=1 / self._edge),
            Term(term="body_turn"),
        )
        mass = self.rig.props["cube"].link.inertial.mass
        size = (self._edge, self._edge, self._edge)
        cube = PropConfig(name="cube", pos=rest, rot=turn, size=size, mass=mass, friction=self.config.env.friction)
        return PolicyGoal(terms, CommandConfig(kind="orientation", body="cube", frame="world", default=turn), cube)


class HoldEnv(_CubeEnv):
    """CubeHold: keep the cube while the hand rolls over, in the middle third of the episode.

    It is gravity that turns, and not the hand, so the roll has no inertial forces.
    """

    def draw_goal(self) -> None:
        self._axis = axis_angle_matrix((0, 0, 1), self.np_random.uniform(0, 2 * math.pi))[:, 0]

    def assess(self) -> Assessment:
        now = super().assess()
        elapsed = self.steps / self.episode_steps
        self._roll = axis_angle_matrix(self._axis, self.config.env.tilt * min(max(3 * elapsed - 1, 0), 1))
        if not isinstance(self.engine, MujocoEngine):
            raise UnsupportedError("CubeHold turns gravity, which only mujoco can do", "Leave out `engine`.")
        self.engine.set_gravity(-GRAVITY * self._roll[2])
        return replace(now, observation=(*now.observation, self._roll[2], np.array([elapsed])))

    def goal_as_policy(self) -> PolicyGoal:
        """The constant is the direction against gravity, for a hand that is not rolled."""
        goal, seconds = super().goal_as_policy(), self.episode_steps * self.step_seconds
        terms = Term(term="constant", values=(0.0, 0.0, 1.0)), Term(term="time", clip=(0.0, seconds), scale=1 / seconds)
        return goal._replace(terms=(*goal.terms, *terms))

    def view(self) -> tuple[RenderScene, Array]:
        pivot = self._rest[:3, 3]
        return self.engine.scene(), transform(pivot - self._roll @ pivot, self._roll) @ self.engine.body_poses()


class ReorientEnv(_CubeEnv):
    """CubeReorient: turn the cube about the vertical to a goal, without dropping it."""

    def draw_goal(self) -> None:
        angle = self.np_random.choice((-1, 1)) * self.np_random.uniform(0.5, 1) * self.config.env.goal_angle
        self._goal = axis_angle_matrix((0, 0, 1), angle) @ self._rest[:3, :3]

    def assess(self) -> Assessment:
        now = super().assess()
        to_goal = self._goal @ self._cube[:3, :3].T
        angle = math.acos(min(max((np.trace(to_goal) - 1) / 2, -1), 1))
        at_goal = angle < self.config.env.tolerance and not now.failed
        progress = (self._assessment.measures["angle"] - angle) / self.step_seconds if self.steps else 0.0
        terms = {**now.terms, "alignment": 1 - angle / math.pi, "progress": progress, "at_goal": float(at_goal)}
        observation = (*now.observation, sine_axis(to_goal), np.array([angle]))
        return Assessment(observation, terms, {**now.measures, "angle": angle}, success=at_goal, failed=now.failed)

    def goal_as_policy(self) -> PolicyGoal:
        goal = super().goal_as_policy()
        return goal._replace(terms=(*goal.terms, Term(term="goal_turn"), Term(term="goal_angle")))

    def view(self) -> tuple[RenderScene, Array]:
        above = transform(self._rest[:3, 3] + (0, 0, 2.2 * self._edge), self._goal)
        return self.marked(self.engine.body_poses(), Geom("box", (self._edge / 4,) * 3), (0.15, 0.75, 0.3), above)
