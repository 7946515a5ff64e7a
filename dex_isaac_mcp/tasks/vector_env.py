"""Steps the built-in trainer's envs as one."""

from collections import defaultdict
from typing import Any

import numpy as np

from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.tasks.catalogue import Env
from dex_isaac_mcp.tasks.gym_env import numeric_info

_TAGS = {
    "return": "Reward / Total reward (mean)",
    "length": "Episode / Total timesteps (mean)",
    "success": "Metrics/success_rate",
}


class TaskVectorEnv:
    """Several envs, each of which is reset as soon as its episode ends.

    Attributes:
        observations: What the policy acts on next. For an env whose episode just ended, this is from after its reset.
        resets: How many times all the envs have been reset together.
    """

    def __init__(self, envs: list[Env]) -> None:
        self.envs = envs
        self.num_envs = len(envs)
        self.resets = 0
        self.single_action_space = envs[0].action_space

    def reset(self, seeds: list[int] | None = None) -> None:
        self.resets += 1
        self.observations = np.array(
            [env.reset(seed=seeds[index] if seeds else None)[0] for index, env in enumerate(self.envs)]
        )

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        """Step each env. The observations that it gives are those that were reached, before any reset.

        In the info, `ended` has a value of each tag for each episode that ended. `log` adds a Gymnasium env's own info.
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
        for index in np.flatnonzero(terminated | truncated):
            for name, value in infos[index].items():
                ended[tag_of(name)].append(value)
            self.observations[index] = self.envs[index].reset()[0]
        return reached, rewards, terminated, truncated, {"ended": ended, "log": step_info | ended}

    def close(self) -> None:
        for env in self.envs:
            env.close()


def tag_of(name: str) -> str:
    """The tag under which an episode's metric is logged, as skrl and Isaac Lab name them."""
    if name.startswith("reward/"):
        return name.replace("reward/", "Episode_Reward/")
    return _TAGS.get(name, f"Metrics/{name}")
