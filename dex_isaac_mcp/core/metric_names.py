"""Finds a metric by any of its names. A training log, a live session and an evaluation each spell it differently."""

import re
from collections.abc import Iterable

SPELLINGS = {
    "return": ("return", "episode_return", "total_reward", "episode_reward", "reward", "mean_return"),
    "length": ("length", "episode_length", "steps", "mean_length"),
    "success": ("success", "is_success", "success_rate"),
}


def find_metric(wanted: str, known: Iterable[str]) -> str | None:
    """Find the known name that means `wanted`: `success` finds `Metrics/success_rate`, and `mean_distance` `distance`.

    Returns None if no name fits, or if two fit equally well.
    """
    names = list(known)
    if wanted in names:
        return wanted
    stem = _without_prefix(wanted).removeprefix("mean_").removesuffix("_mean")
    standard_names = [standard for standard, spellings in SPELLINGS.items() if stem in spellings]
    for candidate in (wanted, stem, *standard_names):
        for normalise in (_folded, _without_prefix):
            text = normalise(candidate)
            matches = [name for name in names if normalise(name) == text]
            if len(matches) == 1:
                return matches[0]
    return None


def _folded(name: str) -> str:
    return name.strip().casefold()


def _without_prefix(name: str) -> str:
    text = re.sub(r"^(info/)?(metrics/|episode_(?=reward/))?", "", re.sub(r"\s*/\s*", "/", _folded(name)))
    return {"success_rate": "success", "mean_return": "return", "mean_length": "length"}.get(text, text)
