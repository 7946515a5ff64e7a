"""The episodes of an Isaac Lab env, as they end."""

from collections.abc import Iterator
from typing import Any

_METRICS, _SUCCESS = "Metrics/", "success_rate"


class EpisodeTracker:
    """An episode has its return, its length, and what the env logs under Metrics/ when it is reset."""

    def __init__(self, env: Any) -> None:
        self._env, self._logged = env, dict[int, dict[str, float]]()
        self._reset, env._reset_idx = env._reset_idx, self._reset_one_by_one
        self.clear()

    def clear(self) -> None:
        self._returns, self._lengths = [0.0] * self._env.num_envs, [0] * self._env.num_envs

    def ended(self, result: Any) -> Iterator[tuple[int, dict[str, float]]]:
        """Once per step, with what it gave. Each episode comes with the index of its env."""
        _, rewards, terminated, truncated, _ = result
        if isinstance(rewards, dict):
            raise SystemExit("error: a multi-agent task needs your own evaluation script")
        for index, (reward, failed, timed_out) in enumerate(
            zip(rewards.tolist(), terminated.tolist(), truncated.tolist(), strict=True)
        ):
            self._returns[index] += reward
            self._lengths[index] += 1
            if failed or timed_out:
                episode = {"return": self._returns[index], "length": self._lengths[index], "terminated": float(failed)}
                self._returns[index], self._lengths[index] = 0.0, 0
                yield index, episode | self._logged.get(index, {})

    def _reset_one_by_one(self, indices: Any) -> None:
        """A reset logs the means over the envs that it resets. One env at a time, they are that episode's own."""
        if not hasattr(indices, "tolist"):
            self._reset(indices)
            return
        for place, index in enumerate(indices.tolist()):
            for tag in self._metrics():
                del self._env.extras["log"][tag]
            self._reset(indices[place : place + 1])
            names = {tag: tag.removeprefix(_METRICS) for tag in self._metrics()}
            log = self._env.extras.get("log", {})
            self._logged[index] = {
                "success" if name == _SUCCESS else name: float(log[tag]) for tag, name in names.items()
            }

    def _metrics(self) -> list[str]:
        log = self._env.extras.get("log", {})
        return [tag for tag, value in log.items() if tag.startswith(_METRICS) and not getattr(value, "ndim", 0)]
