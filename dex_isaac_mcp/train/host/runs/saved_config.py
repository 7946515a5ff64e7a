"""Reads the sizes that a trainer saved in its run's params/ folder. An override or the task may have set them."""

import re
from pathlib import Path
from typing import NamedTuple

from dex_isaac_mcp.runners.base import read_record
from dex_isaac_mcp.train.host.runs import output


class SavedConfig(NamedTuple):
    """The sizes of a run. Each is None where it was not saved.

    Attributes:
        num_envs: In one process.
        rollouts: The steps of one env in one iteration.
    """

    num_envs: int | None
    seed: int | None
    max_iterations: int | None
    rollouts: int | None


def read_saved_config(log_dir: Path) -> SavedConfig:
    """Read the JSON of the built-in trainer, or the YAML of Isaac Lab and mjlab, whose tags are never run."""
    params = log_dir / "params"
    if config := read_record(params, "config.json"):
        return SavedConfig(
            num_envs=config.get("num_envs"),
            seed=config.get("seed"),
            max_iterations=config.get("max_iterations"),
            rollouts=config.get("agent.rollouts"),
        )
    agent = output.head(params / "agent.yaml")
    env = output.head(params / "env.yaml")
    rollouts = _yaml_number(agent, "num_steps_per_env") or _yaml_number(agent, "  rollouts")
    timesteps = _yaml_number(agent, "  timesteps")
    return SavedConfig(
        num_envs=_yaml_number(env, "  num_envs"),
        seed=_yaml_number(agent, "seed"),
        max_iterations=timesteps // rollouts if timesteps and rollouts else _yaml_number(agent, "max_iterations"),
        rollouts=rollouts,
    )


def _yaml_number(text: str, indented_key: str) -> int | None:
    match = re.search(rf"(?m)^{indented_key}: ([0-9]{{1,18}})\s*$", text)
    return int(match[1]) if match else None
