"""Measures how a robot uses its feet, which tells walking from hopping, shuffling and falling forward."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from dex_isaac_mcp.tasks.robot_env import RobotEnv

GAIT_METRICS = ("single_support", "flight", "alternation", "footfalls", "duty", "least_duty")

_SHORTEST_SWING_SECONDS = 0.04  # A foot that was off the ground for less than this only bounced.


class _Footfall(NamedTuple):
    foot: int
    is_ahead: bool


class Gait:
    """The gait of any number of feet over one episode. Feet 0 and 1 are a pair across from each other, and so on."""

    def __init__(self, step_seconds: float, feet: int = 2) -> None:
        self._shortest_swing_steps = max(1, round(_SHORTEST_SWING_SECONDS / step_seconds))
        self._steps_by_feet_down = np.zeros(feet + 1, int)
        self._steps_down = np.zeros(feet, int)
        self._steps_in_air = [0] * feet
        self._footfalls_by_pair: list[list[_Footfall]] = [[] for _ in range(0, feet, 2)]

    def record_step(self, is_down: Sequence[bool], forward: Sequence[float]) -> None:
        """Record whether each foot is on the ground, and how far forward it is. The drop at the start is left out."""
        if not (self._steps_down.any() or any(is_down)):
            return
        self._steps_by_feet_down[sum(is_down)] += 1
        self._steps_down += is_down
        for foot, is_on_ground in enumerate(is_down):
            if is_on_ground and self._steps_in_air[foot] >= self._shortest_swing_steps:
                across = min(foot ^ 1, len(is_down) - 1)
                self._footfalls_by_pair[foot // 2].append(_Footfall(foot, is_ahead=forward[foot] > forward[across]))
            self._steps_in_air[foot] = 0 if is_on_ground else self._steps_in_air[foot] + 1

    def measures(self) -> dict[str, float]:
        """Give the `GAIT_METRICS`.

        `single_support` is the share of steps with a foot down but no more than half of them, and `flight` that with
        none. `alternation` is the share of footfalls that follow one by the foot across, and land ahead of that foot.
        `duty` is the mean of the feet's shares of the time on the ground, and `least_duty` the least of those.
        """
        steps = max(int(self._steps_by_feet_down.sum()), 1)
        half = max(len(self._steps_down) // 2, 1)
        strides = [stride for footfalls in self._footfalls_by_pair for stride in pairwise(footfalls)]
        alternating = sum(footfall.foot != previous.foot and footfall.is_ahead for previous, footfall in strides)
        values = (
            self._steps_by_feet_down[1 : half + 1].sum() / steps,
            self._steps_by_feet_down[0] / steps,
            alternating / max(len(strides), 1),
            sum(map(len, self._footfalls_by_pair)),
            self._steps_down.mean() / steps,
            self._steps_down.min() / steps,
        )
        return dict(zip(GAIT_METRICS, map(float, values), strict=True))


class TaskFootTracker:
    """Feeds a `Gait` from a task whose robot has legs."""

    def __init__(self, env: RobotEnv) -> None:
        self._task = env.task
        assert env.task.scene.legs
        self._front_to_back = np.argsort(-env.task.scene.legs.rest_positions[:, 0], kind="stable")
        self.gait = Gait(env.step_seconds, len(self._front_to_back))

    def record_step(self) -> None:
        robot, order = self._task.robot, self._front_to_back
        forward = robot.feet_pos_w[0] @ robot.root_rot_w[0, :, 0]
        self.gait.record_step(robot.in_contact[0, order].tolist(), forward[order].tolist())


class FootTracker:
    """Feeds a `Gait` from the contacts of a Gymnasium MuJoCo env. All that is fixed to the world counts as ground."""

    def __init__(self, env: Any, foot_bodies: list[int]) -> None:
        self._env = env
        self._foot_bodies = foot_bodies
        self.gait = Gait(env.dt, len(foot_bodies))

    @classmethod
    def for_env(cls, env: Any) -> "FootTracker | TaskFootTracker | None":
        """A tracker for a task with legs, or an env whose model has bodies with "foot" in their names. Else None."""
        if isinstance(env, RobotEnv):
            return TaskFootTracker(env) if env.task.scene.legs else None
        body_count = getattr(getattr(env, "model", None), "nbody", 0)
        feet = [index for index in range(body_count) if "foot" in env.model.body(index).name.lower()]
        return cls(env, feet) if feet and hasattr(env, "dt") else None

    def record_step(self) -> None:
        model, data = self._env.model, self._env.data
        touching = model.body_weldid[model.geom_bodyid[data.contact.geom]].tolist()
        on_ground = {max(pair) for pair in touching if min(pair) == 0}
        is_down = [model.body_weldid[body] in on_ground for body in self._foot_bodies]
        self.gait.record_step(is_down, data.xipos[self._foot_bodies, 0].tolist())
