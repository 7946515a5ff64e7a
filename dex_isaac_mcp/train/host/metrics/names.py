"""Finds metrics by what a user calls them, among the names that a run has logged."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase

from dex_isaac_mcp.core.metric_names import find_metric
from dex_isaac_mcp.train.host.trainers.libraries import LIBRARIES

_LEAST_SIMILARITY = 0.8  # Of a misspelt word to the right one, by difflib.
_WORD = re.compile(r"\d+|[^\W\d_]+")
_NOT_AN_EPISODE_REWARD = re.compile(r"(?i)instantaneous|episode_reward/|^episode/|^info /|rnd|shaped")


def match_metrics(pattern: str, known: Collection[str]) -> list[str]:
    """Find the metrics that a name or a pattern stands for. The list is empty where there is none.

    A name in any spelling that `find_metric` knows comes first, and gives that one metric. Otherwise the text is a
    shell pattern such as `Loss*`, in any letter case, and gives all its matches in sorted order.
    """
    if name := find_metric(pattern, known):
        return [name]
    return [name for name in sorted(known) if fnmatchcase(name.casefold(), pattern.casefold())]


def find_reward_tag(tags: Collection[str]) -> str | None:
    """Find the tag of the mean reward of an episode: a known library's, or else the shortest that is named like it.

    A library logs other reward tags before its first episode ends, and those must not be taken for it.
    """
    for library in LIBRARIES:
        if library.reward_tag in tags:
            return library.reward_tag
    candidates = sorted((tag for tag in tags if not _NOT_AN_EPISODE_REWARD.search(tag)), key=len)
    return next((tag for word in ("return", "reward") for tag in candidates if word in tag.lower()), None)


def is_misspelling(wanted: str, tag: str) -> bool:
    """Whether one word is nearly right and the rest are the same. Another number or axis makes another tag."""
    from difflib import SequenceMatcher

    wanted_words = _WORD.findall(wanted.casefold())
    tag_words = _WORD.findall(tag.casefold())
    if len(wanted_words) != len(tag_words):
        return False
    differing = [(typed, right) for typed, right in zip(wanted_words, tag_words, strict=True) if typed != right]
    if len(differing) != 1:
        return False
    typed, right = differing[0]
    return typed.isalpha() and SequenceMatcher(None, typed, right).ratio() > _LEAST_SIMILARITY
