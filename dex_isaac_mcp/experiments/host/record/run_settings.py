"""The settings of a goal or an experiment: which keys are allowed, and how they become a training request."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import BadArgumentError, did_you_mean, short_repr
from dex_isaac_mcp.experiments.tools.results import SettingValue
from dex_isaac_mcp.train.host.overrides import defines_evaluation, is_env_override, override_text

RunSettings = Mapping[str, SettingValue]

CODE = "code"
SMOKE_ITERATIONS = "smoke_iterations"
FILE_KEYS = ("robot", "curriculum")
PLACEMENT_KEYS = ("runner", "device", "sbatch_args")

_START_ARGUMENTS = ("max_iterations", "num_envs", "profile", "engine", *FILE_KEYS, *PLACEMENT_KEYS)
_NOT_OVERRIDES = (*_START_ARGUMENTS, CODE, SMOKE_ITERATIONS)
# The keys that the loop sets itself, each with what to do instead.
_RESERVED_KEYS = {
    **dict.fromkeys(
        ("seed", "agent.seed", "env.seed"),
        "Choose how many seeds with exp_goal's `seeds`, or which with exp_run's `seeds`.",
    ),
    **dict.fromkeys(
        ("checkpoint", "fine_tune"), "To start from an earlier policy, give exp_propose a `parent` and `start`."
    ),
    "task": "Choose the task with exp_goal's `task`.",
    "run_name": "Leave it out: each run is named after its experiment.",
    "extra_args": 'Give each override as a key of its own, as in {"agent.learning_rate": 0.001}.',
}
_SMOKE_DIVISOR = 10
_DEFAULT_SMOKE_ITERATIONS = 10


def check_keys(settings: RunSettings) -> None:
    """Refuse a key that is reserved, malformed, or a misspelling of one of train_start's arguments."""
    for key, value in settings.items():
        if hint := _RESERVED_KEYS.get(key.lstrip("-").replace("run-name", "run_name")):
            raise BadArgumentError(f"{key} is not a setting of an experiment", hint)
        if not re.fullmatch(r"[^\s=]+", key):
            hint = "Write a key such as agent.learning_rate or --flag, with no space and no equals sign."
            raise BadArgumentError(f"{short_repr(key)} cannot be the key of a setting", hint)
        is_recognised = "." in key or key[0] in "-+~" or key in _NOT_OVERRIDES
        suggestion = "" if is_recognised else did_you_mean(key, (*_START_ARGUMENTS, SMOKE_ITERATIONS))
        if suggestion:
            hint = f"{suggestion}If it is a flag of your own script, begin it with two hyphens."
            raise BadArgumentError(f"unknown setting {short_repr(key)}", hint)
        if key == SMOKE_ITERATIONS and not (type(value) is int and value > 0):
            raise BadArgumentError(f"{key} cannot be {short_repr(value)}", "Give a whole number of at least 1.")


def start_arguments(settings: RunSettings) -> dict[str, Any]:
    """The settings as arguments of train_start."""
    arguments = {key: dump(value) for key, value in settings.items() if key in _START_ARGUMENTS}
    if isinstance(arguments.get("sbatch_args"), str):
        arguments["sbatch_args"] = arguments["sbatch_args"].split()
    return {**arguments, "extra_args": extra_args(settings)}


def extra_args(settings: RunSettings) -> list[str]:
    """The overrides and flags among the settings, as command-line arguments.

    An override is `key=value`. A `--flag` is followed by its value, stands alone if true, and is left out if false.
    """
    arguments = []
    for key, value in settings.items():
        if not key.startswith("-"):
            if key not in _NOT_OVERRIDES:
                arguments.append(f"{key}={override_text(value)}")
        elif value is True:
            arguments.append(key)
        elif isinstance(value, tuple):
            arguments += [key, *map(override_text, value)]
        elif value is not False:
            arguments += [key, override_text(value)]
    return arguments


def describe_settings(settings: RunSettings) -> str:
    """The settings as one line of text."""
    return ", ".join(f"{key} = {override_text(value)}" for key, value in settings.items())


def smoke_iterations(goal_settings: RunSettings, own_settings: RunSettings) -> int:
    """The length of an experiment's smoke run, which is never longer than its full run.

    By default it follows the goal's `max_iterations` and not the experiment's own, so that smoke runs can be compared.
    """
    goal_length = goal_settings.get("max_iterations")
    default = _DEFAULT_SMOKE_ITERATIONS
    if isinstance(goal_length, int | float):
        default = max(1, int(goal_length) // _SMOKE_DIVISOR)
    lengths = (own_settings.get(SMOKE_ITERATIONS) or default, own_settings.get("max_iterations"))
    return min(int(length) for length in lengths if isinstance(length, int | float))


def training_settings(settings: RunSettings) -> dict[str, SettingValue]:
    """The settings that decide what is trained: not where it runs, nor the length of the smoke run."""
    return {key: value for key, value in settings.items() if key not in (*PLACEMENT_KEYS, SMOKE_ITERATIONS)}


def evaluation_settings(settings: RunSettings) -> dict[str, SettingValue]:
    """The settings of the env and its reward, for which an evaluation always takes the goal's values."""
    return {key: value for key, value in settings.items() if defines_evaluation(key)}


def acting_settings(settings: RunSettings) -> dict[str, SettingValue]:
    """The settings that reach the evaluation, so that the same weights may score differently if one differs."""
    return {
        key: value
        for key, value in settings.items()
        if key in ("robot", "engine", "profile") or (is_env_override(key) and not defines_evaluation(key))
    }


def declared_files(changes: RunSettings) -> list[str]:
    """The files or patterns that a proposal's `code` change names."""
    named = changes.get(CODE, ())
    if isinstance(named, tuple):
        return [str(name) for name in named]
    return re.split(r"[,\s]+", str(named).strip())


def is_declared_file(file: str, patterns: Iterable[str]) -> bool:
    """Whether a pattern names the file: by its path, its name, a folder that it is in, or a wildcard."""
    for written in patterns:
        pattern = written.removeprefix("./").rstrip("/")
        if file == pattern or any(fnmatchcase(file, form) for form in (pattern, f"*/{pattern}", f"{pattern}/*")):
            return True
    return False
