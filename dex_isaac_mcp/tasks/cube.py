"""CubeHold and CubeReorient: a cube starts at rest on the open palm."""

import math
from dataclasses import dataclass, replace

import numpy as np

from dex_isaac_mcp.core.schema import Vec3, arg
from dex_isaac_mcp.engines.base import GRAVITY
from dex_isaac_mcp.media.drawable import Array, RenderScene
from dex_isaac_mcp.models.shapes import Geom
from dex_isaac_mcp.models.transforms import axis_angle_matrix, transform
from dex_isaac_mcp.scene.load import LoadedRobot
from dex_isaac_mcp.tasks.config import AgentConfig, TaskConfig, Term
from dex_isaac_mcp.tasks.hand import palm_up, rest_cube
from dex_isaac_mcp.tasks.robot_env import MOTION_TERMS, Assessment, RobotEnv, RobotOptions


@dataclass(frozen=True)
class CubeOptions(RobotOptions):
    target_speed: float = arg("How fast a full action moves a target, in joint ranges a second.", 1.0, low=0, high=100)
    cube_size: float | None = arg("Its edge, m. Default: 0.4 of the fingers' length.", None, low=1e-3, high=10)
    cube_mass: float | None = arg("kg. Default: from 400 kg/m³.", None, low=1e-4, high=1e3)
    friction: float = arg("Of the cube's contacts.", 0.8, low=0, high=10)
    palm_normal: Vec3 | None = arg("Where the palm faces as spawned. Default: from the fingers.", None, low=-1, high=1)


@dataclass(frozen=True)
class HoldOptions(CubeOptions):
    tilt: float = arg("How far the hand is rolled over in the middle of the episode, rad.", math.pi, low=0, high=7)


@dataclass(frozen=True)
class ReorientOptions(CubeOptions):
    episode_seconds: float = arg("The length of an episode.", 4.0, low=0.01, high=1000)
    goal_angle: float = arg("The goal is half to all of this, either way about Z, rad.", math.pi / 2, low=0, high=3.15)
    tolerance: float = arg("Success is this near the goal at the episode's end, rad.", 0.4, low=1e-3, high=3.15)


_AGENT = AgentConfig(discount_factor=0.97, hidden=(128, 128), learning_rate=5e-4)
_KEEPING = {
    "held": Term(weight=1.0, doc="1 until the cube is dropped, which ends the episode."),
    "drift": Term(weight=-0.5, doc="How far the cube is from where it started, in edges."),
    **MOTION_TERMS,
}
_TURNING = {
    "alignment": Term(weight=2.0, doc="1 - (the angle to the goal) / pi."),
    "progress": Term(weight=5.0, doc="How fast that angle falls, rad/s."),
    "at_goal": Term(weight=2.0, doc="1 within the tolerance."),
}
HOLD = TaskConfig("CubeHold", 32, 100, HoldOptions(), _AGENT, reward=_KEEPING)
REORIENT = TaskConfig("CubeReorient", 32, 400, ReorientOptions(), _AGENT, reward=_TURNING | _KEEPING)


class _CubeEnv(RobotEnv):
    """The cube is dropped once it is two edges from where it started."""

    def __init__(self, config: TaskConfig, plan: LoadedRobot) -> None:
        options = config.env
        hand = palm_up(plan, options.palm_normal)
        super().__init__(config, plan, hand.setup, hand.joints)
        self._edge = options.cube_size or round(0.4 * hand.finger_length, 3)
        rest_cube(self.rig, hand, self._edge, options.cube_mass, options.friction)
        self._rest = self._cube = self.engine.body_poses()[-1]
        self.ready()

    def assess(self) -> Assessment:
        before, cube = self._cube if self.steps else self._rest, self.engine.body_poses()[-1]
        self._cube, offset = cube, (cube[:3, 3] - self._rest[:3, 3]) / self._edge
        drift = math.hypot(*offset)
        motion = (cube[:3, 3] - before[:3, 3]) / self._edge, _twist(cube[:3, :3] @ before[:3, :3].T)
        seen, dropped = (offset, cube[:3, :2].ravel(), *motion), drift > 2
        terms = {"held": float(not dropped), "drift": drift}
        return Assessment(seen, terms, {"dropped": float(dropped)}, success=not dropped, failed=dropped)


class HoldEnv(_CubeEnv):
    """The hand rolls over in the middle third of the episode. Gravity turns, so the roll has no inertial forces."""

    def draw_goal(self) -> None:
        self._axis = axis_angle_matrix((0, 0, 1), self.np_random.uniform(0, 2 * math.pi))[:, 0]

    def assess(self) -> Assessment:
        now, elapsed = super().assess(), self.steps / self.episode_steps
        self._roll = axis_angle_matrix(self._axis, self.config.env.tilt * min(max(3 * elapsed - 1, 0), 1))
        self.engine.set_gravity(-GRAVITY * self._roll[2])
        return replace(now, observation=(*now.observation, self._roll[2], np.array([elapsed])))

    def view(self) -> tuple[RenderScene, Array]:
        pivot = self._rest[:3, 3]
        return self.engine.scene(), transform(pivot - self._roll @ pivot, self._roll) @ self.engine.body_poses()


class ReorientEnv(_CubeEnv):
    def draw_goal(self) -> None:
        angle = self.np_random.choice((-1, 1)) * self.np_random.uniform(0.5, 1) * self.config.env.goal_angle
        self._goal = axis_angle_matrix((0, 0, 1), angle) @ self._rest[:3, :3]

    def assess(self) -> Assessment:
        now = super().assess()
        to_go = self._goal @ self._cube[:3, :3].T
        angle = math.acos(min(max((np.trace(to_go) - 1) / 2, -1), 1))
        there = angle < self.config.env.tolerance and not now.failed
        progress = (self._assessment.measures["angle"] - angle) / self.step_seconds if self.steps else 0.0
        terms = {**now.terms, "alignment": 1 - angle / math.pi, "progress": progress, "at_goal": float(there)}
        seen = (*now.observation, _twist(to_go), np.array([angle]))
        return Assessment(seen, terms, {**now.measures, "angle": angle}, success=there, failed=now.failed)

    def view(self) -> tuple[RenderScene, Array]:
        above = transform(self._rest[:3, 3] + (0, 0, 2.2 * self._edge), self._goal)
        return self.marked(self.engine.body_poses(), Geom("box", (self._edge / 4,) * 3), (0.15, 0.75, 0.3), above)


def _twist(rotation: Array) -> Array:
    """Its axis, times the sine of its angle."""
    return np.asarray((rotation - rotation.T)[[2, 0, 1], [1, 2, 0]] / 2)
