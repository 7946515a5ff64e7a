"""A training log, a live session and an evaluation each spell a metric their own way. Any spelling finds it."""

import re
from collections.abc import Iterable

SPELLINGS = {
    "return": ("return", "episode_return", "total_reward", "episode_reward", "reward", "mean_return"),
    "length": ("length", "episode_length", "steps", "mean_length"),
    "success": ("success", "is_success", "success_rate"),
}


def find_metric(wanted: str, known: Iterable[str]) -> str | None:
    """The one that fits most closely: `Metrics/success_rate` is `success`, and `mean_distance` is `distance`.

    None where none fits, or two fit alike.
    """
    names = list(known)
    if wanted in names:
        return wanted
    bare = _plain(wanted).removeprefix("mean_").removesuffix("_mean")
    for meaning in (wanted, bare, *(ours for ours, spellings in SPELLINGS.items() if bare in spellings)):
        for form in (_folded, _plain):
            text = form(meaning)
            if len(alike := [name for name in names if form(name) == text]) == 1:
                return alike[0]
    return None


def _folded(name: str) -> str:
    return name.strip().casefold()


def _plain(name: str) -> str:
    text = re.sub(r"^(info/)?(metrics/|episode_(?=reward/))?", "", re.sub(r"\s*/\s*", "/", _folded(name)))
    return {"success_rate": "success", "mean_return": "return", "mean_length": "length"}.get(text, text)
