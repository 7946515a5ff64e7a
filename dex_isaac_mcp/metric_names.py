"""A training log, a live session and an evaluation each spell a metric their own way. Any spelling finds it."""

import re
from collections.abc import Iterable


def metric_named(wanted: str, known: Iterable[str]) -> str | None:
    """None unless exactly one fits."""
    names = list(known)
    if wanted in names:
        return wanted
    alike = [name for name in names if _plain(name) == _plain(wanted)]
    return alike[0] if len(alike) == 1 else None


def _plain(name: str) -> str:
    text = re.sub(r"\s*/\s*", "/", name.strip().casefold())
    text = re.sub(r"^(info/)?(metrics/|episode_(?=reward/))?", "", text)
    return {"success_rate": "success", "mean_return": "return", "mean_length": "length"}.get(text, text)
