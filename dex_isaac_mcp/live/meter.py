"""Each iteration's metrics. A step only keeps references; all arithmetic waits for the end of the rollout."""

import math
from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.live.arrays import is_tensor, stacked, to_numpy
from dex_isaac_mcp.media.scene import Array

REWARD, RETURN, LENGTH = "mean_reward", "mean_return", "mean_length"

_HEADLINE_VALUES = 10
_MOST_METRICS = 1000


class Meter:
    """`idle_steps` is how many steps an env spends on its reset. `last_returns` is NaN before an episode has ended."""

    def __init__(self, num_envs: int, idle_steps: int) -> None:
        self.steps: list[tuple[Any, Any, Mapping[str, Any] | None]] = []
        self.last_returns = np.full(num_envs, np.nan)
        self.recent: dict[str, deque[tuple[int, float]]] = {}
        self._returns, self._lengths, self._idle_steps = np.zeros(num_envs), np.zeros(num_envs, int), idle_steps
        self._totals: dict[str, list[float]] = defaultdict(lambda: [0.0, 0])

    def fold(self) -> None:
        """Takes in the steps that wait."""
        if not self.steps:
            return
        (rewards, dones, logs), self.steps = zip(*self.steps, strict=True), []
        with np.errstate(all="ignore"):
            self._fold_episodes(*(stacked(list(rows)).reshape(len(rows), -1) for rows in (rewards, dones)))
            self._fold_logs([log for log in logs if log])

    def restart(self) -> None:
        """The episodes that were under way do not count."""
        self.fold()
        self._returns[:], self._lengths[:] = 0, 0

    def close(self, iteration: int, more: Mapping[str, float]) -> dict[str, float]:
        self.fold()
        means = {name: total / count for name, (total, count) in self._totals.items() if count} | dict(more)
        self._totals.clear()
        for name, value in means.items():
            if name in self.recent or len(self.recent) < _MOST_METRICS:
                self.recent.setdefault(name, deque(maxlen=limits.GUARDED_ITERATIONS)).append((iteration, value))
        return means

    def since(self, name: str, iteration: int) -> list[float]:
        """The values of the iterations after that one."""
        return [value for at, value in self.recent.get(name, ()) if at > iteration]

    def headline(self) -> dict[str, float]:
        names = [name for name in self.recent if name in (REWARD, RETURN, LENGTH) or name.endswith("Metrics/success_rate")]
        last = {name: [value for _, value in islice(reversed(self.recent[name]), _HEADLINE_VALUES)] for name in names}
        return {name: sum(values) / len(values) for name, values in last.items()}

    def _add(self, name: str, total: float, count: int) -> None:
        both = self._totals[name]
        both[0] += float(total)
        both[1] += count

    def _fold_episodes(self, rewards: Array, dones: Array) -> None:
        """Both are step by env. Only the envs in which an episode ended are looked at step by step."""
        sums, ended = rewards.sum(axis=0), np.flatnonzero(dones.any(axis=0))
        self._add(REWARD, sums.sum(dtype=float), rewards.size)
        returns, lengths = self._returns[ended], self._lengths[ended]
        self._returns += sums
        self._lengths += len(rewards)
        if not len(ended):
            return
        so_far = rewards[:, ended].cumsum(axis=0, dtype=float)
        env, step = np.nonzero(dones[:, ended].T)
        is_new_env = np.concatenate([[True], env[1:] != env[:-1], [True]])
        first, last, at_end = is_new_env[:-1], is_new_env[1:], so_far[step, env]
        began_with, began_at = np.concatenate([[0], at_end[:-1]]), np.concatenate([[0], step[:-1] + self._idle_steps])
        began_with[first], began_at[first] = -returns, -lengths - 1
        self._add(RETURN, (at_end - began_with).sum(), len(env))
        self._add(LENGTH, (step - began_at).sum(), len(env))
        self.last_returns[ended] = (at_end - began_with)[last]
        self._returns[ended] = so_far[-1] - at_end[last]
        self._lengths[ended] = len(rewards) - 1 - step[last] - self._idle_steps

    def _fold_logs(self, logs: list[Mapping[str, Any]]) -> None:
        """Tensors of one kind cross from the device together."""
        columns: dict[str, list[Any]] = defaultdict(list)
        for log in logs:
            for name, value in log.items():
                columns[name].append(value)
        kinds: dict[tuple[Any, ...], list[str]] = defaultdict(list)
        for name, values in columns.items():
            if is_tensor(first := values[0]):
                kinds[first.shape, first.device].append(name)
            elif str(name)[:1] != "_" and isinstance(first, Real | np.bool_ | np.ndarray | list):
                self._add_each(name, values, columns.get(f"_{name}"))
        for names in kinds.values():
            try:
                flat = stacked([value for name in names for value in columns[name]])
            except (RuntimeError, TypeError):
                for name in names:
                    self._add_each(name, columns[name], None)
                continue
            counts = np.array([len(columns[name]) for name in names])
            sums = np.add.reduceat(flat.reshape(len(flat), -1).sum(axis=1, dtype=float), counts.cumsum() - counts)
            for name, total, count in zip(names, sums.tolist(), counts.tolist(), strict=True):
                self._add(str(name), total, count * math.prod(flat.shape[1:]))

    def _add_each(self, name: str, values: list[Any], masks: list[Any] | None) -> None:
        """A vector env of Gymnasium says in `_NAME` which of its envs gave NAME."""
        with suppress(TypeError, ValueError, IndexError):
            if not masks and all(type(value) in (float, int, np.float64, np.float32) for value in values):
                self._add(str(name), sum(map(float, values)), len(values))
                return
            for index, value in enumerate(values):
                numbers = to_numpy(value)[masks[index]] if masks else to_numpy(value)
                self._add(str(name), numbers.sum(), numbers.size)
