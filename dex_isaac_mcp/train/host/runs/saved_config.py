"""The sizes that a trainer wrote down in its run's params/ folder, which an override or the task may have set."""

import re
from pathlib import Path
from typing import NamedTuple

from dex_isaac_mcp.runners.base import read_record
from dex_isaac_mcp.train.host.runs import output


class SavedConfig(NamedTuple):
    """Each is None where it was not saved. `rollouts` are the steps of an env in one iteration."""

    num_envs: int | None
    seed: int | None
    max_iterations: int | None
    rollouts: int | None


def saved_config(log_dir: Path) -> SavedConfig:
    """Read the JSON of the built-in trainer, or the YAML of Isaac Lab and mjlab, whose tags are never run."""
    params = log_dir / "params"
    if ours := read_record(params, "config.json"):
        return SavedConfig(*map(ours.get, ("num_envs", "seed", "max_iterations", "agent.rollouts")))
    agent, env = output.head(params / "agent.yaml"), output.head(params / "env.yaml")
    rollouts = _number(agent, "num_steps_per_env") or _number(agent, "  rollouts")
    timesteps = _number(agent, "  timesteps")
    iterations = timesteps // rollouts if timesteps and rollouts else _number(agent, "max_iterations")
    return SavedConfig(_number(env, "  num_envs"), _number(agent, "seed"), iterations, rollouts)


def _number(text: str, indented_key: str) -> int | None:
    match = re.search(rf"(?m)^{indented_key}: ([0-9]{{1,18}})\s*$", text)
    return int(match[1]) if match else None
