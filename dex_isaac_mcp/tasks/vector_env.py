"""The built-in trainer's envs, stepped as one."""

from collections import defaultdict
from typing import Any

import numpy as np

from dex_isaac_mcp.media.drawable import Array
from dex_isaac_mcp.tasks.catalogue import Env

_TAGS = {
    "return": "Reward / Total reward (mean)",
    "length": "Episode / Total timesteps (mean)",
    "success": "Metrics/success_rate",
}


class TaskVectorEnv:
    """A step gives the observations that were reached. `observations` has those after the resets that followed."""

    def __init__(self, envs: list[Env]) -> None:
        self.envs, self.num_envs, self.resets = envs, len(envs), 0
        self.single_action_space = envs[0].action_space

    def reset(self, seeds: list[int] | None = None) -> None:
        self.resets += 1
        self.observations = np.array([env.reset(seed=seeds and seeds[i])[0] for i, env in enumerate(self.envs)])  # type: ignore[arg-type]

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        """`ended` has, by tag, a value for each episode that ended. `log` adds a Gymnasium env's own info."""
        results = [env.step(action) for env, action in zip(self.envs, actions, strict=True)]
        *arrays, infos = zip(*results, strict=True)
        reached, rewards, terminated, truncated = map(np.array, arrays)
        self.observations, ended, told = reached.copy(), defaultdict(list), defaultdict(list)
        for env in self.envs:
            for name, value in getattr(env, "numbers", {}).items():
                told[name].append(value)
        for index in np.flatnonzero(terminated | truncated):
            for name, value in infos[index].items():
                ended[tag_of(name)].append(value)
            self.observations[index] = self.envs[index].reset()[0]
        return reached, rewards, terminated, truncated, {"ended": ended, "log": told | ended}

    def close(self) -> None:
        for env in self.envs:
            env.close()


def tag_of(name: str) -> str:
    """As skrl and Isaac Lab name them."""
    if name.startswith("reward/"):
        return name.replace("reward/", "Episode_Reward/")
    return _TAGS.get(name, f"Metrics/{name}")
