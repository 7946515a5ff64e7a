"""The settings under which a checkpoint of the built-in trainer is run again, and how they differ from its training."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from dex_isaac_mcp.config.task_names import without_folder
from dex_isaac_mcp.tasks.config import TaskConfig
from dex_isaac_mcp.tasks.cube import HoldOptions, ReorientOptions
from dex_isaac_mcp.tasks.lift import LiftOptions
from dex_isaac_mcp.tasks.reach import ReachOptions
from dex_isaac_mcp.train.host.overrides import defines_evaluation, is_env_override
from dex_isaac_mcp.train.ppo.recipe import Recipe

# The settings that change how a policy acts or what it observes, each with the words that say how.
_ACTION_SETTINGS = {
    "action.ema_alpha": "filters the policy's actions",
    "env.control_hz": "sets how often the policy acts",
    "env.target_speed": "scales the policy's actions",
    "env.keep_gains": "chooses the gains of the drives that the policy acts through",
}
_CUBE_SIZE = {"env.cube_size": "is also the unit in which the policy observes the cube's offset and motion"}
_OBSERVATION_SETTINGS: dict[type, dict[str, str]] = {
    ReachOptions: {
        "env.error_scale": "scales the error that the policy observes",
        "env.goal_centre": "is also the origin from which the policy observes the goal",
        "env.tip": "is also the point from which the policy observes its error",
    },
    HoldOptions: {**_CUBE_SIZE, "env.episode_seconds": "also paces the roll, and the clock that the policy observes"},
    ReorientOptions: _CUBE_SIZE,
    LiftOptions: _CUBE_SIZE,
}


def observation_settings(config: TaskConfig) -> list[str]:
    """The overrides that keep a policy's observations as they are under `config`, even if the tolerance is changed."""
    if isinstance(config.env, ReachOptions):
        return [f"env.error_scale={config.env.error_scale or config.env.tolerance!r}"]
    return []


def trained_config(recipe: Recipe, default: TaskConfig) -> TaskConfig:
    """The config that a checkpoint was trained under, with the live changes that had been made when it was saved."""
    config = default.with_overrides(recipe.overrides)
    return config.with_overrides(observation_settings(config))


def starting_configs(
    default: TaskConfig, earlier: Recipe | None, overrides: Sequence[str]
) -> tuple[TaskConfig, TaskConfig, list[str]]:
    """Give a new run's defaults, its config, and the overrides that made those defaults from the task's own.

    A run from a checkpoint of the same task keeps that checkpoint's defaults, and observes as it did.
    """
    if not (earlier and without_folder(earlier.task) == without_folder(default.task)):
        return default, default.with_overrides(overrides), []
    default = default.with_overrides(earlier.defaults)
    known = default.settings()  # The task's file may have been edited since, and lack some keys.
    as_trained = default.with_overrides([override for override in earlier.overrides if _key_of(override) in known])
    return default, default.with_overrides([*observation_settings(as_trained), *overrides]), earlier.defaults


def origin_warnings(earlier: Recipe, task: str, robot: Mapping[str, object] | None) -> list[str]:
    """Warn of a checkpoint whose networks fit, but which is of another task or robot. `robot` is a robot JSON."""
    others = []
    if without_folder(earlier.task) != without_folder(task):
        others.append(f"the task {earlier.task}")
    if robot and earlier.robot and (model := json.loads(earlier.robot)["usd"]) != robot["usd"]:
        others.append(f"the robot {model}")
    if not others:
        return []
    return [f"The checkpoint was trained on {' and '.join(others)}. Its networks fit, but may be of no use here."]


@dataclass(frozen=True)
class ReplayConditions:
    """How a checkpoint is run again: on the task as it was launched, observing and acting as it was trained to.

    Attributes:
        default: Its task with no overrides.
        launched: How many of the recipe's overrides the run was launched with. The rest are live changes.
        without: Keys whose overrides are left out.
        asked: Further overrides, which take precedence.
    """

    recipe: Recipe
    default: TaskConfig
    launched: int
    without: Sequence[str]
    asked: Sequence[str]

    def config(self) -> TaskConfig:
        """The config to run the checkpoint under."""
        at_launch = self.recipe.overrides[: self.launched]
        live = self.recipe.overrides[self.launched :]
        kept_live = [override for override in live if not defines_evaluation(_key_of(override))]
        overrides = [override for override in (*at_launch, *kept_live) if _key_of(override) not in self.without]
        overrides += observation_settings(trained_config(self.recipe, self.default))
        return self.default.with_overrides([*overrides, *self.asked])

    def warnings(self) -> Iterator[str]:
        """Say how `config` differs from the training, and from the task's defaults. This is only for a robot task."""
        task = self.recipe.task
        default = _values_as_text(self.default)
        launched = _values_as_text(self.default.with_overrides(self.recipe.overrides[: self.launched]))
        trained = _values_as_text(trained_config(self.recipe, self.default))
        here = _values_as_text(self.config())
        chosen = {*self.without, *map(_key_of, self.asked)}
        differing = [key for key in here if here[key] != trained[key]]
        undone = [key for key in differing if is_env_override(key) and key not in chosen]

        def compare(keys: list[str]) -> str:
            return ", ".join(f"{key} is {here[key]} here and was {trained[key]} in training" for key in keys)

        if env_keys := [key for key in undone if not key.startswith("reward.")]:
            yield f"This uses the task as it was launched, without the run's live changes: {compare(env_keys)}."
        if reward_keys := [key for key in undone if key.startswith("reward.")]:
            yield (
                "The return uses the reward weights that the run was launched with, so it cannot be compared with the "
                f"training curve: {compare(reward_keys)}."
            )
        if undone:
            overrides = ", ".join(f"{key}={trained[key]}" for key in undone)
            yield f"To include the live changes, give these as extra_args: {overrides}."
        for key in (f"env.{name}" for name in self.default.env.DEFINES_SUCCESS):
            if key not in chosen and here.get(key) != default.get(key):
                judged = f"Success is judged with the run's own {key}={here[key]}."
                yield f"{judged} The default of {task} is {default[key]}."
        acting = _ACTION_SETTINGS | {
            f"action.{name}.scale": "scales the policy's actions" for name in self.default.actions
        }
        for key, effect in acting.items():
            if key in here and launched[key] != trained[key] == here[key]:
                yield f"{key} stays at {here[key]}, to which it was changed during training, because it {effect}."
        for key, effect in (acting | _OBSERVATION_SETTINGS.get(type(self.default.env), {})).items():
            if key in differing:
                yield f"{compare([key])}. This setting {effect}, so the policy does not run as it was trained to."


def _key_of(override: str) -> str:
    return override.partition("=")[0].strip()


def _values_as_text(config: TaskConfig) -> dict[str, str]:
    """Each value as an override spells it. Whole numbers become floats, so that 1 and 1.0 compare as equal."""
    described = json.loads(json.dumps(config.describe_settings()), parse_int=float)
    return {key: json.dumps(value, separators=(",", ":")) for key, (value, _) in described.items()}
