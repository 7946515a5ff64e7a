"""The untrained policies of a reward audit: doing nothing, acting at random, ending early, and making progress.

It needs only numpy, because it also runs in Isaac Lab's Python.
"""

import argparse
import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.core.metric_names import find_metric
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.train.host.runs.episodes import Episode

Policy = Callable[[Array], Array]
"""Maps an observation to actions from -1 to 1."""
PlayEpisodes = Callable[[Sequence[Policy]], list[Episode]]
"""Plays one episode of each policy."""

FORMAT_VERSION = 1
EPISODES_PER_POLICY = 20

_ELITE_SIZE = 6
_RANDOM_PUSHES = 6


class SearchBudget(NamedTuple):
    """The size of the policy search, which ends after `generations` or `steps`, whichever comes first."""

    population: int = 32
    generations: int = 30
    steps: int = 60_000


class _Candidate(NamedTuple):
    """A linear policy that the search has tried."""

    progress: float
    episode_return: float
    weights: Array


class RewardAuditor:
    """Plays the audit's policies, and writes their episodes to the file `flags.audit`.

    Episodes are played in as few calls as possible, because a batched simulator takes as long for one as for many.

    Args:
        play_for_search: Plays the episodes of the search.
        play_for_report: Plays the episodes that are reported. It must not share seeds with the search.
    """

    def __init__(
        self,
        play_for_search: PlayEpisodes,
        play_for_report: PlayEpisodes,
        action_size: int,
        flags: argparse.Namespace,
        budget: SearchBudget,
    ) -> None:
        self._play_for_search = play_for_search
        self._play_for_report = play_for_report
        self._action_size = action_size
        self._flags = flags
        self._budget = budget
        self._random = np.random.default_rng(0)
        self._observations: list[Array] = []

    def run(self, experts: Sequence[Policy] = (), is_discrete: bool = False) -> None:
        """Play every policy, and write the file.

        Args:
            experts: Policies that make progress. Without any, a search looks for some.
            is_discrete: No discrete action is known to do nothing, so `idle` is then the best-paid constant action.
        """
        signs = [*np.sign(self._random.normal(size=(_RANDOM_PUSHES, self._action_size))), -1.0, 1.0]
        pushes = [self._constant_policy(sign) for sign in signs]
        idle_levels = np.linspace(-1, 1, 5) if is_discrete else [0.0]
        idle_policies = [self._constant_policy(level) for level in idle_levels]
        (random_episodes, *idle_episodes), push_episodes = self._play([self._random_policy, *idle_policies], pushes)
        played = {"idle": [max(idle_episodes, key=_total_return)], "random": [random_episodes]}

        progress_policies = list(experts or self._search())
        early_ends = {index: episode["length"] for index, episode in enumerate(push_episodes) if episode["terminated"]}
        quit_policies = [pushes[min(early_ends, key=early_ends.__getitem__)]] if early_ends else []
        episodes, _ = self._play([*progress_policies, *quit_policies])
        played["progress"] = episodes[: len(progress_policies)]
        if quit_policies:
            played["quit"] = episodes[-1:]

        record = {"version": FORMAT_VERSION, "method": "controller" if experts else "search", "episodes": played}
        with atomic_write(self._flags.audit) as partial_file:
            partial_file.write_text(json.dumps(record))

    def _play(
        self, policies: Sequence[Policy], once: Sequence[Policy] = ()
    ) -> tuple[list[list[Episode]], list[Episode]]:
        """Give the episodes of each of `policies`, and one episode of each policy in `once`."""
        print("scoring", flush=True)
        repeated = [policy for policy in policies for _ in range(EPISODES_PER_POLICY)]
        episodes = self._play_for_report([*repeated, *once])
        starts = range(0, len(repeated), EPISODES_PER_POLICY)
        return [episodes[start : start + EPISODES_PER_POLICY] for start in starts], episodes[len(repeated) :]

    def _constant_policy(self, level: Any) -> Policy:
        return lambda _: np.broadcast_to(level, self._action_size).astype(float)

    def _random_policy(self, observation: Array) -> Array:
        self._observations.append(observation)  # The search normalises its inputs by these.
        return self._random.uniform(-1, 1, self._action_size)

    def _search(self) -> list[Policy]:
        """Cross-entropy search over linear policies, on the goal's metric. The return only breaks ties.

        It gives the final mean policy, and the best-paid candidate of those that got at least half as far as the
        furthest. The second is there so that a wasteful policy does not make a sound reward look flawed.
        """
        observations = np.nan_to_num(np.array(self._observations, float))
        centre = observations.mean(axis=0)
        scale = observations.std(axis=0) + 1e-6

        def linear_policy(weights: Array, observation: Array) -> Array:
            return np.asarray(np.tanh(weights[:, 1:] @ ((observation - centre) / scale) + weights[:, 0]))

        mean = np.zeros((self._action_size, len(centre) + 1))
        spread = np.full_like(mean, 0.5 / np.sqrt(mean.shape[1]))
        least_spread = spread / 5
        size = self._budget.population
        steps = 0.0
        tried: list[_Candidate] = []
        for generation in range(self._budget.generations):
            population = mean + spread * self._random.normal(size=(size, *mean.shape))
            episodes = self._play_for_search([partial(linear_policy, weights) for weights in population])
            candidates = [
                _Candidate(self._progress(episode), float(np.nan_to_num(episode["return"])), weights)
                for episode, weights in zip(episodes, population, strict=True)
            ]
            tried += candidates
            candidates.sort(key=lambda candidate: (candidate.progress, candidate.episode_return))
            elite = np.array([candidate.weights for candidate in candidates[-_ELITE_SIZE:]])
            mean = elite.mean(axis=0)
            spread = np.maximum((spread + elite.std(axis=0)) / 2, least_spread)
            print(f"search {generation + 1}", flush=True)
            steps += sum(episode["length"] for episode in episodes)
            if steps > self._budget.steps:
                break
        progress = [candidate.progress for candidate in tried]
        halfway = (np.median(progress[:size]) + max(progress)) / 2
        far_enough = [candidate for candidate in reversed(tried) if candidate.progress >= halfway]
        best_paid = sorted(far_enough, key=lambda candidate: -candidate.episode_return)[:1]
        return [partial(linear_policy, weights) for weights in (mean, *(candidate.weights for candidate in best_paid))]

    def _progress(self, episode: Episode) -> float:
        """The goal's metric, signed so that more is better. An episode without it counts as the worst."""
        value = episode.get(find_metric(self._flags.metric, episode) or "", np.nan)
        return float(np.nan_to_num(-value if self._flags.lower else value, nan=-1e300))


def _total_return(episodes: list[Episode]) -> float:
    return sum(episode["return"] for episode in episodes)
