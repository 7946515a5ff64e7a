"""An env in the shape of Isaac Lab's that has no physics, so that the wrapper's cost can be seen."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

import dex_isaac_mcp
from dex_isaac_mcp.live.envs.managed import ManagerBasedAdapter

KEYS = 20


class BatchEnv:
    """Each step ends the episodes of one env in 200, and logs new views of a tensor, as Isaac Lab 3 does."""

    step_dt, max_episode_length = 0.02, 200

    def __init__(self, num_envs: int, device: str) -> None:
        self.num_envs, self.device, self.scene, self._steps = num_envs, device, SimpleNamespace(), 0
        envs, never = torch.arange(num_envs, device=device), torch.zeros(num_envs, dtype=torch.bool, device=device)
        self._rewards, self._never = torch.ones(num_envs, device=device), never
        self._ended = [envs % 200 == step for step in range(200)]
        self._names, self._logged = [f"Episode_Reward/{key}" for key in range(KEYS)], torch.ones(KEYS, device=device)

    def step(self, action: Any) -> Any:
        self._steps += 1
        log = dict(zip(self._names, self._logged.unbind(), strict=True))
        return None, self._rewards, self._never, self._ended[self._steps % 200], {"log": log}

    def reset(self) -> None:
        self._steps = 0

    def close(self) -> None:
        self._ended.clear()


def wrapped(env: BatchEnv, folder: Path, every: int) -> BatchEnv:
    """Through the adapter that Isaac Lab and mjlab share."""
    dex_isaac_mcp.wrap(ManagerBasedAdapter(env, {}), folder, service_every_steps=every)
    return env
