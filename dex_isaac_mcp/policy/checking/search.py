"""Searches the conventions, singly and in pairs, for the one under which a policy works.

A robust policy also walks under many wrong conventions, one of which may make up for the true fault. So all those that
work are ranked, by how well and how calmly the robot follows its commands, and by how likely their changes are.
"""

import logging
import time
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import combinations, product
from typing import NamedTuple

from dex_isaac_mcp.config.policy import PolicyConfig
from dex_isaac_mcp.measure.parallel import parallel_map
from dex_isaac_mcp.policy.checking.conventions import SUSPECT, USUAL, Change
from dex_isaac_mcp.policy.checking.judge import Judge, Score
from dex_isaac_mcp.scene.progress import Progress

log = logging.getLogger(__name__)

Changes = tuple[Change, ...]

GOOD_ERROR = 0.2
"""A version with no more error than this leaves nothing to look for but unusual values."""

_PROMISING_ERROR = 0.45  # On the short course. A version with more is not given the whole one.
_LEADS = 3  # How many of the best single changes are tried with every other.
_BATCH = 240
# What each of these adds to a version's error, for its rank.
_PER_CHANGE, _PER_RARITY, _PER_SWAY, _PER_TILT = 0.1, 0.06, 0.1, 0.5


class Version(NamedTuple):
    """A policy JSON with some changes, and how it did on the whole course, or on the short one if it failed there."""

    changes: Changes
    score: Score
    is_whole: bool = True

    @property
    def works(self) -> bool:
        return self.is_whole and self.score.works

    @property
    def rank(self) -> float:
        """Lower is better."""
        outcome = self.score.outcome
        unlikeliness = sum(_PER_CHANGE + _PER_RARITY * change.rarity for change in self.changes)
        return self.score.cost + _PER_SWAY * outcome.sway + _PER_TILT * outcome.tilt + unlikeliness


def changed(config: PolicyConfig, changes: Iterable[Change]) -> PolicyConfig:
    """A policy JSON with these changes."""
    return reduce(lambda result, change: change.apply(result), changes, config)


class Search:
    """One search, with a limit on its time.

    Attributes:
        versions: All that were tried, by their changes.
        is_cut_short: Whether the time ran out.
    """

    def __init__(self, judge: Judge, config: PolicyConfig, seconds: float) -> None:
        self._judge = judge
        self._config = config
        self._deadline = time.monotonic() + seconds
        self.versions: dict[frozenset[Change], Version] = {}
        self.is_cut_short = False

    def working(self) -> list[Version]:
        """The versions that work, with the best first."""
        return sorted((each for each in self.versions.values() if each.works), key=lambda each: each.rank)

    def try_all(self, candidates: Iterable[Changes]) -> None:
        """Simulate those that are new and make sense."""
        new = {frozenset(each): each for each in candidates if len({change.subject for change in each}) == len(each)}
        jobs = [changes for key, changes in new.items() if key not in self.versions]
        for first in range(0, len(jobs), _BATCH):
            if time.monotonic() > self._deadline:
                self.is_cut_short = True
                return
            log.info("trying other conventions: %d so far", len(self.versions))
            batch = jobs[first : first + _BATCH]
            for changes, result in zip(batch, parallel_map(self._judge.rig, self._try, batch, Progress()), strict=True):
                self.versions[frozenset(changes)] = Version(changes, *result)

    def _try(self, changes: Changes, _: Progress) -> tuple[Score, bool]:
        judge, config = self._judge, changed(self._config, changes)
        score = judge.score(config, judge.short_course)
        return (judge.score(config, judge.course), True) if score.error < _PROMISING_ERROR else (score, False)

    def try_singles_and_pairs(self, changes: Sequence[Change]) -> None:
        """Try each change, then the likely pairs, and then other pairs until one works well."""
        self.try_all((change,) for change in changes)
        singles = sorted(self.versions.values(), key=lambda each: each.rank)
        suspects = [change for change in changes if change.rarity == SUSPECT]
        if self._is_settled():
            self.try_all(product(self.working()[0].changes, suspects))
            return
        likely = [change for change in changes if change.rarity <= USUAL]
        self.try_all(product(suspects, likely))
        self.try_all(product([each.changes[0] for each in singles[:_LEADS]], changes))
        promise = {each.changes[0]: place / len(singles) for place, each in enumerate(singles)}
        pairs = sorted(
            combinations(promise, 2),
            key=lambda pair: pair[0].rarity + pair[1].rarity + 2 * min(promise[pair[0]], promise[pair[1]]),
        )
        for first in range(0, len(pairs), _BATCH):
            if self.is_cut_short or self._is_settled(is_strict=first < len(pairs) / 5):
                break
            self.try_all(pairs[first : first + _BATCH])
        if working := self.working():  # Each half of the best may go still better with another partner.
            self.try_all(product(working[0].changes, changes))

    def _is_settled(self, is_strict: bool = True) -> bool:
        """Whether the best version works; or strictly, whether it works well and all its changes are likely."""
        best = next(iter(self.working()), None)
        if not best or not is_strict:
            return bool(best)
        return best.score.error <= GOOD_ERROR and all(each.rarity <= USUAL for each in best.changes)
