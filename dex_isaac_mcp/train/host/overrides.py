"""Tells what a `key=value` override of a training run changes, and writes its value."""

import json
import re
from collections.abc import Sequence

# These define the policy's inputs and outputs, so it cannot be run without them as it was trained.
_POLICY_INTERFACE = re.compile(
    r"env\.(actions|action_scale|action_space|observations|observation_space"
    r"|control_hz|target_speed|error_scale|terrain|keep_gains|decimation|frame_skip)(\.|$)"
)


def override_text(value: object) -> str:
    """Write a value as it would follow the `=` of an override: text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def knob_text(name: str, value: object) -> str:
    """Write a live change as NAME=JSON, for a message."""
    return f"{name}={json.dumps(value, separators=(',', ':'))}"


def not_repeated(earlier: Sequence[str], given: Sequence[str]) -> list[str]:
    """Pick the earlier overrides whose keys are not among the given ones."""
    keys = {word.partition("=")[0] for word in given}
    return [word for word in earlier if "=" in word and word.partition("=")[0] not in keys]


def defines_evaluation(key: str) -> bool:
    """Whether an override changes the test (the env, its reward or its difficulty) and not the policy itself."""
    return is_env_override(key) and not _POLICY_INTERFACE.match(key.lstrip("+~"))


def is_env_override(key: str) -> bool:
    """Whether an override changes the env or its reward. Hydra's prefixes + and ~ are ignored."""
    return key.lstrip("+~").startswith(("env.", "reward.", "command.", "event.", "termination.", "observation."))
