"""The adapters through which the built-in trainer is steered. Its knobs have the names of its overrides."""

import json
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from dex_isaac_mcp.core.schema import rule_of
from dex_isaac_mcp.live.envs.base import EnvAdapter, Probe
from dex_isaac_mcp.live.envs.gymnasium import Gymnasium, try_term
from dex_isaac_mcp.live.knobs import NEXT_STEP, Knob, attribute_knob, plain
from dex_isaac_mcp.live.learners.skrl import Skrl
from dex_isaac_mcp.live.usage import usage_of
from dex_isaac_mcp.media.clip import Frame
from dex_isaac_mcp.tasks.added_rewards import AddedTerm
from dex_isaac_mcp.tasks.config import TaskConfig
from dex_isaac_mcp.tasks.robot_env import RobotEnv
from dex_isaac_mcp.tasks.vector_env import TaskVectorEnv
from dex_isaac_mcp.train.ppo.agent import Recipe, save_checkpoint
from dex_isaac_mcp.train.ppo.conditions import observation_settings, trained_config

RECENT_EPISODES = 32  # The fewest that the trainer's means are over.


def adapter_of(herd: TaskVectorEnv) -> EnvAdapter:
    return Robots(herd) if isinstance(herd.envs[0], RobotEnv) else Gymnasium(herd, herd.envs)


class Robots(EnvAdapter):
    name = "builtin"

    def __init__(self, herd: TaskVectorEnv) -> None:
        self._envs = cast(list[Any], herd.envs)
        super().__init__(herd, herd.num_envs, self._envs[0].step_seconds)
        self.absent["terrains"] = "The built-in tasks have none."

    def knobs(self) -> Iterator[Knob]:
        config, usage = self._envs[0].config, usage_of(self._envs[0])
        for name in config.reward:
            yield self._knob(f"reward.{name}.weight", NEXT_STEP, -1e9, 1e9)
        for group in ("action", "env"):
            for each in fields(part := getattr(config, group)):
                if plain(getattr(part, each.name)) is not None:
                    rule = rule_of(each)
                    yield self._knob(
                        f"{group}.{each.name}", usage.when(group, each.name), rule.low or 0, rule.high or 0
                    )

    def probe(self, index: int) -> Probe:
        env = self._envs[index]
        rig, terms, measures = env.rig, [*env.config.reward, *env.added], env.errors()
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
            "reward_terms": lambda: np.mean([[each.parts.get(name, 0) for name in terms] for each in self._envs], 0),
        }
        if measures:
            labels["command_names"], signals["command_error"] = list(measures), lambda: list(env.errors().values())
        return Probe(labels, signals)

    def camera(self, index: int) -> Callable[[], Frame]:
        return self._envs[index].view  # type: ignore[no-any-return]

    def add_reward(self, term: AddedTerm) -> Knob:
        try_term(term, self._envs[0])
        for env in self._envs:
            env.added[term.name] = term
        return attribute_knob(term, "weight", f"reward.{term.name}.weight", NEXT_STEP)

    def _knob(self, key: str, takes_effect: str, low: float, high: float) -> Knob:
        return Knob(
            key, lambda: self._envs[0].config.described()[key][0], partial(self._put, key), takes_effect, low, high
        )

    def _put(self, key: str, value: Any) -> None:
        config = self._envs[0].config.overridden([f"{key}={json.dumps(value)}"])
        for env in self._envs:
            env.config = config


class Agent(Skrl):
    """Its checkpoints have the live changes to the task among their overrides, after those of the launch."""

    def __init__(self, agent: Any, recipe: Recipe, config: TaskConfig, herd: TaskVectorEnv) -> None:
        super().__init__(agent)
        self.steps, self._recipe, self._launched, self._herd = recipe.step, recipe, config, herd
        self.episodes_averaged = max(herd.num_envs, RECENT_EPISODES)

    def write(self, path: Path) -> None:
        then, now = self._launched.described(), getattr(self._herd.envs[0], "config", self._launched).described()
        live = [f"{key}={json.dumps(value[0])}" for key, value in now.items() if value != then[key]]
        recipe = replace(self._recipe, step=self.steps, overrides=self._recipe.overrides + live)
        if (seen := observation_settings(self._launched)) != observation_settings(trained_config(recipe)):
            recipe = replace(recipe, overrides=recipe.overrides + seen)
        save_checkpoint(self.agent, recipe, path)
