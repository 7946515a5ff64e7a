"""Reads what an evaluation wrote, one JSON object of numbers per episode, and sums it up."""

import json
import math
import re
from pathlib import Path

from dex_isaac_mcp.core.estimates import Estimate
from dex_isaac_mcp.core.metric_names import SPELLINGS
from dex_isaac_mcp.core.rounding import significant_or_none
from dex_isaac_mcp.core.stats import mean_interval, rate_interval
from dex_isaac_mcp.errors import BadFileError, join_names

EPISODES = "episodes.jsonl"

Episode = dict[str, float]

_DIGITS = 8
_NOT_A_SEPARATOR = re.compile(r"[^\s,\[\]\ufeff]")
_FORMAT_HINT = 'Write one object per episode, such as {"return": 1.5, "length": 200, "success": 1}.'


def read_episodes(path: Path) -> list[Episode]:
    """Read JSON objects that stand one to a line, or one after another in any other way, as in a JSON list."""
    raw = path.read_bytes()
    text = raw.decode(json.detect_encoding(raw), errors="replace")
    decoder = json.JSONDecoder(parse_int=float)
    episodes: list[Episode] = []
    position = 0
    while next_value := _NOT_A_SEPARATOR.search(text, position):
        where = f"{path}, episode {len(episodes) + 1}"
        try:
            row, position = decoder.raw_decode(text, next_value.start())
        except (ValueError, RecursionError) as error:
            raise BadFileError(f"{where}: {error}", _FORMAT_HINT) from None
        if not isinstance(row, dict):
            raise BadFileError(f"{where}: the episode is not a JSON object", _FORMAT_HINT)
        if wrong := [key for key, value in row.items() if not isinstance(value, float | bool | None)]:
            raise BadFileError(f"{where}: {join_names(wrong)} is not a number", _FORMAT_HINT)
        episodes.append(_with_standard_keys({key: float(value) for key, value in row.items() if value is not None}))
    if not episodes:
        raise BadFileError(f"{path} holds no episode", _FORMAT_HINT)
    return episodes


def summarise(episodes: list[Episode], wanted: int) -> tuple[dict[str, Estimate], list[str]]:
    """Give each key's mean with its 95% interval, and warnings. `wanted` is how many episodes were asked for."""
    warnings = []
    if len(episodes) != wanted:
        warnings.append(f"{wanted} episodes were asked for, and {len(episodes)} were written.")
    estimates = {}
    for key in dict.fromkeys(key for episode in episodes for key in episode):
        values = [episode[key] for episode in episodes if key in episode]
        if len(values) < len(episodes):
            warnings.append(f"{key} is only in {len(values)} of the {len(episodes)} episodes.")
        if non_finite := sum(not math.isfinite(value) for value in values):
            warnings.append(f"{key} is NaN or infinite in {non_finite} episode(s), so it has no mean.")
            estimates[key] = Estimate(None, None, None, len(values))
        else:
            estimates[key] = _estimate(key, values)
    returns = estimates.get("return")
    if len(episodes) > 1 and returns and returns.mean is not None and returns.low == returns.high:
        warnings.append(
            "Every episode had the same return, so its interval has no width. A rare episode with another return may "
            "still be possible."
        )
    warnings += [f"No episode has the key {key!r}." for key in ("return", "length") if key not in estimates]
    if diverged := sum(episode.get("diverged", 0) for episode in episodes):
        warnings.append(f"Physics diverged in {diverged:g} episode(s), which count as failures.")
    return estimates, warnings


def is_rate(key: str, values: list[float]) -> bool:
    """Whether a metric is a yes or no in each episode, as success is, so that its mean is a rate."""
    return set(values) <= {0, 1} and key not in ("return", "length") and not key.startswith("reward/")


def _estimate(key: str, values: list[float]) -> Estimate:
    interval = rate_interval(round(sum(values)), len(values)) if is_rate(key, values) else mean_interval(values)
    mean, low, high = (significant_or_none(value, _DIGITS) for value in interval)
    return Estimate(mean, low, high, len(values))


def _with_standard_keys(episode: Episode) -> Episode:
    """Rename other spellings of return, length and success, such as `Total_Reward`."""
    for standard, spellings in SPELLINGS.items():
        by_folded = {key.strip().casefold(): key for key in episode}
        if written := next((by_folded[spelling] for spelling in spellings if spelling in by_folded), None):
            episode = {standard if key == written else key: value for key, value in episode.items()}
    return episode
