"""The untrained policies of a reward audit: doing nothing, acting at random, ending early, and making progress.

It imports only numpy, since it also runs in Isaac Lab's Python.
"""

import argparse
import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.core.metric_names import find_metric
from dex_isaac_mcp.train.host.runs.episodes import Episode

Array = np.ndarray[Any, Any]
Policy = Callable[[Array], Array]
"""From an observation to actions of -1 to 1."""
Play = Callable[[Sequence[Policy]], list[Episode]]
"""An episode of each."""

FORMAT_VERSION = 1

EPISODES = 20

_ELITE, _FINALISTS, _PUSHES = 6, 2, 8


class SearchBudget(NamedTuple):
    """Of the search, which ends at whichever limit comes first."""

    population: int = 32
    generations: int = 30
    steps: int = 60_000


class RewardAuditor:
    """`play` is for the search, and `score` for the episodes that are reported. They must not share seeds.

    Each is called as seldom as can be: a batched simulator takes as long for one episode as for many.
    """

    def __init__(self, play: Play, score: Play, actions: int, flags: argparse.Namespace, effort: SearchBudget) -> None:
        self._play, self._score, self._actions, self._flags, self._effort = play, score, actions, flags, effort
        self._random, self._seen = np.random.default_rng(0), list[Array]()

    def write(self, experts: Sequence[Policy] = (), is_discrete: bool = False) -> None:
        """No choice of a discrete action is known to do nothing, so there idling is the one that pays best."""
        signs = [*np.sign(self._random.normal(size=(_PUSHES - 2, self._actions))), -1.0, 1.0]
        pushes = [self._constant(sign) for sign in signs]
        resting = [self._constant(level) for level in (np.linspace(-1, 1, 5) if is_discrete else [0.0])]
        at_random, *at_rest, pushed = self._scored([self._at_random, *resting], once=pushes)
        played = {"idle": [max(at_rest, key=lambda each: sum(e["return"] for e in each))], "random": [at_random]}
        ends = [(episode["length"], place) for place, episode in enumerate(pushed) if episode["terminated"]]
        trying = list(experts or self._searched())
        *rest, _ = self._scored([*trying, *[pushes[place] for _, place in sorted(ends)[:1]]])
        played |= {"progress": rest[: len(trying)]} | ({"quit": rest[-1:]} if ends else {})
        record = {"version": FORMAT_VERSION, "method": "controller" if experts else "search", "episodes": played}
        with atomic_write(self._flags.audit) as partial_file:
            partial_file.write_text(json.dumps(record))

    def _scored(self, policies: Sequence[Policy], once: Sequence[Policy] = ()) -> list[list[Episode]]:
        """The episodes of each policy; and last, one of each of `once`."""
        print("scoring", flush=True)
        episodes = self._score([*(policy for policy in policies for _ in range(EPISODES)), *once])
        return [episodes[place * EPISODES :][:EPISODES] for place in range(len(policies) + 1)]

    def _constant(self, level: Any) -> Policy:
        return lambda _: np.broadcast_to(level, self._actions).astype(float)

    def _at_random(self, observation: Array) -> Array:
        self._seen.append(observation)
        return self._random.uniform(-1, 1, self._actions)

    def _searched(self) -> list[Policy]:
        """Cross-entropy search over linear policies, on the goal's metric. The reward only breaks ties.

        Of those that got at least half as far as the furthest, the best paid are kept, so that a wasteful one does
        not make a sound reward look flawed.
        """
        seen = np.nan_to_num(np.array(self._seen, float))
        centre, scale = seen.mean(axis=0), seen.std(axis=0) + 1e-6

        def linear(weights: Array, observation: Array) -> Array:
            return np.asarray(np.tanh(weights[:, 1:] @ ((observation - centre) / scale) + weights[:, 0]))

        mean = np.zeros((self._actions, len(centre) + 1))
        spread, steps = np.full_like(mean, 0.5 / np.sqrt(mean.shape[1])), 0.0
        size = self._effort.population
        floor, tried = spread / 5, list[tuple[float, float, Array]]()
        for generation in range(self._effort.generations):
            population = mean + spread * self._random.normal(size=(size, *mean.shape))
            episodes = self._play([partial(linear, weights) for weights in population])
            merits = [(self._progress(each), float(np.nan_to_num(each["return"]))) for each in episodes]
            tried += [(*merit, weights) for merit, weights in zip(merits, population, strict=True)]
            elite = population[sorted(range(size), key=merits.__getitem__)[-_ELITE:]]
            mean, spread = elite.mean(axis=0), np.maximum((spread + elite.std(axis=0)) / 2, floor)
            print(f"search {generation + 1}", flush=True)
            if (steps := steps + sum(each["length"] for each in episodes)) > self._effort.steps:
                break
        halfway = (np.median([row[0] for row in tried[:size]]) + max(row[0] for row in tried)) / 2
        finalists = sorted((row for row in tried if row[0] >= halfway), key=lambda row: row[1])[1 - _FINALISTS :]
        return [partial(linear, weights) for weights in (mean, *(row[2] for row in finalists))]

    def _progress(self, episode: Episode) -> float:
        value = episode.get(find_metric(self._flags.metric, episode) or "", np.nan)
        return float(np.nan_to_num(-value if self._flags.lower else value, nan=-1e300))
