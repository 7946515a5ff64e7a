"""Confidence intervals, and a test for a trend. By hand, because the host has no SciPy; the tests compare with it."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import groupby, pairwise
from statistics import NormalDist, correlation, linear_regression
from typing import NamedTuple

from dex_isaac_mcp.core.estimates import Trend

_FALSE_ALARMS = 0.02
_LEAP, _LEAP_OF_A_WALK = 6, 11  # In standard deviations of the plateau. One random walk in 100 passes the second.
_STEADY = 0.977  # Spearman's correlation with time, which two random walks in 100 pass at any length.
_SLOW_WAVES, _SLOW_SHARE, _FEWEST_TO_SETTLE = 7, 0.35, 18
_FEWEST_POINTS, _MOST_POINTS = 8, 400


class Interval(NamedTuple):
    """A mean with its confidence interval, at 95% unless a `level` is given. One sample gives no bounds."""

    mean: float
    low: float | None
    high: float | None


def mean(values: Sequence[float]) -> float:
    """The arithmetic mean. Each value is divided first, so that a sum of huge values cannot overflow."""
    return math.fsum(value / len(values) for value in values)


def standard_deviation(values: Sequence[float]) -> float:
    """The sample standard deviation, of two values or more."""
    centre = mean(values)
    return math.hypot(*(value - centre for value in values)) / math.sqrt(len(values) - 1)


def mean_interval(values: Sequence[float], level: float = 0.05) -> Interval:
    """The mean, with Student's t interval. `level` is the chance that the interval misses."""
    centre = mean(values)
    count = len(values)
    if count < 2:
        return Interval(centre, None, None)
    half = t_critical(count - 1, level) * standard_deviation(values) / math.sqrt(count)
    return Interval(centre, centre - half, centre + half)


@cache
def t_critical(freedom: int, level: float = 0.05) -> float:
    """The two-sided critical value of Student's t distribution, for these degrees of freedom."""
    low, high = 0.0, 1.0
    while t_tail_probability(high, freedom) > level:
        low, high = high, 2 * high
    for _ in range(36):
        middle = (low + high) / 2
        if t_tail_probability(middle, freedom) > level:
            low = middle
        else:
            high = middle
    return low


def difference(first: Interval, second: Interval) -> Interval:
    """The interval of `first` minus `second`, by the MOVER method. For two Wilson intervals, this is Newcombe's."""
    centre = first.mean - second.mean
    if first.low is None or first.high is None or second.low is None or second.high is None:
        return Interval(centre, None, None)
    below = math.hypot(first.mean - first.low, second.high - second.mean)
    above = math.hypot(first.high - first.mean, second.mean - second.low)
    return Interval(centre, centre - below, centre + above)


def pooled_margin(first: Sequence[float], second: Sequence[float]) -> float:
    """Half the width of the pooled t interval for the difference of two means. It is 0 with one value in each group."""
    freedom = len(first) + len(second) - 2
    if not freedom:
        return 0.0
    scatter = math.hypot(*(value - mean(group) for group in (first, second) for value in group))
    return t_critical(freedom) * scatter * math.sqrt((1 / len(first) + 1 / len(second)) / freedom)


def widened_by_seeds(over_episodes: Interval, seed_means: Sequence[float], is_rate: bool) -> Interval:
    """The interval that covers both the episodes' and that of the seeds' means. A rate's is within 0 and 1."""
    _, low, high = mean_interval(seed_means)
    if low is None or high is None or over_episodes.low is None or over_episodes.high is None:
        return over_episodes
    if is_rate:
        low, high = max(low, 0), min(high, 1)
    return Interval(over_episodes.mean, min(low, over_episodes.low), max(high, over_episodes.high))


def rate_interval(successes: int, count: int, level: float = 0.05) -> Interval:
    """A success rate, with the Wilson score interval, which keeps a width at 0% and at 100%."""
    z = NormalDist().inv_cdf(1 - level / 2)
    centre = (successes + z**2 / 2) / (count + z**2)
    half = z * math.sqrt(successes * (count - successes) / count + z**2 / 4) / (count + z**2)
    return Interval(successes / count, centre - half if successes else 0.0, min(centre + half, 1.0))


def t_tail_probability(t: float, freedom: float) -> float:
    """P(|T| > t) for Student's distribution. With t = sqrt(freedom) * tan(x), the density is a power of cos(x)."""
    if abs(t) > 40 and freedom > 30:
        return 0.0
    top = math.atan(abs(t) / math.sqrt(freedom))
    panels = 200
    weights = (1, *(4, 2) * (panels // 2 - 1), 4, 1)  # Simpson's rule.
    area = sum(w * math.cos(top * i / panels) ** (freedom - 1) for i, w in enumerate(weights)) * top / (3 * panels)
    return max(0.0, 1 - 2 * area * math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)) / math.pi**0.5)


def trend(values: Sequence[float]) -> Trend:
    """Classify a curve. It is `rising` or `falling` if neither noise nor a random walk is likely to have made it.

    That takes one of three things: a slope with only quick noise around it, a leap from or to a plateau, or a very
    steady climb or fall. A change that is more than noise, but is none of those, is `wandering`.
    """
    if len(values) < _FEWEST_POINTS:
        return "too_short"
    if len(values) > _MOST_POINTS:
        edges = [len(values) * n // _MOST_POINTS for n in range(_MOST_POINTS + 1)]
        values = [sum(values[start:end]) / (end - start) for start, end in pairwise(edges)]
    late_leap, late_is_sure = _leap_at_end(values)
    early_leap, early_is_sure = _leap_at_end(values[::-1])
    slope = _significant_slope(values)
    if late_is_sure:
        return _direction(late_leap)
    if early_is_sure:
        return _direction(-early_leap)
    if slope:
        if _has_only_quick_noise(values):
            return _direction(slope)
        rank_correlation = correlation(_centred_ranks(values), range(len(values)))
        if abs(rank_correlation) > _STEADY:
            return _direction(rank_correlation)
    return "wandering" if late_leap or early_leap or slope else "flat"


def _direction(change: float) -> Trend:
    return "rising" if change > 0 else "falling"


def _leap_at_end(values: Sequence[float]) -> tuple[float, bool]:
    """The change from the first half to the last few points, and whether it is too large for a random walk.

    The change is 0 if noise could explain it.
    """
    early = values[: len(values) // 2]
    closing = sorted(values[-max(3, len(values) // 20) :])
    leap = closing[len(closing) // 2] - mean(early)
    scatter = standard_deviation(early) + 1e-9 * abs(early[0])
    if len(early) < _FEWEST_POINTS or abs(leap) <= _LEAP * scatter:
        return 0.0, False
    return leap, abs(leap) > _LEAP_OF_A_WALK * scatter or _has_only_quick_noise(early)


def _has_only_quick_noise(values: Sequence[float]) -> bool:
    """Whether the residuals of a straight line are quick noise. Those of a random walk are mostly slow waves."""
    count = len(values)
    if count < _FEWEST_TO_SETTLE:
        return False
    largest = max(map(abs, values)) or 1  # Squares of the values themselves could overflow.
    scaled = [value / largest for value in values]
    slope, start = linear_regression(range(count), scaled)
    residuals = [value - start - slope * index for index, value in enumerate(scaled)]
    slow_power = 0.0
    for wave in range(2, 2 + min(_SLOW_WAVES, count // 3)):  # Those of a cosine transform. The line took the first.
        terms = (value * math.cos(math.pi * wave * (index + 0.5) / count) for index, value in enumerate(residuals))
        slow_power += sum(terms) ** 2
    return 2 * slow_power / count < _SLOW_SHARE * sum(value**2 for value in residuals)


def _significant_slope(values: Sequence[float]) -> float:
    """The slope of the values' ranks, or 0 if noise could have made it. Ranks keep one spike from making a slope.

    Logged rewards are running means, whose neighbours are alike. The number of points is therefore discounted by
    the lag-one autocorrelation of the residuals.
    """
    ranks = _centred_ranks(values)
    count = len(values)
    places = [index - (count - 1) / 2 for index in range(count)]
    spread = sum(place**2 for place in places)
    slope = sum(rank * place for rank, place in zip(ranks, places, strict=True)) / spread
    residuals = [rank - slope * place for rank, place in zip(ranks, places, strict=True)]
    scatter = sum(value**2 for value in residuals)
    if scatter > 1e-9:
        autocorrelation = sum(a * b for a, b in pairwise(residuals)) / scatter
        autocorrelation += (1 + 4 * autocorrelation) / count  # The estimate is biased low by that much.
        autocorrelation = min(max(autocorrelation, 0), 0.999)
        effective = max(count * (1 - autocorrelation) / (1 + autocorrelation), 4)
        t = slope / math.sqrt(scatter / (count - 2) / spread * count / effective)
        if t_tail_probability(t, effective - 2) > _FALSE_ALARMS:
            return 0.0
    return slope


def _centred_ranks(values: Sequence[float]) -> list[float]:
    ranks = [0.0] * len(values)
    below = 0
    for _, group in groupby(sorted(range(len(values)), key=values.__getitem__), key=values.__getitem__):
        tied = list(group)
        for index in tied:
            ranks[index] = below + (len(tied) - len(values)) / 2
        below += len(tied)
    return ranks
