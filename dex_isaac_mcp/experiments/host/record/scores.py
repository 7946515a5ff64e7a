"""Applies a criterion to an experiment's evaluations, and measures the change from its parent's."""

import math
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from dex_isaac_mcp.core.metric_names import find_metric
from dex_isaac_mcp.core.rounding import significant
from dex_isaac_mcp.core.stats import Interval, difference, mean, mean_interval, pooled_margin, rate_interval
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
    samples = _samples(criterion, evaluations)
    if not samples:
        return Score(str(criterion), role, value=None, interval=None, passes=False, sure=False)
    pooled = list(chain(*samples))
    overall = _estimate(criterion, pooled)
    seeds = [_estimate(criterion, values) for values in samples]
    seed_means = [seed.mean for seed in seeds]
    passes = all(map(criterion.is_met_by, seed_means))
    agreeing = [_interval_agrees(criterion, seed, passes) for seed in seeds]
    worst_gap = max(criterion.sign * (criterion.target - seed_mean) for seed_mean in seed_means)
    result = Score(
        str(criterion),
        role,
        value=significant(overall.mean, DIGITS),
        interval=_bounds(_widened_by_seeds(overall, seed_means, _is_rate(criterion, pooled))),
        passes=passes,
        sure=all(agreeing) if passes else any(agreeing),  # One seed that surely fails is enough to fail surely.
        gap=None if passes else significant(worst_gap, DIGITS),
        by_seed=tuple(significant(seed_mean, DIGITS) for seed_mean in seed_means) if len(seeds) > 1 else None,
    )
    parent_samples = _samples(criterion, parent) if parent else None
    if not parent_samples:
        return result
    change, low, high = difference(overall, _estimate(criterion, list(chain(*parent_samples))))
    if low is not None and high is not None:  # Seeds that disagree widen what the episodes alone would say.
        margin = pooled_margin(seed_means, [mean(values) for values in parent_samples])
        low, high = min(low, change - margin), max(high, change + margin)
    return replace(result, change=significant(change, DIGITS), change_interval=_bounds(Interval(change, low, high)))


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
    return f"{text}, a change of {scored.change:+.3g}{interval_text(scored.change_interval)}"


def interval_text(interval: tuple[float, float] | None) -> str:
    """An interval in brackets, with a space before it, to follow a value."""
    return f" ({interval[0]:.3g} to {interval[1]:.3g})" if interval else ""


def _samples(criterion: Criterion, evaluations: Evaluations) -> list[list[float]] | None:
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


def _widened_by_seeds(overall: Interval, seed_means: list[float], is_bounded: bool) -> Interval:
    """The interval that covers both the episodes' and the seeds'. A rate's is bounded by 0 and 1."""
    _, low, high = mean_interval(seed_means)
    if low is None or high is None or overall.low is None or overall.high is None:
        return overall
    if is_bounded:
        low, high = max(low, 0), min(high, 1)
    return Interval(overall.mean, min(low, overall.low), max(high, overall.high))


def _is_rate(criterion: Criterion, values: list[float]) -> bool:
    key = find_metric(criterion.metric, ("return", "length")) or criterion.metric
    return criterion.share is not None or is_rate(key, values)


def _estimate(criterion: Criterion, values: list[float]) -> Interval:
    if _is_rate(criterion, values):
        return rate_interval(round(sum(values)), len(values))
    if len(set(values)) == 1:  # Rounding in a sum could make it just miss a goal that it meets exactly.
        bound = values[0] if len(values) > 1 else None
        return Interval(values[0], bound, bound)
    return mean_interval(values)._replace(mean=math.fsum(values) / len(values))


def _bounds(interval: Interval) -> tuple[float, float] | None:
    if interval.low is None or interval.high is None:
        return None
    return significant(interval.low, DIGITS), significant(interval.high, DIGITS)
