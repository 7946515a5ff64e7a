"""Applies a criterion to an experiment's evaluations, and measures the change from its parent's."""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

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
from dex_isaac_mcp.experiments.host.record.records import Revision
from dex_isaac_mcp.experiments.tools.conditions import Criterion
from dex_isaac_mcp.experiments.tools.results import Role, Score
from dex_isaac_mcp.train.host.runs.episodes import Episode, is_rate

Evaluations = list[list[Episode]]
"""The evaluation episodes of an experiment, with one list for each seed."""

DIGITS = 5  # The significant digits of a reported score.


class Improvement(NamedTuple):
    """The 95% interval of a change from the parent, signed so that more is better."""

    least: float
    most: float


def score(criterion: Criterion, role: Role, evaluations: Evaluations, parent: Evaluations | None = None) -> Score:
    """Score one criterion. It passes if every seed does, and never if some episode lacks a finite value."""
    samples = samples_of(criterion, evaluations)
    if not samples:
        return Score(str(criterion), role, value=None, interval=None, passes=False, sure=False)
    pooled = list(chain(*samples))
    overall = estimate(criterion, pooled)
    seeds = [estimate(criterion, values) for values in samples]
    seed_means = [seed.mean for seed in seeds]
    passes = all(map(criterion.is_met_by, seed_means))
    agreeing = [_interval_agrees(criterion, seed, passes) for seed in seeds]
    worst_gap = max(criterion.sign * (criterion.target - seed_mean) for seed_mean in seed_means)
    result = Score(
        str(criterion),
        role,
        value=significant(overall.mean, DIGITS),
        interval=_bounds(widened_by_seeds(overall, seed_means, is_rate_criterion(criterion, pooled))),
        passes=passes,
        sure=all(agreeing) if passes else any(agreeing),  # One seed that surely fails is enough to fail surely.
        gap=None if passes else significant(worst_gap, DIGITS),
        by_seed=tuple(significant(seed_mean, DIGITS) for seed_mean in seed_means) if len(seeds) > 1 else None,
        passing_seeds=sum(map(criterion.is_met_by, seed_means)) if len(seeds) > 1 else None,
    )
    parent_samples = samples_of(criterion, parent) if parent else None
    if not parent_samples:
        return result
    parent_means = [mean(values) for values in parent_samples]
    if len(parent_means) > 1:
        result = replace(result, parent_by_seed=tuple(significant(value, DIGITS) for value in parent_means))
    change, low, high = difference(overall, estimate(criterion, list(chain(*parent_samples))))
    if low is not None and high is not None:  # Seeds that disagree widen what the episodes alone would say.
        half_width = pooled_margin(seed_means, parent_means)
        low, high = min(low, change - half_width), max(high, change + half_width)
    return replace(result, change=significant(change, DIGITS), change_interval=_bounds(Interval(change, low, high)))


def score_goal(goal: Revision, evaluations: Evaluations) -> list[Score]:
    """Score a goal's criteria, and then its guards."""
    criteria = [score(criterion, "goal", evaluations) for criterion in goal.criteria]
    return criteria + [score(guard, "guard", evaluations) for guard in goal.guards]


def margin(criterion: Criterion, value: float | None) -> float:
    """By how much a value passes, as a share of the target. It is negative if it fails, and -inf if it is missing."""
    if value is None:
        return -math.inf
    return criterion.sign * (value - criterion.target) / (abs(criterion.target) or 1)


def improvement(criterion: Criterion, scored: Score) -> Improvement:
    """How much better than its parent an experiment may be. With no interval of change, it may be anything."""
    ends = scored.change_interval or (-math.inf, math.inf)
    return Improvement(*sorted(criterion.sign * end for end in ends))


def describe_score(scored: Score) -> str:
    """A score as text, such as `success >= 0.8: 0.6 (0.5 to 0.69), a change of +0.4 (0.27 to 0.51)`."""
    if scored.value is None:
        return f"{scored.criterion}: not measured"
    text = f"{scored.criterion}: {scored.value:.3g}{interval_text(scored.interval)}"
    if scored.change is None:
        return text
    change = f"{scored.change:+.3g}{interval_text(scored.change_interval)}{p_value_text(scored.p_value)}"
    return f"{text}, a change of {change}"


def describe_seeds(scored: Score) -> str:
    """The values that a score and its change are of, or nothing if there is one seed a side."""
    sides = (("by seed", scored.by_seed), ("the parent's", scored.parent_by_seed))
    return "".join(f"; {label} {', '.join(f'{value:.3g}' for value in side)}" for label, side in sides if side)


def p_value_text(p_value: float | None) -> str:
    """A p-value after a comma, to follow a change."""
    if p_value is None:
        return ""
    return ", p < 1e-06" if p_value < 1e-6 else f", p = {p_value:.2g}"


def describe_scores(scores: Iterable[Score]) -> str:
    """Several scores as text, each once."""
    return "; ".join(dict.fromkeys(map(describe_score, scores)))


def interval_text(interval: tuple[float, float] | None) -> str:
    """An interval in brackets, with a space before it, to follow a value."""
    return f" ({interval[0]:.3g} to {interval[1]:.3g})" if interval else ""


def samples_of(criterion: Criterion, evaluations: Evaluations) -> list[list[float]] | None:
    """For each seed, each episode's metric; or for a share, 1 or 0. None if any value is missing or not finite."""
    samples = []
    for episodes in evaluations:
        key = find_metric(criterion.metric, episodes[0]) or ""
        values = [episode.get(key, math.nan) for episode in episodes]
        if not all(map(math.isfinite, values)):
            return None
        samples.append(values if criterion.share is None else [float(criterion.holds_for(value)) for value in values])
    return samples


def _interval_agrees(criterion: Criterion, seed: Interval, passes: bool) -> bool:
    return all(end is not None and criterion.is_met_by(end) == passes for end in (seed.low, seed.high))


def is_rate_criterion(criterion: Criterion, values: list[float]) -> bool:
    """Whether each episode either passes or fails, so that their mean is a rate."""
    key = find_metric(criterion.metric, ("return", "length")) or criterion.metric
    return criterion.share is not None or is_rate(key, values)


def estimate(criterion: Criterion, values: list[float], level: float = 0.05) -> Interval:
    """The mean of one list of `samples_of`, with an interval that misses with the chance `level`."""
    if is_rate_criterion(criterion, values):
        return rate_interval(round(sum(values)), len(values), level)
    if len(set(values)) == 1:  # Rounding in a sum could make it just miss a goal that it meets exactly.
        bound = values[0] if len(values) > 1 else None
        return Interval(values[0], bound, bound)
    return mean_interval(values, level)._replace(mean=math.fsum(values) / len(values))


def _bounds(interval: Interval) -> tuple[float, float] | None:
    if interval.low is None or interval.high is None:
        return None
    return significant(interval.low, DIGITS), significant(interval.high, DIGITS)
