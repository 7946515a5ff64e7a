"""What a `key=value` override of a training run changes, and how its value is written."""

import json
import re

# A policy cannot be run without these as it was trained with them.
_INTERFACE = re.compile(
    r"env\.(actions|action_scale|action_space|observations|observation_space"
    r"|control_hz|target_speed|error_scale|decimation|frame_skip)(\.|$)"
)


def override_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def defines_evaluation(key: str) -> bool:
    """Whether it is of the env, its reward or its difficulty, and not of how the policy is made or acts."""
    return is_env_override(key) and not _INTERFACE.match(key.lstrip("+~"))


def is_env_override(key: str) -> bool:
    return key.lstrip("+~").startswith(("env.", "reward."))
