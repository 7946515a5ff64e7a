"""One env of a task, as a Gymnasium env of its own.

A policy is evaluated and filmed in one. Users' reward functions may be written for one too, and stored ones are run
again, so its attributes keep their names.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from dex_isaac_mcp.config.policy import PolicyConfig
from dex_isaac_mcp.engines.base import Engine
from dex_isaac_mcp.media.drawable import RenderScene
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.tasks.added_rewards import AddedTerm
from dex_isaac_mcp.tasks.env import TaskEnv
from dex_isaac_mcp.tasks.manipulation import joint_observations
from dex_isaac_mcp.tasks.pictures import TaskCamera
from dex_isaac_mcp.tasks.simulation.engine import EngineSimulation


class Assessment(NamedTuple):
    """How one env stands: its reward terms, unweighted, and the metrics that its episode would end with.

    `observation` has the policy's observation terms, except those of the joints that every arm and hand task shares.
    """

    observation: Sequence[Array]
    terms: dict[str, float]
    measures: dict[str, float]
    success: bool
    failed: bool


class RobotEnv(gymnasium.Env[Array, Array]):
    """The env `index` of `task`. Only the one env of an evaluation can be stepped through this.

    The `info` of an episode's last step has `success`, the task's other metrics, and each term's sum as `reward/TERM`.

    Args:
        stand_in: For an env on the batch, gives the engine that is put in its state when `engine` or `rig` is read.

    Attributes:
        joints: The joints that the actions move.
        added: The terms from live_add_reward.
    """

    def __init__(self, task: TaskEnv, index: int = 0, stand_in: Callable[[], EngineSimulation] | None = None) -> None:
        self.task = task
        self.config = task.config
        self.joints = list(task.actions.joint_names)
        self.step_seconds = task.step_dt
        self.episode_steps = task.max_episode_length
        self.action_space = task.single_action_space
        self.observation_space = task.single_observation_space
        self.added: dict[str, AddedTerm] = {}
        self._index = index
        self._stand_in = stand_in or (lambda: self._own_stand_in)

    @property
    def rig(self) -> Rig:
        """The robot on an engine, in this env's present state."""
        task = self.task
        if isinstance(task.sim, EngineSimulation):
            return task.sim.rig
        return self._stand_in().imitate(task.sim, self._index, self.targets(), task.robot)

    @property
    def engine(self) -> Engine:
        return self.rig.engine

    @property
    def steps(self) -> int:
        """The number of steps so far in this episode."""
        return int(self.task.episode_length_buf[self._index])

    @property
    def parts(self) -> dict[str, float]:
        """Each term's part of the last reward."""
        parts = self.task.reward_parts
        return {name: float(parts[name][self._index]) if name in parts else 0.0 for name in self.config.rewards}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.task.reset(None if seed is None else [seed])
        self._np_random = self.task.rng
        return self.task.observations[0], {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        _, rewards, terminated, truncated, info = self.task.step(np.asarray(action)[None])
        summary = self.summary() if info["ended"] else {}
        return self.task.observations[0], float(rewards[0]), bool(terminated[0]), bool(truncated[0]), summary

    def targets(self) -> Array:
        """The position targets of all the robot's joints, with each coupled joint following its leader."""
        return self.task.joint_pos_target[self._index, :].copy()

    def efforts(self) -> Array:
        """The torques or forces of the drives in the last physics step."""
        return self.task.robot.applied_torque[self._index, :]

    def errors(self) -> dict[str, float]:
        """How far the task is from its goal: a `distance` in m, an `angle` in rad, or nothing."""
        return {name: float(self.task.metric(name)[self._index]) for name in self.config.goal_errors}

    def assess(self) -> Assessment:
        """Judge the present state."""
        task, index = self.task, self._index
        own_terms = {name: term for name, term in self.config.rewards.items() if name not in self.added}
        terms = {name: float(task.call("reward", name, term)[index]) for name, term in own_terms.items()}
        measures = {name: float(task.metric(name)[index]) for name in self.config.metrics}
        shared = joint_observations()
        seen = [values[index] for name, values in task.observed_terms().items() if name not in shared]
        return Assessment(seen, terms, measures, measures.pop("success", 0) == 1, bool(task.terminated[index]))

    def summary(self) -> dict[str, Any]:
        """The `info` of an episode's last step."""
        figures = self.task.summary(np.array([self._index]))
        return {name: float(values[0]) for name, values in figures.items() if name not in ("return", "length")}

    def view(self) -> tuple[RenderScene, Array]:
        """Give the scene to draw, and the poses of its bodies."""
        return self._camera.view(self._index)

    def advice(self) -> list[str]:
        """Give warnings of anything that would make this task's results misleading for this robot."""
        return list(self.config.advice(self.task)) if self.config.advice else []

    def experts(self) -> list[Callable[[], Array]]:
        """Give controllers that do the task with no training, for a reward audit. Each returns the next action."""
        return list(self.config.experts(self.task)) if self.config.experts else []

    def as_policy(self) -> PolicyConfig:
        """The policy JSON, less its files, with which a network observes and acts as it does here."""
        return self.task.observer.as_policy()

    @cached_property
    def _camera(self) -> TaskCamera:
        return TaskCamera(self.task)

    @cached_property
    def _own_stand_in(self) -> EngineSimulation:
        return EngineSimulation(self.task.scene)
