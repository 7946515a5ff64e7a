"""Confidence intervals, and a test for a trend. By hand, because the host has no SciPy; the tests compare with it."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import groupby, pairwise
from typing import NamedTuple

from dex_isaac_mcp.commands.statistics import Direction

_Z95 = 1.959963984540054
_FALSE_ALARMS = 0.02
_LEAP = 6  # In standard deviations of the plateau.
_FEWEST_POINTS, _MOST_POINTS = 8, 400


class Interval(NamedTuple):
    """95%. One sample has no bounds."""

    mean: float
    low: float | None
    high: float | None


def mean(values: Sequence[float]) -> float:
    return math.fsum(value / len(values) for value in values)


def deviation(values: Sequence[float]) -> float:
    centre = mean(values)
    return math.hypot(*(value - centre for value in values)) / math.sqrt(len(values) - 1)


def mean_interval(values: Sequence[float]) -> Interval:
    """Student's."""
    centre, count = mean(values), len(values)
    if count < 2:
        return Interval(centre, None, None)
    half = critical(count - 1) * deviation(values) / math.sqrt(count)
    return Interval(centre, centre - half, centre + half)


@cache
def critical(freedom: int) -> float:
    """The value that Student's distribution is beyond, either way, 5% of the time."""
    low, high = 1.9, 13.0
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if beyond(middle, freedom) > 0.05 else (low, middle)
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
    return critical(freedom) * scatter * math.sqrt((1 / len(first) + 1 / len(second)) / freedom)


def rate_interval(successes: int, count: int) -> Interval:
    """Wilson's, which stays honest at 0% and 100%."""
    centre = (successes + _Z95**2 / 2) / (count + _Z95**2)
    half = _Z95 * math.sqrt(successes * (count - successes) / count + _Z95**2 / 4) / (count + _Z95**2)
    return Interval(successes / count, centre - half if successes else 0.0, min(centre + half, 1.0))


def beyond(t: float, freedom: float) -> float:
    """P(|T| > t) for Student's distribution. With t = sqrt(freedom) * tan(x), the density is a power of cos(x)."""
    if abs(t) > 40 and freedom > 30:
        return 0.0
    top, panels = math.atan(abs(t) / math.sqrt(freedom)), 200
    weights = (1, *(4, 2) * (panels // 2 - 1), 4, 1)
    area = sum(w * math.cos(top * i / panels) ** (freedom - 1) for i, w in enumerate(weights)) * top / (3 * panels)
    return max(0.0, 1 - 2 * area * math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)) / math.pi**0.5)


def trend(values: Sequence[float]) -> Direction:
    """A leap from a plateau or to one, which fits a line too badly to count as a slope; or else a steady slope."""
    if len(values) < _FEWEST_POINTS:
        return "too_short"
    if len(values) > _MOST_POINTS:
        edges = [len(values) * n // _MOST_POINTS for n in range(_MOST_POINTS + 1)]
        values = [sum(values[start:end]) / (end - start) for start, end in pairwise(edges)]
    change = _leap_at_end(values) or -_leap_at_end(values[::-1]) or _sure_slope(values)
    return "rising" if change > 0 else "falling" if change < 0 else "flat"


def _leap_at_end(values: Sequence[float]) -> float:
    """From the first half to the last few points; 0 where noise could account for it."""
    closing, early = sorted(values[-max(3, len(values) // 20) :]), values[: len(values) // 2]
    leap = closing[len(closing) // 2] - mean(early)
    return leap * (len(early) >= _FEWEST_POINTS and abs(leap) > _LEAP * deviation(early) + 1e-9 * abs(early[0]))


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
        if beyond(t, effective - 2) > _FALSE_ALARMS:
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
