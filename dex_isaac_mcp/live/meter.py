"""Each iteration's metrics. Nothing is read from the device before the end of the rollout."""

from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain, islice
from numbers import Real
from typing import Any

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.metric_names import find_metric
from dex_isaac_mcp.live.arrays import is_tensor, numbers_of, to_numpy
from dex_isaac_mcp.live.step_accumulator import StepAccumulator
from dex_isaac_mcp.media.drawable import Array

REWARD, RETURN, LENGTH = "mean_reward", "mean_return", "mean_length"

_HEADLINE_VALUES = 10
_MOST_METRICS = 1000


class Meter:
    """`idle_steps` is how many steps an env spends on its reset. `last_returns` is NaN before an episode has ended.

    `steps` counts those that have been read.
    """

    def __init__(self, num_envs: int, idle_steps: int) -> None:
        self.tally, self._has_stepped, self.steps = StepAccumulator(), False, 0
        self._logs: list[Mapping[str, Any]] = []
        self.last_returns = np.full(num_envs, np.nan)
        self.recent: dict[str, deque[tuple[int, float]]] = {}
        self._returns, self._lengths, self._idle_steps = np.zeros(num_envs), np.zeros(num_envs, int), idle_steps
        self._idle_next = 0
        self._began_before_rollback, self._episodes_to_recover = np.zeros(num_envs, bool), 0
        self._headline: list[str] = []
        self._totals: dict[str, list[float]] = defaultdict(lambda: [0.0, 0])

    def add(self, rewards: Any, terminated: Any, truncated: Any, log: Mapping[str, Any] | None) -> None:
        if not self._has_stepped:
            self.tally, self._has_stepped = StepAccumulator.for_step(rewards, terminated, truncated), True
        self.tally.add(rewards, terminated, truncated)
        if log:
            self._logs.append(dict(log))

    def fold(self) -> None:
        """Takes in the steps that wait."""
        if self.tally.steps:
            logs, self._logs = self._logs, []
            with np.errstate(all="ignore"):
                self._fold_episodes(*self.tally.read())
                self._fold_logs(logs)

    def restart(self) -> None:
        """The episodes that were under way do not count."""
        self.fold()
        self._returns[:], self._lengths[:], self._idle_next = 0, 0, 0
        self._began_before_rollback[:] = False

    def forget_after(self, iteration: int, episodes_averaged: int) -> None:
        """After a rollback: what was logged since that iteration no longer counts, nor do the episodes under way."""
        self.fold()
        for values in self.recent.values():
            while values and values[-1][0] > iteration:
                values.pop()
        self._began_before_rollback, self._episodes_to_recover = self._lengths > 0, episodes_averaged

    @property
    def is_mixed(self) -> bool:
        """Whether the learner's own means over episodes still have some from before the latest rollback."""
        return bool(self._episodes_to_recover > 0 or self._began_before_rollback.any())

    def discard(self) -> None:
        """Nor does anything of this iteration."""
        self.restart()
        self._totals.clear()

    def close(self, iteration: int, more: Mapping[str, float]) -> dict[str, float]:
        self.fold()
        means = {str(name): total / count for name, (total, count) in self._totals.items() if count} | dict(more)
        self._totals.clear()
        for name, value in means.items():
            if name in self.recent:
                self.recent[name].append((iteration, value))
            elif len(self.recent) < _MOST_METRICS:
                self.recent[name] = deque([(iteration, value)], limits.GUARDED_ITERATIONS)
                self._headline += [name] * (name in (REWARD, RETURN, LENGTH) or name.endswith("Metrics/success_rate"))
        return means

    def named(self, wanted: str) -> str:
        """As it is logged; or as it was given, while it is not."""
        return find_metric(wanted, self.recent) or wanted

    def since(self, name: str, iteration: int) -> list[float]:
        """The values of the iterations after that one."""
        return [value for at, value in self.recent.get(name, ()) if at > iteration]

    def headline(self) -> dict[str, float]:
        last = {name: [*islice(reversed(self.recent[name]), _HEADLINE_VALUES)] for name in self._headline}
        return {name: sum([value for _, value in pairs]) / len(pairs) for name, pairs in last.items() if pairs}

    def _add(self, name: str, total: float, count: int) -> None:
        both = self._totals[name]
        both[0] += float(total)
        both[1] += count

    def _fold_episodes(self, running: Array, dones: Array) -> None:
        """Both are step by env."""
        steps, sums = len(running), running[-1]
        step, env = np.divmod(np.flatnonzero(dones), len(sums))
        idle, self._idle_next = self._idle_next, self._idle_steps * int(np.count_nonzero(dones[-1]))
        self._add(REWARD, sums.sum(dtype=float), running.size - idle - self._idle_steps * len(env) + self._idle_next)
        if len(env):
            order = env.argsort(kind="stable")
            step, env = step[order], env[order]
            is_again = env[1:] == env[:-1]
            so_far = running[step, env]
            returns, lengths = self._returns[env] + so_far, self._lengths[env] + step + 1
            self._returns[env], self._lengths[env] = -so_far, -step - 1 - self._idle_steps  # An env's last one wins.
            returns[1:][is_again] = np.diff(so_far)[is_again]
            lengths[1:][is_again] = np.diff(step)[is_again] - self._idle_steps
            self.last_returns[env] = returns
            if self._began_before_rollback.any():
                counts = np.append(False, is_again) | ~self._began_before_rollback[env]
                returns, lengths, self._began_before_rollback[env] = returns[counts], lengths[counts], False
            else:
                self._episodes_to_recover -= len(env)
            self._add(RETURN, returns.sum(), len(returns))
            self._add(LENGTH, lengths.sum(), len(lengths))
        self._returns += sums
        self._lengths += steps
        self.steps += steps

    def _fold_logs(self, logs: list[Mapping[str, Any]]) -> None:
        """Steps that logged the same keys are read as one table, where each value is one number."""
        alike: dict[tuple[str, ...], list[Mapping[str, Any]]] = defaultdict(list)
        for log in logs:
            alike[tuple(log)].append(log)
        for names, some in alike.items():
            values = [*chain.from_iterable([log.values() for log in some])]
            if (table := numbers_of(values)) is not None:
                for name, total in zip(names, table.reshape(len(some), -1).sum(axis=0).tolist(), strict=True):
                    self._add(name, total, len(some))
                continue
            columns = {name: values[place :: len(names)] for place, name in enumerate(names)}
            for name, column in columns.items():
                if not str(name).startswith("_"):
                    self._add_each(name, column, columns.get(f"_{name}"))

    def _add_each(self, name: str, values: list[Any], masks: list[Any] | None) -> None:
        """A vector env of Gymnasium says in `_NAME` which of its envs gave NAME."""
        if not (is_tensor(values[0]) or isinstance(values[0], Real | np.bool_ | np.ndarray | list)):
            return
        with suppress(TypeError, ValueError, IndexError):
            if (numbers := numbers_of(values)) is None:
                rows = [to_numpy(each)[masks[step]] if masks else to_numpy(each) for step, each in enumerate(values)]
                numbers = np.concatenate([row.ravel() for row in rows])
            self._add(name, numbers.sum(), numbers.size)
