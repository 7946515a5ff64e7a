"""The adapters through which the built-in trainer is steered."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from dex_isaac_mcp.live.envs.base import EnvAdapter
from dex_isaac_mcp.live.envs.gymnasium import GymnasiumAdapter
from dex_isaac_mcp.live.envs.task import TaskAdapter
from dex_isaac_mcp.live.learners.skrl import SkrlLearner
from dex_isaac_mcp.tasks.config import TaskConfig
from dex_isaac_mcp.tasks.env import TaskEnv
from dex_isaac_mcp.tasks.gym_vector import GymEnvs
from dex_isaac_mcp.train.ppo.agent import save_checkpoint
from dex_isaac_mcp.train.ppo.conditions import observation_settings, trained_config
from dex_isaac_mcp.train.ppo.recipe import Recipe
from dex_isaac_mcp.train.ppo.rollouts import RECENT_EPISODES


def adapter_of(envs: TaskEnv | GymEnvs) -> EnvAdapter:
    """Give the adapter for a robot task, or for a Gymnasium env."""
    return TaskAdapter(envs) if isinstance(envs, TaskEnv) else GymnasiumAdapter(envs, envs.envs)


class BuiltInLearner(SkrlLearner):
    """The built-in trainer's agent. Its checkpoints list the task's live changes after the launch's overrides.

    Args:
        default: The task with no overrides.
        config: The task that is being trained, which steering changes in place.
    """

    def __init__(self, agent: Any, recipe: Recipe, default: TaskConfig, config: TaskConfig, num_envs: int) -> None:
        super().__init__(agent)
        self.steps = recipe.step
        self._recipe = recipe
        self._default = default
        self._config = config
        self._at_launch = {key: setting.value for key, setting in config.settings().items()}
        self._observed_with = observation_settings(config)  # No live change alters what the policy observes.
        self.episodes_averaged = max(num_envs, RECENT_EPISODES)

    def write(self, path: Path) -> None:
        now = self._config.settings()
        live = [f"{key}={json.dumps(now[key].value)}" for key, old in self._at_launch.items() if now[key].value != old]
        recipe = replace(self._recipe, step=self.steps, overrides=self._recipe.overrides + live)
        if self._observed_with != observation_settings(trained_config(recipe, self._default)):
            recipe = replace(recipe, overrides=recipe.overrides + self._observed_with)
        save_checkpoint(self.agent, recipe, path)
