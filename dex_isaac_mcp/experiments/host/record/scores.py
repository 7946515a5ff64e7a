"""A criterion applied to evaluations, and to the difference between two. An evaluation is the episodes of one seed."""

import math
from dataclasses import replace
from itertools import chain
from typing import Literal

from dex_isaac_mcp.core.metric_names import find_metric
from dex_isaac_mcp.core.rounding import significant
from dex_isaac_mcp.core.stats import Interval, difference, mean, mean_interval, pooled_margin, rate_interval
from dex_isaac_mcp.experiments.tools.conditions import Criterion
from dex_isaac_mcp.experiments.tools.results import Score
from dex_isaac_mcp.train.host.runs.episodes import Episode, is_rate

Evaluations = list[list[Episode]]
Role = Literal["goal", "guard", "expect"]


def score(criterion: Criterion, role: Role, evaluations: Evaluations, parent: Evaluations | None = None) -> Score:
    """It passes where every seed does. What was not measured in every episode does not pass."""
    if not (samples := _samples(criterion, evaluations)):
        return Score(str(criterion), role, None, None, passes=False, sure=False)
    whole, seeds = _estimate(criterion, [*chain(*samples)]), [_estimate(criterion, each) for each in samples]
    passes = all(criterion.is_met_by(each.mean) for each in seeds)
    ends = [[end is not None and criterion.is_met_by(end) == passes for end in each[1:]] for each in seeds]
    result = Score(
        str(criterion),
        role,
        tidy(whole.mean),
        _bounds(_across(whole, [each.mean for each in seeds], _is_rate(criterion, [*chain(*samples)]))),
        passes,
        sure=(all if passes else any)(map(all, ends)),
        gap=None if passes else tidy(max(criterion.sign * (criterion.target - each.mean) for each in seeds)),
        by_seed=tuple(tidy(each.mean) for each in seeds) if seeds[1:] else None,
    )
    if not (parent and (theirs := _samples(criterion, parent))):
        return result
    centre, low, high = difference(whole, _estimate(criterion, [*chain(*theirs)]))
    if low is not None and high is not None:  # Seeds that disagree widen what the episodes alone would say.
        margin = pooled_margin([each.mean for each in seeds], list(map(mean, theirs)))
        low, high = min(low, centre - margin), max(high, centre + margin)
    return replace(result, change=tidy(centre), change_interval=_bounds(Interval(centre, low, high)))


def gain(criterion: Criterion, scored: Score) -> tuple[float, float]:
    """The least and the most by which it may be better than the parent."""
    low, high = sorted(criterion.sign * end for end in scored.change_interval or (-math.inf, math.inf))
    return low, high


def in_words(scored: Score) -> str:
    if scored.value is None:
        return f"{scored.criterion}: not measured"
    text = f"{scored.criterion}: {scored.value:.3g}{span(scored.interval)}"
    return text if scored.change is None else f"{text}, a change of {scored.change:+.3g}{span(scored.change_interval)}"


def span(interval: tuple[float, float] | None) -> str:
    return f" ({interval[0]:.3g} to {interval[1]:.3g})" if interval else ""


def tidy(value: float) -> float:
    return significant(value, 5)


def _samples(criterion: Criterion, evaluations: Evaluations) -> list[list[float]] | None:
    samples = []
    for episodes in evaluations:
        key = find_metric(criterion.metric, episodes[0]) or ""
        if not all(map(math.isfinite, values := [each.get(key, math.nan) for each in episodes])):
            return None
        samples.append(values if criterion.share is None else [float(criterion.holds_for(each)) for each in values])
    return samples


def _across(whole: Interval, means: list[float], is_bounded: bool) -> Interval:
    """The wider of the episodes' interval and the seeds'."""
    _, low, high = mean_interval(means)
    if low is None or high is None or whole.low is None or whole.high is None:
        return whole
    low, high = (max(low, 0), min(high, 1)) if is_bounded else (low, high)
    return Interval(whole.mean, min(low, whole.low), max(high, whole.high))


def _is_rate(criterion: Criterion, values: list[float]) -> bool:
    key = find_metric(criterion.metric, ("return", "length")) or criterion.metric
    return criterion.share is not None or is_rate(key, values)


def _estimate(criterion: Criterion, values: list[float]) -> Interval:
    if _is_rate(criterion, values):
        return rate_interval(round(sum(values)), len(values))
    if len(set(values)) == 1:  # Summing could put it a hair from a goal that it meets exactly.
        return Interval(values[0], *[values[0] if values[1:] else None] * 2)
    return mean_interval(values)._replace(mean=math.fsum(values) / len(values))


def _bounds(interval: Interval) -> tuple[float, float] | None:
    return None if interval.low is None or interval.high is None else (tidy(interval.low), tidy(interval.high))
