"""Confidence intervals, and a test for a trend. By hand, because the host has no SciPy; the tests compare with it."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import groupby, pairwise
from statistics import correlation, linear_regression
from typing import NamedTuple

from dex_isaac_mcp.core.estimates import Trend

_Z95 = 1.959963984540054
_FALSE_ALARMS = 0.02
_LEAP, _LEAP_OF_A_WALK = 6, 11  # In standard deviations of the plateau. One random walk in 100 passes the second.
_STEADY = 0.977  # Spearman's correlation with time, which two random walks in 100 pass at any length.
_SLOW_WAVES, _SLOW_SHARE, _FEWEST_TO_SETTLE = 7, 0.35, 18
_FEWEST_POINTS, _MOST_POINTS = 8, 400


class Interval(NamedTuple):
    """95%. One sample has no bounds."""

    mean: float
    low: float | None
    high: float | None


def mean(values: Sequence[float]) -> float:
    return math.fsum(value / len(values) for value in values)


def standard_deviation(values: Sequence[float]) -> float:
    centre = mean(values)
    return math.hypot(*(value - centre for value in values)) / math.sqrt(len(values) - 1)


def mean_interval(values: Sequence[float]) -> Interval:
    """Student's."""
    centre, count = mean(values), len(values)
    if count < 2:
        return Interval(centre, None, None)
    half = t_critical(count - 1) * standard_deviation(values) / math.sqrt(count)
    return Interval(centre, centre - half, centre + half)


@cache
def t_critical(freedom: int) -> float:
    """The value that Student's distribution is beyond, either way, 5% of the time."""
    low, high = 1.9, 13.0
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if t_tail_probability(middle, freedom) > 0.05 else (low, middle)
    return low


def difference(first: Interval, second: Interval) -> Interval:
    """`first` less `second`, from their own intervals (MOVER). For two of Wilson's this is Newcombe's method."""
    centre = first.mean - second.mean
    if first.low is None or first.high is None or second.low is None or second.high is None:
        return Interval(centre, None, None)
    below = math.hypot(first.mean - first.low, second.high - second.mean)
    return Interval(centre, centre - below, centre + math.hypot(first.high - first.mean, second.mean - second.low))


def pooled_margin(first: Sequence[float], second: Sequence[float]) -> float:
    """Half the interval of the difference of two means that have one variance; 0 where nothing tells that."""
    if not (freedom := len(first) + len(second) - 2):
        return 0.0
    scatter = math.hypot(*(value - mean(group) for group in (first, second) for value in group))
    return t_critical(freedom) * scatter * math.sqrt((1 / len(first) + 1 / len(second)) / freedom)


def rate_interval(successes: int, count: int) -> Interval:
    """Wilson's, which stays honest at 0% and 100%."""
    centre = (successes + _Z95**2 / 2) / (count + _Z95**2)
    half = _Z95 * math.sqrt(successes * (count - successes) / count + _Z95**2 / 4) / (count + _Z95**2)
    return Interval(successes / count, centre - half if successes else 0.0, min(centre + half, 1.0))


def t_tail_probability(t: float, freedom: float) -> float:
    """P(|T| > t) for Student's distribution. With t = sqrt(freedom) * tan(x), the density is a power of cos(x)."""
    if abs(t) > 40 and freedom > 30:
        return 0.0
    top, panels = math.atan(abs(t) / math.sqrt(freedom)), 200
    weights = (1, *(4, 2) * (panels // 2 - 1), 4, 1)
    area = sum(w * math.cos(top * i / panels) ** (freedom - 1) for i, w in enumerate(weights)) * top / (3 * panels)
    return max(0.0, 1 - 2 * area * math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)) / math.pi**0.5)


def trend(values: Sequence[float]) -> Trend:
    """`rising` or `falling` where neither noise nor a random walk is likely to have made the change.

    That takes a slope with nothing but quick noise about it, a leap from a plateau or to one, or a very steady course.
    A change that is beyond noise, and is none of those, is `wandering`.
    """
    if len(values) < _FEWEST_POINTS:
        return "too_short"
    if len(values) > _MOST_POINTS:
        edges = [len(values) * n // _MOST_POINTS for n in range(_MOST_POINTS + 1)]
        values = [sum(values[start:end]) / (end - start) for start, end in pairwise(edges)]
    (late, late_is_sure), (early, early_is_sure) = _leap_at_end(values), _leap_at_end(values[::-1])
    slope = _sure_slope(values)
    if late_is_sure or early_is_sure:
        change = late if late_is_sure else -early
    elif slope and _is_settled(values):
        change = slope
    elif abs(steadiness := correlation(_centred_ranks(values), range(len(values))) if slope else 0) > _STEADY:
        change = steadiness
    else:
        return "wandering" if late or early or slope else "flat"
    return "rising" if change > 0 else "falling"


def _leap_at_end(values: Sequence[float]) -> tuple[float, bool]:
    """From the first half to the last few points, or 0 where noise could account for it; and whether no walk could."""
    closing, early = sorted(values[-max(3, len(values) // 20) :]), values[: len(values) // 2]
    leap, scatter = closing[len(closing) // 2] - mean(early), standard_deviation(early) + 1e-9 * abs(early[0])
    if len(early) < _FEWEST_POINTS or abs(leap) <= _LEAP * scatter:
        return 0.0, False
    return leap, abs(leap) > _LEAP_OF_A_WALK * scatter or _is_settled(early)


def _is_settled(values: Sequence[float]) -> bool:
    """Whether what a straight line leaves over is quick noise. A random walk leaves most of it in the slowest waves."""
    if (count := len(values)) < _FEWEST_TO_SETTLE:
        return False
    largest = max(map(abs, values)) or 1  # Squares of the values themselves could overflow.
    scaled = [value / largest for value in values]
    slope, start = linear_regression(range(count), scaled)
    left = [value - start - slope * index for index, value in enumerate(scaled)]
    slow = 0.0
    for wave in range(2, 2 + min(_SLOW_WAVES, count // 3)):  # Those of a cosine transform. The line took the first.
        slow += sum(each * math.cos(math.pi * wave * (index + 0.5) / count) for index, each in enumerate(left)) ** 2
    return 2 * slow / count < _SLOW_SHARE * sum(each**2 for each in left)


def _sure_slope(values: Sequence[float]) -> float:
    """Of the ranks, so that a spike cannot make one; 0 where noise could have.

    Logged rewards are running means, whose neighbours are alike. The number of points is therefore discounted by
    the lag-one correlation of what the slope leaves over.
    """
    ranks, count = _centred_ranks(values), len(values)
    places = [index - (count - 1) / 2 for index in range(count)]
    spread = sum(place**2 for place in places)
    slope = sum(rank * place for rank, place in zip(ranks, places, strict=True)) / spread
    left = [rank - slope * place for rank, place in zip(ranks, places, strict=True)]
    if (scatter := sum(each**2 for each in left)) > 1e-9:
        alike = sum(a * b for a, b in pairwise(left)) / scatter
        alike = min(max(alike + (1 + 4 * alike) / count, 0), 0.999)  # The estimate is biased low by that much.
        effective = max(count * (1 - alike) / (1 + alike), 4)
        t = slope / math.sqrt(scatter / (count - 2) / spread * count / effective)
        if t_tail_probability(t, effective - 2) > _FALSE_ALARMS:
            return 0.0
    return slope


def _centred_ranks(values: Sequence[float]) -> list[float]:
    ranks, below = [0.0] * len(values), 0
    for _, group in groupby(sorted(range(len(values)), key=values.__getitem__), key=values.__getitem__):
        tied = list(group)
        for index in tied:
            ranks[index] = below + (len(tied) - len(values)) / 2
        below += len(tied)
    return ranks
