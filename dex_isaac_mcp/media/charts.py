"""Describes what a plot shows. `plots` draws it, and is a separate module because matplotlib is slow to import."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from numpy.typing import ArrayLike

LineRole = Literal["reference", "before", "result", "x", "y", "z"]


class Line(NamedTuple):
    """A curve. Its role decides its style: a reference such as a target, an earlier result, the result itself,
    or one component of a vector.
    """

    label: str
    x: ArrayLike
    y: ArrayLike
    role: LineRole = "result"


class Span(NamedTuple):
    """A shaded range along one axis."""

    label: str
    low: float
    high: float


class Marker(NamedTuple):
    """A vertical line."""

    label: str
    x: float


@dataclass(frozen=True)
class Panel:
    """One pair of axes with its curves. Without a `y_range`, the y axis fits the curves."""

    title: str
    lines: Sequence[Line]
    y_label: str
    y_span: Span | None = None
    x_span: Span | None = None
    marker: Marker | None = None
    y_range: tuple[float, float] | None = None


@dataclass(frozen=True)
class Curves:
    """A grid of panels that share a legend. `wide_panels` suits a long motion."""

    title: str
    x_label: str
    panels: Sequence[Panel]
    log_x: bool = False
    wide_panels: bool = False


class HeatMapAxis(NamedTuple):
    """An axis of a heat map, with one tick for each row or column of cells."""

    label: str
    ticks: Sequence[float]


@dataclass(frozen=True)
class HeatMap:
    """A grid of coloured cells.

    Attributes:
        values: Indexed by x and then by y. A cell without a value is NaN.
        best: The x and y indices of the cell to draw a box around.
    """

    title: str
    x: HeatMapAxis
    y: HeatMapAxis
    values: ArrayLike
    best: tuple[int, int] | None
    lower_is_better: bool


Chart = Curves | HeatMap
