"""Reads what an evaluation wrote, one JSON object of numbers per episode, and sums it up."""

import json
import math
import re
from pathlib import Path

from dex_isaac_mcp.core.estimates import Estimate
from dex_isaac_mcp.core.metric_names import SPELLINGS
from dex_isaac_mcp.core.rounding import significant_or_none
from dex_isaac_mcp.core.stats import Interval, mean_interval, rate_interval
from dex_isaac_mcp.errors import BadFileError, join_names

EPISODES = "episodes.jsonl"

Episode = dict[str, float]

_BETWEEN = re.compile(r"[\s,\[\]\ufeff]*")


def read_episodes(path: Path) -> list[Episode]:
    """One to a line, or in any other way one after another, as in a JSON list."""
    raw, hint = path.read_bytes(), 'Write one object per episode, as {"return": 1.5, "length": 200, "success": 1}.'
    text, at = raw.decode(json.detect_encoding(raw), errors="replace"), 0
    episodes: list[Episode] = []
    while (at := _BETWEEN.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        where = f"{path}, episode {len(episodes) + 1}"
        try:
            row, at = json.JSONDecoder(parse_int=float).raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            raise BadFileError(f"{where}: {error}", hint) from None
        if not isinstance(row, dict):
            raise BadFileError(f"{where}: it is no JSON object", hint)
        if wrong := [key for key, value in row.items() if not isinstance(value, float | bool | None)]:
            raise BadFileError(f"{where}: {join_names(wrong)} is not a number", hint)
        episodes.append(_in_our_words({key: float(value) for key, value in row.items() if value is not None}))
    if not episodes:
        raise BadFileError(f"{path} holds no episode", hint)
    return episodes


def summarise(episodes: list[Episode], wanted: int) -> tuple[dict[str, Estimate], list[str]]:
    """Each key's mean with its interval, and the warnings."""
    warnings = [f"{wanted} episodes were asked for, and {len(episodes)} were written."] * (len(episodes) != wanted)
    estimates = {}
    for key in dict.fromkeys(key for episode in episodes for key in episode):
        values = [episode[key] for episode in episodes if key in episode]
        if len(values) < len(episodes):
            warnings.append(f"{key} is only in {len(values)} of the {len(episodes)} episodes.")
        if odd := sum(not math.isfinite(value) for value in values):
            warnings.append(f"{key} is NaN or infinite in {odd} episode(s), so it has no mean.")
            estimates[key] = Estimate(None, None, None, len(values))
        elif is_rate(key, values):
            estimates[key] = _tidy(rate_interval(round(sum(values)), len(values)), len(values))
        else:
            estimates[key] = _tidy(mean_interval(values), len(values))
    if (
        len(episodes) > 1
        and (returns := estimates.get("return"))
        and returns.mean is not None
        and returns.low == returns.high
    ):
        warnings.append(
            "Every episode had the same return, so its interval has no width and says nothing of rare ones."
        )
    warnings += [f"No episode has the key {key!r}." for key in ("return", "length") if key not in estimates]
    if diverged := sum(episode.get("diverged", 0) for episode in episodes):
        warnings.append(f"Physics diverged in {diverged:g} episode(s), which count as failures.")
    return estimates, warnings


def is_rate(key: str, values: list[float]) -> bool:
    return set(values) <= {0, 1} and key not in ("return", "length") and not key.startswith("reward/")


def _tidy(interval: Interval, count: int) -> Estimate:
    mean, low, high = (significant_or_none(value, 8) for value in interval)
    return Estimate(mean, low, high, count)


def _in_our_words(episode: Episode) -> Episode:
    for ours, spellings in SPELLINGS.items():
        by_folded = {key.strip().casefold(): key for key in episode}
        if theirs := next((by_folded[each] for each in spellings if each in by_folded), None):
            episode = {ours if key == theirs else key: value for key, value in episode.items()}
    return episode
