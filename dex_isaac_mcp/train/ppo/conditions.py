"""The settings under which a checkpoint of the built-in trainer is run again, and how they differ from its training."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dex_isaac_mcp.tasks.catalogue import default_config
from dex_isaac_mcp.tasks.config import TaskConfig
from dex_isaac_mcp.tasks.reach import ReachOptions
from dex_isaac_mcp.train.host.overrides import defines_evaluation, is_env_override
from dex_isaac_mcp.train.ppo.agent import Recipe

_SUCCESS_RULE = "env.tolerance"
_OF_EVERY_POLICY = {
    "action.ema_alpha": "filters the policy's actions",
    "env.control_hz": "sets how often the policy acts",
    "env.target_speed": "scales the policy's actions",
}
_CUBE_SIZE = {"env.cube_size": "is also the unit in which the policy sees the cube's offset and motion"}
_OF_THE_POLICY = {
    "Reach": {
        "env.error_scale": "scales what the policy sees of its error",
        "env.goal_centre": "is also the origin from which the policy sees the goal",
        "env.tip": "is also the point from which the policy sees its error",
    },
    "CubeHold": {**_CUBE_SIZE, "env.episode_seconds": "also paces the roll, and the clock that the policy sees"},
    "CubeReorient": _CUBE_SIZE,
}


def observation_settings(config: TaskConfig) -> list[str]:
    """The overrides that keep a policy's observations as they are under `config`, whatever its test becomes."""
    if isinstance(config.env, ReachOptions):
        return [f"env.error_scale={config.env.error_scale or config.env.tolerance!r}"]
    return []


def trained_config(recipe: Recipe) -> TaskConfig:
    """With the live changes that had been made when the checkpoint was saved."""
    config = default_config(recipe.task).overridden(recipe.overrides)
    return config.overridden(observation_settings(config))


@dataclass(frozen=True)
class Conditions:
    """The task is as it was launched. How the policy sees and acts is as it was trained.

    Attributes:
        launched: How many of the recipe's overrides the run was launched with. The rest are live changes.
        without: Keys whose overrides are left out.
        asked: Further overrides, which win.
    """

    recipe: Recipe
    launched: int
    without: Sequence[str]
    asked: Sequence[str]

    def config(self) -> TaskConfig:
        at_launch, live = self.recipe.overrides[: self.launched], self.recipe.overrides[self.launched :]
        words = [*at_launch, *(word for word in live if not defines_evaluation(_key(word)))]
        words = [word for word in words if _key(word) not in self.without]
        words += observation_settings(trained_config(self.recipe))
        return default_config(self.recipe.task).overridden([*words, *self.asked])

    def warnings(self) -> Iterator[str]:
        """For a task made from a robot."""
        task, chosen = self.recipe.task, {*self.without, *map(_key, self.asked)}
        at_launch = default_config(task).overridden(self.recipe.overrides[: self.launched])
        configs = default_config(task), at_launch, trained_config(self.recipe), self.config()
        default, launched, trained, here = map(_values, configs)
        differing = [key for key in here if here[key] != trained[key]]
        put_back = [key for key in differing if is_env_override(key) and key not in chosen]

        def pairs(keys: list[str]) -> str:
            return ", ".join(f"{key} is {here[key]} here and was {trained[key]} in training" for key in keys)

        if of_env := [key for key in put_back if key.startswith("env.")]:
            yield f"The task is as it was launched, without the checkpoint's live changes: {pairs(of_env)}."
        if of_reward := [key for key in put_back if key.startswith("reward.")]:
            yield f"The return is in the weights of the launch, unlike the training curve: {pairs(of_reward)}."
        if put_back:
            words = ", ".join(f"{key}={trained[key]}" for key in put_back)
            yield f"For the task as it was steered, put in extra_args: {words}."
        if _SUCCESS_RULE not in chosen and here.get(_SUCCESS_RULE) != default.get(_SUCCESS_RULE):
            yield (
                f"Success is judged with the run's own {_SUCCESS_RULE}={here[_SUCCESS_RULE]}. "
                f"The default of {task} is {default[_SUCCESS_RULE]}."
            )
        for key, role in _OF_EVERY_POLICY.items():
            if launched[key] != trained[key] == here[key]:
                yield f"{key} stays at {here[key]}, as it was steered, because it {role}."
        for key, role in (_OF_EVERY_POLICY | _OF_THE_POLICY[task]).items():
            if key in differing:
                yield f"{pairs([key])}. It {role}, so this changes the policy's side of the test too."


def _key(word: str) -> str:
    return word.partition("=")[0].strip()


def _values(config: TaskConfig) -> dict[str, str]:
    """As an override spells them. A whole number is the same with or without its point."""
    described = json.loads(json.dumps(config.described()), parse_int=float)
    return {key: json.dumps(value, separators=(",", ":")) for key, (value, _) in described.items()}
