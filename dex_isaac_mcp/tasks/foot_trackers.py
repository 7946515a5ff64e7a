"""Feeds a `Gait` from the feet of one env."""

from typing import Any

import numpy as np

from dex_isaac_mcp.tasks.gait import Gait
from dex_isaac_mcp.tasks.robot_env import RobotEnv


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
