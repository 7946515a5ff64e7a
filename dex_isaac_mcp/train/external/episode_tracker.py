"""Collects the episodes of an Isaac Lab env as they end."""

from typing import Any

from dex_isaac_mcp.tasks.episode_totals import EpisodeTotals

_METRICS_PREFIX = "Metrics/"


class EpisodeTracker:
    """Gives each episode its return, its length, and what the env logs under Metrics/ when it is reset."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._totals = EpisodeTotals(env.num_envs)
        self._metrics_at_reset: dict[int, dict[str, float]] = {}
        self._reset = env._reset_idx
        env._reset_idx = self._reset_one_by_one

    def clear(self) -> None:
        """Forget the episodes that are under way, after all the envs have been reset."""
        self._totals.clear()

    def add_step(self, result: Any) -> dict[int, dict[str, float]]:
        """Take the result of the env's `step`, and give the episodes that ended in it, by env index."""
        _, rewards, terminated, truncated, _ = result
        if isinstance(rewards, dict):
            raise SystemExit("error: a multi-agent task needs your own evaluation script")
        ended = self._totals.add_step(rewards.tolist(), terminated.tolist(), truncated.tolist())
        return {index: episode | self._metrics_at_reset.get(index, {}) for index, episode in ended.items()}

    def _reset_one_by_one(self, indices: Any) -> None:
        """A reset logs the means over the envs that it resets. With one env at a time, they are that episode's own."""
        if not hasattr(indices, "tolist"):
            self._reset(indices)
            return
        for position, index in enumerate(indices.tolist()):
            for tag in self._metric_tags():
                del self._env.extras["log"][tag]
            self._reset(indices[position : position + 1])
            log = self._env.extras.get("log", {})
            self._metrics_at_reset[index] = {_metric_name(tag): float(log[tag]) for tag in self._metric_tags()}

    def _metric_tags(self) -> list[str]:
        """The logged tags under Metrics/ whose values are scalars."""
        log = self._env.extras.get("log", {})
        return [tag for tag, value in log.items() if tag.startswith(_METRICS_PREFIX) and not getattr(value, "ndim", 0)]


def _metric_name(tag: str) -> str:
    name = tag.removeprefix(_METRICS_PREFIX)
    return "success" if name == "success_rate" else name
