"""Groups runs that differ only in their seed, and ranks the groups by their curves or by evaluation."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.metric_names import find_metric
from dex_isaac_mcp.core.rounding import significant
from dex_isaac_mcp.core.stats import (
    Interval,
    difference,
    mean,
    mean_interval,
    pooled_margin,
    rate_interval,
    widened_by_seeds,
)
from dex_isaac_mcp.errors import JobFailedError, NotFoundError, choices_hint, join_names, short_repr
from dex_isaac_mcp.train.host.overrides import defines_evaluation
from dex_isaac_mcp.train.host.runs.episodes import Episode, is_rate
from dex_isaac_mcp.train.host.runs.store import Run
from dex_isaac_mcp.train.host.service import Runs
from dex_isaac_mcp.train.tools.metrics import CompareRuns, Difference, SeedGroup
from dex_isaac_mcp.train.tools.policies import Evaluate, Unfinished

_DIGITS = 6
_SEED_KEY = re.compile(r"(^|\.)seed$")
_FEWEST_SEEDS = 3
_SECONDS_BETWEEN_STALL_CHECKS = 60


class Evaluated(NamedTuple):
    """Each run's value of one metric in each episode, by the run's name. A run that could not be scored is missing."""

    metric: str
    values: dict[str, list[float]]
    warnings: list[str]


def group_by_seed(runs: Sequence[Run], differences: Sequence[Difference]) -> list[list[str]]:
    """The runs' names, together where only the seed differs. A run whose seed is unknown or repeated is alone."""
    groups: dict[object, dict[int | None, str]] = {}
    for index, run in enumerate(runs):
        settings = tuple(each.values[index] for each in differences if not _SEED_KEY.search(each.key))
        seed = run.seed()
        is_alone = seed is None or seed in groups.get(settings, {})
        groups.setdefault(run.name if is_alone else settings, {})[seed] = run.name
    return [list(group.values()) for group in groups.values()]


def evaluate_alike(compared: Sequence[Run], groups: list[list[str]], command: CompareRuns, runs: Runs) -> Evaluated:
    """Evaluate each run, without the overrides of the env and its reward in which they differ.

    All groups play the same episodes. Within a group each run has its own, so that they count as more evidence.
    """
    tag = command.tag
    place_in_group = {name: place for group in groups for place, name in enumerate(group)}
    overrides = [{word for word in run.overrides() if defines_evaluation(word.partition("=")[0])} for run in compared]
    differing = sorted({word.partition("=")[0] for word in set.union(*overrides) - set.intersection(*overrides)})
    warnings = (
        [f"The runs differ in {join_names(differing)}, so all are evaluated at the default."] if differing else []
    )
    played: dict[str, list[Episode]] = {}
    for run in compared:
        seed = limits.EVALUATION_SEED + place_in_group[run.name] * command.episodes
        request = Evaluate(
            run_name=run.name,
            seed=seed,
            episodes=command.episodes,
            script=command.script,
            timeout=_SECONDS_BETWEEN_STALL_CHECKS,
        )
        try:
            while isinstance(result := runs.evaluate(request, without=differing), Unfinished):
                runs.fail_if_stalled(result)
        except (NotFoundError, JobFailedError) as error:
            warnings.append(f"{run.name} is not ranked: {error.message}")
            continue
        played[run.name] = runs.episodes(result)
        reported = played[run.name][0]
        if tag and not find_metric(tag, reported):
            message = f"the evaluation of {run.name} has no metric {short_repr(tag)}"
            raise NotFoundError(message, choices_hint(tag, reported, "metrics", most=30))
    if not played:
        raise NotFoundError("none of the runs could be evaluated", warnings[-1])

    metric = tag or ("success" if all("success" in each[0] for each in played.values()) else "return")
    values = {}
    for name, rows in played.items():
        column = [row.get(find_metric(metric, rows[0]) or "", math.nan) for row in rows]
        if all(map(math.isfinite, column)):
            values[name] = column
        else:
            warnings.append(f"{name} is not ranked: {metric} is missing or not finite in some of its episodes.")
    return Evaluated(find_metric(metric, next(iter(played.values()))[0]) or metric, values, warnings)


def rank(groups: list[list[str]], values: Mapping[str, list[float]], metric: str | None = None) -> list[SeedGroup]:
    """Rank the groups, highest first.

    Args:
        values: For each run, its episodes' values of `metric`. With no metric, it is the one final value of its curve.
    """
    ranked = []
    for names in filter(None, ([name for name in group if name in values] for group in groups)):
        seed_means = [mean(values[name]) for name in names]
        _, low, high = _over_episodes(metric, [values[name] for name in names]) if metric else mean_interval(seed_means)
        interval = None if low is None or high is None else (significant(low, _DIGITS), significant(high, _DIGITS))
        rounded = [significant(value, _DIGITS) for value in seed_means]
        ranked.append(SeedGroup(names, rounded, significant(mean(seed_means), _DIGITS), interval))
    return sorted(ranked, key=lambda group: -group.mean)


def describe_group(group: SeedGroup) -> str:
    """A group as an entry of a ranking."""
    interval = f" ({group.interval[0]:.3g} to {group.interval[1]:.3g})" if group.interval else ""
    seeds = f" and {len(group.run_names) - 1} more seed(s)" if len(group.run_names) > 1 else ""
    return f"{group.run_names[0]}{seeds} {group.mean:.4g}{interval}"


def trust_in(ranked: list[SeedGroup], evaluated: Evaluated | None = None) -> str:
    """Whether the first of a ranking is ahead of the second by more than the luck of their seeds."""
    if len(ranked) < 2:
        return "Nothing but the seed is known to differ between the ranked runs." if ranked else ""
    first, second = ranked[:2]
    if min(len(first.values), len(second.values)) < _FEWEST_SEEDS:
        return (
            f"With fewer than {_FEWEST_SEEDS} seeds of each setting, a difference may be only the luck of the seed. "
            "Repeat the runs with other seeds."
        )
    gap, half_width = first.mean - second.mean, pooled_margin(first.values, second.values)
    if evaluated:  # A few seeds may agree by chance, and are then no surer than their episodes.
        sides = (
            _over_episodes(evaluated.metric, [evaluated.values[name] for name in group.run_names], with_seeds=False)
            for group in (first, second)
        )
        change, low, _ = difference(*sides)
        half_width = max(half_width, change - (change if low is None else low))
    lead = f"The first leads the second by {gap:.3g} ({gap - half_width:.3g} to {gap + half_width:.3g})"
    if gap <= half_width:
        return f"{lead}, which the luck of the seeds could explain."
    return f"{lead}. That interval does not allow for the first having been picked from {len(ranked)} settings."


def _over_episodes(metric: str, seeds: list[list[float]], with_seeds: bool = True) -> Interval:
    pooled = list(chain(*seeds))
    is_a_rate = is_rate(metric, pooled)
    interval = rate_interval(round(sum(pooled)), len(pooled)) if is_a_rate else mean_interval(pooled)
    return widened_by_seeds(interval, [mean(seed) for seed in seeds], is_a_rate) if with_seeds else interval
