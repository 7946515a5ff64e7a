"""What a job on Isaac Lab is told about the task that was exported for it. The package itself knows none of this."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

from dex_isaac_mcp.config.task_names import EXPORTED

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
RECIPE_KEY = "dex_isaac_mcp"
"""The key under which a checkpoint says how its task is made again."""


@dataclass(frozen=True)
class KnobPlaces:
    """One of the task's settings.

    Attributes:
        read_at: When the task reads it.
        places: Each is the attributes and keys that lead to it from the env, and the factor on it there.
    """

    value: Any
    read_at: str
    low: float
    high: float
    places: Sequence[tuple[Sequence[str], float]]


@dataclass(frozen=True)
class Manifest:
    """The fields are stored keys.

    Attributes:
        module: The package's name.
        recipe: What a checkpoint of the built-in trainer would hold, before any live change.
        observed_with: Overrides that keep the policy's observations as they are, whatever is changed live.
        critic_inputs: How many numbers the critic observes, if that is more than the policy does.
        goal_errors: The metrics that say how far the robot is from its goal.
        feet_forward: How far forward each of `feet` stands, in m.
    """

    module: str
    recipe: dict[str, Any]
    observed_with: list[str]
    critic_inputs: int | None
    knobs: dict[str, KnobPlaces]
    goal_errors: list[str]
    feet: list[str] = field(default_factory=list)
    feet_forward: list[float] = field(default_factory=list)
    version: int = FORMAT_VERSION

    @classmethod
    def of_this_job(cls) -> "Manifest | None":
        """Give None in a job whose task was not exported for it."""
        path = Path(os.environ.get("ISAAC_MCP_RUN_DIR", os.devnull), EXPORTED, MANIFEST)
        if not path.is_file():
            return None
        stored = json.loads(path.read_bytes())
        return cls(**{**stored, "knobs": {key: KnobPlaces(**knob) for key, knob in stored["knobs"].items()}})

    def numpy_view(self, env: Any) -> Any:
        """The env's present state, under the names that a `TaskEnv` has."""
        return import_module(f"{self.module}.terms.numpy_env").NumpyEnv(env)
