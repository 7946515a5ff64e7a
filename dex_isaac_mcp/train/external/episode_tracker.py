"""Collects the episodes of an Isaac Lab env as they end."""

from collections import defaultdict
from typing import Any

from dex_isaac_mcp.tasks.episode_totals import EpisodeTotals
from dex_isaac_mcp.tasks.gait import Gait
from dex_isaac_mcp.train.external.manifest import Manifest

_METRICS_PREFIX = "Metrics/"
_REWARDS_PREFIX = "Episode_Reward/"


class EpisodeTracker:
    """Gives each episode its return, its length, and what the env logs under Metrics/ when it is reset."""

    _prefixes: tuple[str, ...] = (_METRICS_PREFIX,)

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
        """The logged tags under its prefixes whose values are scalars."""
        log = self._env.extras.get("log", {})
        return [tag for tag, value in log.items() if tag.startswith(self._prefixes) and not getattr(value, "ndim", 0)]


def _metric_name(tag: str) -> str:
    name = tag.removeprefix(_METRICS_PREFIX).replace(_REWARDS_PREFIX, "reward/")
    return "success" if name == "success_rate" else name


class ExportedTaskTracker(EpisodeTracker):
    """Adds what an evaluation of our own tasks also has: the sum of each reward term, and the gait."""

    _prefixes = (_METRICS_PREFIX, _REWARDS_PREFIX)

    def __init__(self, env: Any, manifest: Manifest) -> None:
        super().__init__(env)
        self._manifest = manifest
        self._front_to_back = sorted(range(len(manifest.feet)), key=lambda foot: -manifest.feet_forward[foot])
        self._gaits: dict[int, Gait] = defaultdict(lambda: Gait(env.step_dt, len(manifest.feet)))

    def clear(self) -> None:
        super().clear()
        self._gaits.clear()

    def add_step(self, result: Any) -> dict[int, dict[str, float]]:
        """An env whose episode has ended is already reset, so its last step is not part of its gait."""
        ended = super().add_step(result)
        if not self._manifest.feet:
            return ended
        robot, order = self._manifest.numpy_view(self._env).robot, self._front_to_back
        forward = (robot.feet_pos_w @ robot.root_rot_w)[:, order, 0].tolist()
        for index, is_down in enumerate(robot.in_contact[:, order].tolist()):
            if index in ended:
                ended[index] |= self._gaits[index].measures()
                del self._gaits[index]
            else:
                self._gaits[index].record_step(is_down, forward[index])
        return ended


def tracker_for(env: Any) -> EpisodeTracker:
    """Make the tracker for this job's env."""
    manifest = Manifest.of_this_job()
    return ExportedTaskTracker(env, manifest) if manifest else EpisodeTracker(env)
