"""The untrained policies of a reward audit: doing nothing, acting at random, ending early, and making progress.

It imports only numpy, since it also runs in Isaac Lab's Python.
"""

import argparse
import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from dex_isaac_mcp.files import replacing
from dex_isaac_mcp.training.episodes import Episode, key_for

Array = np.ndarray[Any, Any]
Policy = Callable[[Array], Array]
"""From an observation to actions of -1 to 1."""
Play = Callable[[Sequence[Policy]], list[Episode]]
"""An episode of each."""

FORMAT_VERSION = 1

_EPISODES = 20
_POPULATION, _ELITE, _GENERATIONS = 32, 6, 30
_SEARCH_STEPS = 60_000
_FINALISTS = 3
_PUSHES = 8


class Prober:
    """`play` is for the search, and `score` for the episodes that are reported. They must not share seeds."""

    def __init__(self, play: Play, score: Play, actions: int, flags: argparse.Namespace) -> None:
        self._play, self._score, self._actions, self._flags = play, score, actions, flags
        self._random, self._seen = np.random.default_rng(0), list[Array]()

    def write(self, experts: Sequence[Policy] = (), is_discrete: bool = False) -> None:
        """No choice of a discrete action is known to do nothing, so there idling is the one that pays best."""
        signs = [*np.sign(self._random.normal(size=(_PUSHES - 2, self._actions))), -1.0, 1.0]
        pushes = [self._constant(sign) for sign in signs]
        resting = [self._constant(level) for level in (np.linspace(-1, 1, 5) if is_discrete else [0.0])]
        played = {
            "idle": self._scored([self._best(resting, lambda episode: episode["return"])]),
            "random": self._scored([self._at_random]),
            "quit": self._scored([self._best(pushes, lambda episode: -episode["length"])]),
        }
        if 2 * sum(episode["terminated"] for episode in played["quit"][0]) < _EPISODES:
            del played["quit"]
        played["progress"] = self._scored(experts or self._searched())
        record = {"version": FORMAT_VERSION, "method": "controller" if experts else "search", "episodes": played}
        with replacing(self._flags.audit) as partial_file:
            partial_file.write_text(json.dumps(record))

    def _scored(self, policies: Sequence[Policy]) -> list[list[Episode]]:
        print("scoring", flush=True)
        return [self._score([policy] * _EPISODES) for policy in policies]

    def _best(self, policies: list[Policy], merit: Callable[[Episode], float]) -> Policy:
        merits = list(map(merit, self._play(policies))) if policies[1:] else [0.0]
        return policies[int(np.argmax(merits))]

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
        floor, tried = spread / 5, list[tuple[float, float, Array]]()
        for generation in range(_GENERATIONS):
            population = mean + spread * self._random.normal(size=(_POPULATION, *mean.shape))
            episodes = self._play([partial(linear, weights) for weights in population])
            merits = [(self._progress(each), float(np.nan_to_num(each["return"]))) for each in episodes]
            tried += [(*merit, weights) for merit, weights in zip(merits, population, strict=True)]
            elite = population[sorted(range(_POPULATION), key=merits.__getitem__)[-_ELITE:]]
            mean, spread = elite.mean(axis=0), np.maximum((spread + elite.std(axis=0)) / 2, floor)
            print(f"search {generation + 1}", flush=True)
            if (steps := steps + sum(each["length"] for each in episodes)) > _SEARCH_STEPS:
                break
        halfway = (np.median([row[0] for row in tried[:_POPULATION]]) + max(row[0] for row in tried)) / 2
        finalists = sorted((row for row in tried if row[0] >= halfway), key=lambda row: row[1])[1 - _FINALISTS :]
        return [partial(linear, weights) for weights in (mean, *(row[2] for row in finalists))]

    def _progress(self, episode: Episode) -> float:
        value = episode.get(key_for(self._flags.metric, episode) or "", np.nan)
        return float(np.nan_to_num(-value if self._flags.lower else value, nan=-1e300))
