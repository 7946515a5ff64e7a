"""An experiment's settings: what is a change, what `train_start` gets, and what the evaluation leaves out."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import BadArgumentError, did_you_mean, short_repr
from dex_isaac_mcp.experiments.tools.results import Value
from dex_isaac_mcp.train.host.overrides import defines_evaluation, override_text

Values = Mapping[str, Value]

CODE, SMOKE = "code", "smoke_iterations"
FILES = ("robot", "curriculum")
PLACE = ("runner", "device", "sbatch_args")

_LAUNCH = ("max_iterations", "num_envs", "profile", "engine", *FILES, *PLACE)
_OURS = {
    "seed": "Give exp_run `seeds`.",
    "agent.seed": "Give exp_run `seeds`.",
    "env.seed": "Give exp_run `seeds`.",
    "task": "The goal fixes the task.",
    "run_name": "Runs are named after their proposal.",
    "checkpoint": "Give exp_propose a `parent` and `start`.",
    "fine_tune": "Give exp_propose a `parent` and `start`.",
    "extra_args": "Give each override as a key of its own, as agent.learning_rate.",
}
_SMOKE_SHARE, _SMOKE_UNKNOWN = 10, 10


def check_keys(values: Values) -> None:
    for key, value in values.items():
        if hint := _OURS.get(key.lstrip("-").replace("run-name", "run_name")):
            raise BadArgumentError(f"{key} is not a setting of an experiment", hint)
        if not re.fullmatch(r"[^\s=]+", key):
            raise BadArgumentError(f"{short_repr(key)} is no key", "Write it as agent.learning_rate, or as --flag.")
        is_bare = not ("." in key or key[0] in "-+~" or key in (*_LAUNCH, CODE, SMOKE))
        if is_bare and (guess := did_you_mean(key, (*_LAUNCH, SMOKE))):
            raise BadArgumentError(
                f"unknown setting {short_repr(key)}", f"{guess}A flag of your script begins with --."
            )
        if key == SMOKE and not (type(value) is int and value > 0):
            raise BadArgumentError(f"{SMOKE} is {short_repr(value)}", "Give a whole number, from 1.")


def start_arguments(values: Values) -> dict[str, Any]:
    launch = {key: dump(value) for key, value in values.items() if key in _LAUNCH}
    if isinstance(words := launch.get("sbatch_args"), str):
        launch["sbatch_args"] = words.split()
    return {**launch, "extra_args": words_of(values)}


def words_of(values: Values) -> list[str]:
    """`key=value` for an override. A `--flag` is followed by its value, stands alone if true, and goes if false."""
    words = []
    for key, value in values.items():
        if key.startswith("-"):
            parts = () if isinstance(value, bool) else value if isinstance(value, tuple) else (value,)
            words += [key, *map(override_text, parts)] * (value is not False)
        elif key not in (*_LAUNCH, CODE, SMOKE):
            words.append(f"{key}={override_text(value)}")
    return words


def in_words(changes: Values) -> str:
    return ", ".join(f"{key} = {override_text(value)}" for key, value in changes.items())


def smoke_iterations(goal: Values, own: Values) -> int:
    """By the goal's length of run and not the experiment's own, so that smoke runs can be compared."""
    full, longest = goal.get("max_iterations"), own.get("max_iterations")
    usual = own.get(SMOKE) or (max(1, int(full) // _SMOKE_SHARE) if isinstance(full, int | float) else _SMOKE_UNKNOWN)
    return min(int(each) for each in (usual, longest) if isinstance(each, int | float))


def unplaced(values: Values) -> dict[str, Value]:
    """Those that decide what is trained."""
    return {key: value for key, value in values.items() if key not in (*PLACE, SMOKE)}


def test_of(values: Values) -> dict[str, Value]:
    return {key: value for key, value in values.items() if defines_evaluation(key)}


def declared_files(changes: Values) -> list[str]:
    named = changes.get(CODE, ())
    return [*map(str, named)] if isinstance(named, tuple) else re.split(r"[,\s]+", str(named).strip())


def is_named(file: str, patterns: Iterable[str]) -> bool:
    """By its path, its name, a folder that it is in, or a pattern."""
    return any(
        fnmatchcase(file, form) or file == bare
        for bare in (pattern.removeprefix("./").rstrip("/") for pattern in patterns)
        for form in (bare, f"*/{bare}", f"{bare}/*")
    )
