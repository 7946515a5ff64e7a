"""What a plot shows. `plots` draws it, and is apart from this because matplotlib is slow to import."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from numpy.typing import ArrayLike


class Line(NamedTuple):
    """The role gives its look: what was asked for, what it is compared with, or what came out."""

    label: str
    x: ArrayLike
    y: ArrayLike
    role: Literal["asked", "before", "result"] = "result"


@dataclass(frozen=True)
class Panel:
    """`band` shades a range of y, `mark` is a line at an x, and `shaded` a range of x. Each comes with its label."""

    title: str
    lines: Sequence[Line]
    y_label: str
    band: tuple[str, float, float] | None = None
    mark: tuple[str, float] | None = None
    shaded: tuple[str, float, float] | None = None
    y_range: tuple[float, float] | None = None


@dataclass(frozen=True)
class Curves:
    """A motion that `is_long` gets wide panels."""

    title: str
    x_label: str
    panels: Sequence[Panel]
    log_x: bool = False
    is_long: bool = False


@dataclass(frozen=True)
class HeatMap:
    """`values` has a row for each x, with NaN where there is none. `best` is a place in it."""

    title: str
    x: tuple[str, Sequence[float]]
    y: tuple[str, Sequence[float]]
    values: ArrayLike
    best: tuple[int, int] | None
    lower_is_better: bool


Chart = Curves | HeatMap
