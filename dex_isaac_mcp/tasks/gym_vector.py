"""Steps several Gymnasium envs as one, in the way that the built-in trainer steps a `TaskEnv`."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.tasks.catalogue import Env
from dex_isaac_mcp.tasks.episode_totals import EpisodeTotals
from dex_isaac_mcp.tasks.gym_env import numeric_info

_TAGS = {
    "return": "Reward / Total reward (mean)",
    "length": "Episode / Total timesteps (mean)",
    "success": "Metrics/success_rate",
}


class GymEnvs:
    """Several envs, each of which is reset as soon as its episode ends.

    Attributes:
        observations: What the policy acts on next. For an env whose episode just ended, this is from after its reset.
        privileged: None, because the critic observes no more than the policy.
    """

    def __init__(self, envs: list[Env]) -> None:
        self.envs = envs
        self.num_envs = len(envs)
        self.privileged = None
        self._totals = EpisodeTotals(len(envs))
        self.single_action_space = envs[0].action_space

    def reset(self, seeds: list[int] | None = None) -> None:
        self._totals.clear()
        self.observations = np.array(
            [env.reset(seed=seeds[index] if seeds else None)[0] for index, env in enumerate(self.envs)]
        )

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        """Step each env. The observations that it gives are those that were reached, before any reset.

        In the info, `ended` has each figure of each episode that ended. `log` has those and the envs' own info.
        """
        results = [env.step(action) for env, action in zip(self.envs, actions, strict=True)]
        *columns, infos = zip(*results, strict=True)
        reached, rewards, terminated, truncated = map(np.array, columns)
        self.observations = reached.copy()
        step_info = defaultdict(list)
        for env in self.envs:
            for name, value in numeric_info(env).items():
                step_info[name].append(value)
        ended = defaultdict(list)
        for index, totals in self._totals.add_step(rewards.tolist(), terminated.tolist(), truncated.tolist()).items():
            for name, value in (infos[index] | {"return": totals["return"], "length": totals["length"]}).items():
                ended[name].append(value)
            self.observations[index] = self.envs[index].reset()[0]
        info = {"ended": ended, "privileged": None, "log": step_info | logged_figures(ended)}
        return reached, rewards, terminated, truncated, info

    def close(self) -> None:
        for env in self.envs:
            env.close()


def logged_figures(ended: Mapping[str, Any]) -> dict[str, Any]:
    """The figures of some episodes that a live session logs, by tag. It counts their returns and lengths by itself."""
    return {tag_of(name): values for name, values in ended.items() if name not in ("return", "length")}


def tag_of(name: str) -> str:
    """The tag under which an episode's metric is logged, as skrl and Isaac Lab name them."""
    if name.startswith("reward/"):
        return name.replace("reward/", "Episode_Reward/")
    return _TAGS.get(name, f"Metrics/{name}")
