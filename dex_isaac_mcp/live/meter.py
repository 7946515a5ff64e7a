"""Works out each iteration's metrics from the steps' rewards, episode ends and logs.

Nothing is read from the GPU before the end of a rollout.
"""

from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain, islice
from numbers import Real
from typing import Any

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.metric_names import find_metric
from dex_isaac_mcp.live.arrays import is_tensor, scalars_to_numpy, to_numpy
from dex_isaac_mcp.live.step_accumulator import StepAccumulator
from dex_isaac_mcp.models.transforms import Array

REWARD = "mean_reward"
RETURN = "mean_return"
LENGTH = "mean_length"

_HEADLINE_VALUES = 10
_MOST_METRICS = 1000


class Meter:
    """Collects the steps of an iteration, and keeps the recent values of each metric.

    Args:
        idle_steps: How many steps an env spends on its reset. They belong to no episode.

    Attributes:
        accumulator: The steps that have not been read yet.
        steps_read: How many steps have been read, each of all envs at once.
        last_returns: The return of each env's last episode, or NaN before one has ended.
        recent: By metric, pairs of an iteration and its value, oldest first.
    """

    def __init__(self, num_envs: int, idle_steps: int) -> None:
        self.accumulator = StepAccumulator()
        self.steps_read = 0
        self.last_returns = np.full(num_envs, np.nan)
        self.recent: dict[str, deque[tuple[int, float]]] = {}
        self._has_stepped = False
        self._unread_logs: list[Mapping[str, Any]] = []
        self._running_returns = np.zeros(num_envs)
        self._running_lengths = np.zeros(num_envs, int)
        self._idle_steps = idle_steps
        self._idle_steps_to_come = 0
        self._began_before_rollback = np.zeros(num_envs, bool)
        self._episodes_to_recover = 0
        self._headline_names: list[str] = []
        self._totals: dict[str, list[float]] = defaultdict(lambda: [0.0, 0])  # A sum and a count.

    def add(self, rewards: Any, terminated: Any, truncated: Any, log: Mapping[str, Any] | None) -> None:
        """Take note of one step, without reading any of its values."""
        if not self._has_stepped:
            self.accumulator = StepAccumulator.for_step(rewards, terminated, truncated)
            self._has_stepped = True
        self.accumulator.add(rewards, terminated, truncated)
        if log:
            self._unread_logs.append(dict(log))

    def read_steps(self) -> None:
        """Add the unread steps to the iteration's totals. This waits for the GPU."""
        if self.accumulator.steps:
            logs, self._unread_logs = self._unread_logs, []
            with np.errstate(all="ignore"):
                self._read_episodes(*self.accumulator.read())
                self._read_logs(logs)

    def restart_episodes(self) -> None:
        """Forget the episodes that are under way."""
        self.read_steps()
        self._running_returns[:] = 0
        self._running_lengths[:] = 0
        self._idle_steps_to_come = 0
        self._began_before_rollback[:] = False

    def discard_iteration(self) -> None:
        """Forget the episodes that are under way, and everything else of this iteration."""
        self.restart_episodes()
        self._totals.clear()

    def forget_after(self, iteration: int, episodes_averaged: int) -> None:
        """Follow a rollback: forget the values since that iteration, and do not count the episodes under way.

        Args:
            episodes_averaged: How many finished episodes the learner's own means include.
        """
        self.read_steps()
        for values in self.recent.values():
            while values and values[-1][0] > iteration:
                values.pop()
        self._began_before_rollback = self._running_lengths > 0
        self._episodes_to_recover = episodes_averaged

    @property
    def is_mixed(self) -> bool:
        """Whether the learner's own means over episodes still include some from before the latest rollback."""
        return bool(self._episodes_to_recover > 0 or self._began_before_rollback.any())

    def end_iteration(self, iteration: int, learner_metrics: Mapping[str, float]) -> dict[str, float]:
        """Return the iteration's means together with the learner's metrics, and remember them in `recent`."""
        self.read_steps()
        means = {str(name): total / count for name, (total, count) in self._totals.items() if count}
        means.update(learner_metrics)
        self._totals.clear()
        for name, value in means.items():
            if name in self.recent:
                self.recent[name].append((iteration, value))
            elif len(self.recent) < _MOST_METRICS:
                self.recent[name] = deque([(iteration, value)], limits.GUARDED_ITERATIONS)
                if name in (REWARD, RETURN, LENGTH) or name.endswith("Metrics/success_rate"):
                    self._headline_names.append(name)
        return means

    def resolve_name(self, wanted: str) -> str:
        """The name under which a metric is logged; or `wanted` itself, while there is no such metric."""
        return find_metric(wanted, self.recent) or wanted

    def values_since(self, name: str, iteration: int) -> list[float]:
        """A metric's values in the iterations after that one."""
        return [value for logged_at, value in self.recent.get(name, ()) if logged_at > iteration]

    def headline(self) -> dict[str, float]:
        """The main metrics, each as the mean of its last ten values."""
        means = {}
        for name in self._headline_names:
            if values := [value for _, value in islice(reversed(self.recent[name]), _HEADLINE_VALUES)]:
                means[name] = sum(values) / len(values)
        return means

    def _add_to_total(self, name: str, total: float, count: int) -> None:
        sum_and_count = self._totals[name]
        sum_and_count[0] += float(total)
        sum_and_count[1] += count

    def _read_episodes(self, cumulative_rewards: Array, dones: Array) -> None:
        """Total the rewards, and the episodes that ended. Both arrays have the shape (steps, envs)."""
        steps, reward_sums = len(cumulative_rewards), cumulative_rewards[-1]
        end_steps, end_envs = np.divmod(np.flatnonzero(dones), len(reward_sums))
        # An episode that ends in the last of these steps has its idle steps in the next batch.
        idle_to_come = self._idle_steps * int(np.count_nonzero(dones[-1]))
        idle = self._idle_steps_to_come + self._idle_steps * len(end_envs) - idle_to_come
        self._idle_steps_to_come = idle_to_come
        self._add_to_total(REWARD, reward_sums.sum(dtype=float), cumulative_rewards.size - idle)
        if len(end_envs):
            by_env = end_envs.argsort(kind="stable")
            self._count_ended_episodes(cumulative_rewards, end_steps[by_env], end_envs[by_env])
        self._running_returns += reward_sums
        self._running_lengths += steps
        self.steps_read += steps

    def _count_ended_episodes(self, cumulative_rewards: Array, end_steps: Array, envs: Array) -> None:
        """Total the episodes that ended at these steps in these envs, which are sorted by env and then by step."""
        rewards_at_end = cumulative_rewards[end_steps, envs]
        returns = self._running_returns[envs] + rewards_at_end
        lengths = self._running_lengths[envs] + end_steps + 1
        # An env's second or later episode in this batch began where its previous one ended.
        is_later = envs[1:] == envs[:-1]
        returns[1:][is_later] = np.diff(rewards_at_end)[is_later]
        lengths[1:][is_later] = np.diff(end_steps)[is_later] - self._idle_steps
        # The caller adds the whole batch, so subtract what came before the end. For each env, the last end wins.
        self._running_returns[envs] = -rewards_at_end
        self._running_lengths[envs] = -end_steps - 1 - self._idle_steps
        self.last_returns[envs] = returns
        if self._began_before_rollback.any():
            is_counted = np.append(False, is_later) | ~self._began_before_rollback[envs]
            returns, lengths = returns[is_counted], lengths[is_counted]
            self._began_before_rollback[envs] = False
        else:
            self._episodes_to_recover -= len(envs)
        self._add_to_total(RETURN, returns.sum(), len(returns))
        self._add_to_total(LENGTH, lengths.sum(), len(lengths))

    def _read_logs(self, logs: list[Mapping[str, Any]]) -> None:
        """Total the logged values. Steps with the same keys are read as one table, if every value is one number."""
        logs_by_keys: dict[tuple[str, ...], list[Mapping[str, Any]]] = defaultdict(list)
        for log in logs:
            logs_by_keys[tuple(log)].append(log)
        for names, group in logs_by_keys.items():
            values = list(chain.from_iterable([log.values() for log in group]))
            table = scalars_to_numpy(values)
            if table is not None:
                for name, total in zip(names, table.reshape(len(group), -1).sum(axis=0).tolist(), strict=True):
                    self._add_to_total(name, total, len(group))
                continue
            columns = {name: values[index :: len(names)] for index, name in enumerate(names)}
            for name, column in columns.items():
                if not str(name).startswith("_"):
                    self._read_column(name, column, columns.get(f"_{name}"))

    def _read_column(self, name: str, values: list[Any], masks: list[Any] | None) -> None:
        """Total one key's values, if they are numeric. Gymnasium's vector envs say in `_NAME` which envs gave NAME."""
        if not (is_tensor(values[0]) or isinstance(values[0], Real | np.bool_ | np.ndarray | list)):
            return
        with suppress(TypeError, ValueError, IndexError):
            numbers = scalars_to_numpy(values)
            if numbers is None:
                rows = [to_numpy(value) for value in values]
                if masks:
                    rows = [row[mask] for row, mask in zip(rows, masks, strict=True)]
                numbers = np.concatenate([row.ravel() for row in rows])
            self._add_to_total(name, numbers.sum(), numbers.size)
