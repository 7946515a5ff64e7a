"""A task as a Gymnasium vector env, for other trainers."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from dex_isaac_mcp import limits
from dex_isaac_mcp.config import task_names
from dex_isaac_mcp.errors import BadArgumentError, LimitError, join_names
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.tasks.building import batch_env
from dex_isaac_mcp.tasks.catalogue import ROBOT_TASKS, default_config, load_scene
from dex_isaac_mcp.tasks.config import TaskConfig
from dex_isaac_mcp.tasks.env import TaskEnv


def make_vector_env(
    task: str | TaskConfig,
    robot: str | os.PathLike[str] | None = None,
    num_envs: int | None = None,
    overrides: Sequence[str] = (),
    threads: int = 0,
) -> "TaskVectorEnv":
    """Make the envs that train_start would train in.

    Args:
        task: A built-in robot task's name, FILE.py:NAME, or a config such as `velocity_task()` gives.
        robot: A robot JSON, a model file or a robot's name. By default it is the file's `ROBOT`, or the task's own.
        num_envs: By default it is the task's own number.
        overrides: Each is `key=value`.
        threads: With 0, there is one for each core.
    """
    config = (default_config(task) if isinstance(task, str) else task).with_overrides(overrides)
    if not config.scene:
        hint = f"Use gymnasium.make_vec for it. The robot tasks are {join_names(ROBOT_TASKS)} and FILE.py:NAME."
        raise BadArgumentError(f"{config.task} is no robot task", hint)
    num_envs = config.num_envs if num_envs is None else num_envs
    if not 0 < num_envs <= limits.BATCH_ENVS:
        raise LimitError(f"num_envs cannot be {num_envs}", f"Give from 1 to {limits.BATCH_ENVS:,}.")
    robot = robot or task_names.own_robot(config.task)
    if not robot:
        raise BadArgumentError(f"{config.task} names no robot", "Give `robot`.")
    scene = load_scene(config, os.fspath(robot), Settings.from_env())
    assert scene
    return TaskVectorEnv(batch_env(config, scene, num_envs, threads=threads))


class TaskVectorEnv(VectorEnv[Array, Array, Array]):
    """An env that ends is reset in the same step, and its last observation and its figures are then in the info.

    The info's `privileged` has what a critic may observe.

    Attributes:
        task: The `TaskEnv` that the terms are given.
    """

    def __init__(self, task: TaskEnv) -> None:
        self.task = task
        self.num_envs = task.num_envs
        self.step_dt = task.step_dt
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP, "render_fps": 1 / task.step_dt}
        self.single_observation_space = task.single_observation_space
        self.single_action_space = task.single_action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._is_seeded = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.task.reset(None if seed is None and self._is_seeded else [self.np_random_seed or 0])
        self._is_seeded = True
        return self.task.observations, {"privileged": self.task.privileged}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        if np.shape(actions) != self.action_space.shape:
            message = f"the actions have the shape {np.shape(actions)}"
            raise BadArgumentError(message, f"Give {self.action_space.shape}, with a row for each env.")
        reached, rewards, terminated, truncated, outcome = self.task.step(actions)
        info: dict[str, Any] = {"privileged": self.task.privileged}
        for index in np.flatnonzero(terminated | truncated).tolist():
            rows = np.flatnonzero(outcome["ended_ids"] == index)
            figures = {name: values[row] for name, values in outcome["ended"].items() for row in rows}
            info = self._add_info(info, {"final_obs": reached[index], "final_info": figures}, index)
        return self.task.observations, rewards, terminated, truncated, info
