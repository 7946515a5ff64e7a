"""Steps the envs for skrl's agent. skrl's own trainer would bootstrap a time-out from the next episode's start."""

from collections import defaultdict, deque
from typing import Any

import numpy as np
import torch

from dex_isaac_mcp.core.cores import usable_cores
from dex_isaac_mcp.tasks.env import TaskEnv
from dex_isaac_mcp.tasks.gym_vector import GymEnvs, tag_of

RECENT_EPISODES = 32  # The trainer's logged means are over at least this many episodes.

_MOST_THREADS = 4  # The networks are too small to gain from more.
_SAMPLES_PER_THREAD = 1000  # Of a mini-batch. With fewer, a thread costs more than it saves.


class Rollouts:
    """Collects experience, and has the agent learn from it.

    Attributes:
        step: How many steps each env has taken, including those of the checkpoint that the run started from.
    """

    def __init__(self, agent: Any, envs: TaskEnv | GymEnvs, step: int) -> None:
        self.agent = agent
        self.envs = envs
        self.step = step
        if isinstance(envs, TaskEnv):
            envs.reports_last_observations = False
        window = max(envs.num_envs, RECENT_EPISODES)
        self._recent: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=window))
        mini_batch = agent.cfg.rollouts * envs.num_envs // agent.cfg.mini_batches
        self._threads = max(1, min(usable_cores(), _MOST_THREADS, mini_batch // _SAMPLES_PER_THREAD))

    def iterate(self) -> dict[str, float]:
        """Collect one rollout and learn from it. Log the means over the recent episodes, and give them by tag.

        skrl's own means are over the episodes that ended in the iteration, which may be a single lucky one.
        """
        for steps_left in reversed(range(self.agent.cfg.rollouts)):
            with torch.no_grad():
                self._step()
            if not steps_left:
                means = self._log_episodes()
                torch.set_num_threads(self._threads)
            self.agent.post_interaction(timestep=self.step, timesteps=0)
            self.step += 1
        torch.set_num_threads(1)  # Its idle threads would spin on the cores that the physics needs.
        return means

    def _log_episodes(self) -> dict[str, float]:
        """An episode whose figure is NaN does not count in it. The extremes are of the same episodes as the means."""
        means = {}
        for name, recent in self._recent.items():
            values, tag = np.array(recent), tag_of(name)
            if name in ("return", "length"):
                for extreme in ("(min)", "(max)"):
                    self.agent.tracking_data[tag.replace("(mean)", extreme)] = [values.min(), values.max()]
            elif not name.startswith("reward/"):
                values = values[~np.isnan(values)]
            if len(values):
                means[tag] = float(values.mean())
        self.agent.tracking_data.update({tag: [mean] for tag, mean in means.items()})
        return means

    def _step(self) -> None:
        clock = {"timestep": self.step, "timesteps": 0}
        observations, states = self._tensor(self.envs.observations), self._states(self.envs.privileged)
        actions = self.agent.act(observations, states, **clock)[0]
        reached, rewards, terminated, truncated, info = self.envs.step(actions.cpu().numpy())
        self.agent.record_transition(
            observations=observations,
            states=states,
            actions=actions,
            next_observations=self._tensor(reached),
            next_states=self._states(info["privileged"]),
            rewards=self._tensor(rewards),
            terminated=self._tensor(terminated, torch.bool),
            truncated=self._tensor(np.greater(truncated, terminated), torch.bool),  # Not if it also terminated.
            infos={},
            **clock,
        )
        for name, values in info["ended"].items():
            self._recent[name].extend(np.ravel(values).tolist())

    def _states(self, privileged: Any) -> Any:
        return self._tensor(privileged) if self.agent.state_space else None

    def _tensor(self, values: Any, dtype: Any = torch.float32) -> Any:
        return torch.tensor(values, dtype=dtype, device=self.agent.device).view(self.envs.num_envs, -1)
