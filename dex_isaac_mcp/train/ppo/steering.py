"""The adapters through which the built-in trainer is steered. Its knobs have the same names as its overrides."""

import json
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from dex_isaac_mcp.core.schema import rule_of
from dex_isaac_mcp.live.envs.base import EnvAdapter, Probe
from dex_isaac_mcp.live.envs.gymnasium import GymnasiumAdapter, try_term
from dex_isaac_mcp.live.knobs import NEXT_STEP, Knob, attribute_knob, to_knob_value
from dex_isaac_mcp.live.learners.skrl import SkrlLearner
from dex_isaac_mcp.live.usage import usage_of
from dex_isaac_mcp.media.clip import Frame
from dex_isaac_mcp.tasks.added_rewards import AddedTerm
from dex_isaac_mcp.tasks.config import TaskConfig
from dex_isaac_mcp.tasks.robot_env import RobotEnv
from dex_isaac_mcp.tasks.vector_env import TaskVectorEnv
from dex_isaac_mcp.train.ppo.agent import Recipe, save_checkpoint
from dex_isaac_mcp.train.ppo.conditions import observation_settings, trained_config

RECENT_EPISODES = 32  # The trainer's logged means are over at least this many episodes.


def adapter_of(vector_env: TaskVectorEnv) -> EnvAdapter:
    """Give the adapter for a robot task, or for a Gymnasium env."""
    return (
        RobotTaskAdapter(vector_env)
        if isinstance(vector_env.envs[0], RobotEnv)
        else GymnasiumAdapter(vector_env, vector_env.envs)
    )


class RobotTaskAdapter(EnvAdapter):
    """Steers the envs of a robot task, by giving each of them a new config."""

    name = "builtin"

    def __init__(self, vector_env: TaskVectorEnv) -> None:
        self._envs = cast(list[Any], vector_env.envs)
        super().__init__(vector_env, vector_env.num_envs, self._envs[0].step_seconds)
        self.absent["terrains"] = "The built-in tasks have none."

    def knobs(self) -> Iterator[Knob]:
        config = self._envs[0].config
        usage = usage_of(self._envs[0])
        for name in config.reward:
            yield self._knob(f"reward.{name}.weight", NEXT_STEP, -1e9, 1e9)
        for group in ("action", "env"):
            section = getattr(config, group)
            for declared in fields(section):
                if to_knob_value(getattr(section, declared.name)) is not None:
                    rule = rule_of(declared)
                    takes_effect = usage.when(group, declared.name)
                    yield self._knob(f"{group}.{declared.name}", takes_effect, rule.low or 0, rule.high or 0)

    def probe(self, index: int) -> Probe:
        env = self._envs[index]
        rig = env.rig
        terms = [*env.config.reward, *env.added]
        labels = {
            "joint_names": rig.roles.names,
            "has_target": [name not in rig.roles.passive for name in rig.roles.names],
            "effort_limit": list(rig.gains.effort.values()),
            "action_names": env.joints,
            "action_limit": 1.0,
            "reward_names": terms,
        }
        signals: dict[str, Callable[[], Any]] = {
            "joint_pos": lambda: env.engine.joint_state()[0],
            "joint_vel": lambda: env.engine.joint_state()[1],
            "joint_target": env.targets,
            "torque": env.efforts,
            "reward_terms": partial(self._mean_reward_parts, terms),
        }
        if errors := env.errors():
            labels["command_names"] = list(errors)
            signals["command_error"] = lambda: list(env.errors().values())
        return Probe(labels, signals)

    def camera(self, index: int) -> Callable[[], Frame]:
        return self._envs[index].view  # type: ignore[no-any-return]

    def add_reward(self, term: AddedTerm) -> Knob:
        try_term(term, self._envs[0])
        for env in self._envs:
            env.added[term.name] = term
        return attribute_knob(term, "weight", f"reward.{term.name}.weight", NEXT_STEP)

    def _mean_reward_parts(self, terms: list[str]) -> Any:
        return np.mean([[env.parts.get(name, 0) for name in terms] for env in self._envs], axis=0)

    def _knob(self, key: str, takes_effect: str, low: float, high: float) -> Knob:
        return Knob(
            key,
            lambda: self._envs[0].config.describe_settings()[key][0],
            partial(self._set_value, key),
            takes_effect,
            low,
            high,
        )

    def _set_value(self, key: str, value: Any) -> None:
        config = self._envs[0].config.with_overrides([f"{key}={json.dumps(value)}"])
        for env in self._envs:
            env.config = config


class BuiltInLearner(SkrlLearner):
    """The built-in trainer's agent. Its checkpoints list the task's live changes after the launch's overrides."""

    def __init__(self, agent: Any, recipe: Recipe, config: TaskConfig, vector_env: TaskVectorEnv) -> None:
        super().__init__(agent)
        self.steps = recipe.step
        self._recipe = recipe
        self._launch_config = config
        self._vector_env = vector_env
        self.episodes_averaged = max(vector_env.num_envs, RECENT_EPISODES)

    def write(self, path: Path) -> None:
        at_launch = self._launch_config.describe_settings()
        now = getattr(self._vector_env.envs[0], "config", self._launch_config).describe_settings()
        live = [f"{key}={json.dumps(value)}" for key, (value, doc) in now.items() if (value, doc) != at_launch[key]]
        recipe = replace(self._recipe, step=self.steps, overrides=self._recipe.overrides + live)
        observed_with = observation_settings(self._launch_config)  # No live change alters what the policy observes.
        if observed_with != observation_settings(trained_config(recipe)):
            recipe = replace(recipe, overrides=recipe.overrides + observed_with)
        save_checkpoint(self.agent, recipe, path)
