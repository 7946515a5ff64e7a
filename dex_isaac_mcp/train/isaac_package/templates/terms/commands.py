"""A command that a function draws."""

from dataclasses import MISSING
from typing import Any

import torch
from isaaclab.managers import CommandTerm, CommandTermCfg
from isaaclab.utils import configclass

from ..env import TaskEnv
from . import state


class SampledCommand(CommandTerm):
    """It is drawn at each reset, and again whenever its time has run out."""

    def __init__(self, cfg: Any, env: TaskEnv) -> None:
        super().__init__(cfg, env)
        self._command = torch.zeros(self.num_envs, cfg.size, device=self.device)

    @property
    def command(self) -> torch.Tensor:
        return self._command

    def _resample_command(self, env_ids: torch.Tensor | slice) -> None:
        env_ids = state.indices(self._env, env_ids)
        self._command[env_ids] = self.cfg.func(self._env, env_ids, **self.cfg.params)

    def _update_command(self) -> None:
        """It stays as it was drawn."""

    def _update_metrics(self) -> None:
        """The env logs the metrics."""


@configclass
class SampledCommandCfg(CommandTermCfg):
    """The config of `SampledCommand`. By default, a command lasts its whole episode."""

    class_type: type = SampledCommand
    resampling_time_range: tuple[float, float] = (1e9, 1e9)
    func: Any = MISSING
    """`func(env, env_ids, **params)` gives a row of `size` numbers for each of those envs."""
    params: dict[str, Any] = {}
    size: int = 3
