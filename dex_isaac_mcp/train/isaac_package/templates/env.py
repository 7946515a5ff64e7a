"""Isaac Lab's manager-based env, with clipped actions, events before each step, and figures of each episode."""

from typing import Any

import torch
from isaaclab.envs import ManagerBasedRLEnv
from isaaclab.managers import ManagerTermBaseCfg
from isaaclab.utils import configclass


@configclass
class MetricTermCfg(ManagerTermBaseCfg):
    """A figure of each episode, which is logged as Metrics/NAME. `func` gives NaN for one that does not count."""

    reduce: str = "last"
    """Whether the figure is that of the episode's "last" step, or the "mean" over its steps."""


class TaskEnv(ManagerBasedRLEnv):
    """It logs Episode_Reward/TERM as the sum over an episode, where Isaac Lab divides that by the episode's seconds.

    Attributes:
        memory: A place for terms to keep their own tensors. A reset does not touch it.
        is_loaded: Whether all the managers have been made.
    """

    def __init__(self, cfg: Any, render_mode: str | None = None, **kwargs: Any) -> None:
        self.memory: dict[str, Any] = {}
        self.is_loaded = False
        super().__init__(cfg, render_mode=render_mode, **kwargs)
        self.is_loaded = True
        self._process_action = self.action_manager.process_action
        if "step" in self.event_manager.available_modes:
            self.action_manager.process_action = self._process_action_then_fire
        self._metrics = {name: term for name, term in vars(cfg.metrics).items() if term is not None}
        self._steps = torch.zeros(self.num_envs, device=self.device)
        self._sums = {name: self._steps.clone() for name, term in self._metrics.items() if term.reduce == "mean"}
        self._is_cut_short = torch.zeros(self.num_envs, dtype=torch.bool, device=self.device)
        self._has_stepped = False

    def step(self, action: torch.Tensor) -> Any:
        self._has_stepped = True
        self._steps += 1
        self.extras["log"] = {}
        result = super().step(action.clamp(-self.cfg.task.action_clip, self.cfg.task.action_clip))
        for name, total in self._sums.items():
            total += torch.where(self._steps > 0, self.metric(name), 0)  # Not for an env that has just been reset.
        return result

    def metric(self, name: str) -> torch.Tensor:
        """A metric's value in this step."""
        term = self._metrics[name]
        return term.func(self, **term.params).float()

    def episode_mean(self, name: str) -> torch.Tensor:
        """The mean over the episode of a metric that is reduced to its mean. Call it when the episode ends."""
        return (self._sums[name] + self.metric(name)) / self._steps.clamp(min=1)

    def _process_action_then_fire(self, action: torch.Tensor) -> None:
        """Events of the mode "step" fire between the action and the physics, where Isaac Lab has no hook."""
        self._process_action(action)
        self.event_manager.apply(mode="step")

    def _reset_idx(self, env_ids: torch.Tensor | slice) -> None:
        ended = torch.arange(self.num_envs, device=self.device)[env_ids]
        figures = self._figures(ended[(self._steps[ended] > 0) & ~self._is_cut_short[ended]])
        super()._reset_idx(env_ids)
        log = {tag: value for tag, value in self.extras["log"].items() if not tag.startswith("Episode_Reward/")}
        self.extras["log"] = log | figures
        for values in (self._steps, self._is_cut_short, *self._sums.values()):
            values[ended] = 0
        if self.cfg.task.staggers_episodes and not self._has_stepped:
            self.episode_length_buf[:] = torch.randint_like(self.episode_length_buf, self.max_episode_length)
            self._is_cut_short[:] = self.episode_length_buf > 0

    def _figures(self, env_ids: torch.Tensor) -> dict[str, torch.Tensor]:
        """The means over these envs' episodes, by the tag under which they are logged."""
        if not len(env_ids):
            return {}
        values = {f"Episode_Reward/{name}": sums for name, sums in self.reward_manager._episode_sums.items()}
        for name in self._metrics:
            tag = "Metrics/success_rate" if name == "success" else f"Metrics/{name}"
            values[tag] = self.episode_mean(name) if name in self._sums else self.metric(name)
        means = torch.stack(list(values.values()))[:, env_ids].nanmean(dim=1)
        is_known = (~means.isnan()).tolist()
        return {tag: mean for tag, mean, known in zip(values, means, is_known, strict=True) if known}
