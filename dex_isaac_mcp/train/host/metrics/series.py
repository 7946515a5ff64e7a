"""The points of one metric, and how the pieces that restarts leave are joined."""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise


@dataclass
class Series:
    """Points whose steps never fall. `non_finite` lists the indices of the values that are NaN or infinite."""

    steps: "array[int]" = field(default_factory=lambda: array("q"))
    values: "array[float]" = field(default_factory=lambda: array("d"))
    non_finite: list[int] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.steps)

    def finite(self) -> "Series":
        """Give the points whose values are finite."""
        if not self.non_finite:
            return self
        kept = Series()
        for before, after in pairwise([-1, *self.non_finite, len(self)]):
            kept.steps += self.steps[before + 1 : after]
            kept.values += self.values[before + 1 : after]
        return kept

    def between(self, after: float, until: float) -> "Series":
        """Give the points after one step, up to and including another."""
        start = bisect_right(self.steps, after)
        end = bisect_right(self.steps, until)
        non_finite = [index - start for index in self.non_finite if start <= index < end]
        return Series(self.steps[start:end], self.values[start:end], non_finite)

    def without(self, spans: Iterable[tuple[float, float]]) -> "Series":
        """Give all but the points that `between` gives for each span."""
        parts = []
        kept_from = -math.inf
        for after, until in sorted(spans):
            parts.append(self.between(kept_from, after))
            kept_from = max(kept_from, until)
        if not parts:
            return self
        parts.append(self.between(kept_from, math.inf))
        return merge_pieces([part for part in parts if part])

    def thinned(self, most: int) -> list[int]:
        """Choose the indices of at most `most` points that keep the curve's shape.

        They are the two ends, the first non-finite point, and the lowest and highest point of each of equal buckets.
        """
        if len(self) <= most:
            return list(range(len(self)))
        chosen = list(dict.fromkeys([len(self) - 1, *self.non_finite[:1], 0]))[:most]
        values = self._comparable_values()
        buckets = (most - len(chosen)) // 2
        for number in range(buckets):
            start = len(self) * number // buckets
            bucket = values[start : len(self) * (number + 1) // buckets].tolist()
            for extreme in (min(bucket), max(bucket)):
                chosen.append(self._skip_leading_non_finite(start + bucket.index(extreme)))
        if not buckets and len(chosen) < most:  # There is room for one more: the point furthest from the ends' mean.
            middle = (values[0] + values[-1]) / 2
            furthest = max(min(values), max(values), key=lambda value: abs(value - middle))
            chosen.append(values.index(furthest))
        return sorted(set(chosen))

    def _comparable_values(self) -> "array[float]":
        """NaN would upset min and max, so a non-finite value gets the one before it, or else the first finite one."""
        if not self.non_finite:
            return self.values
        values = self.values[:]
        first_finite = next((value for value in values if math.isfinite(value)), 0.0)
        for index in self.non_finite:
            values[index] = values[index - 1] if index else first_finite
        return values

    def _skip_leading_non_finite(self, index: int) -> int:
        """Move an index that lies before the first finite point onto it. Later, a value comes before its copies."""
        leading = next(
            (count for count, position in enumerate(self.non_finite) if count != position), len(self.non_finite)
        )
        return max(index, leading) if leading < len(self) else index


def add_point(pieces: list[Series], step: int, value: float) -> None:
    """Append a point to the last piece. A step that goes back begins a new piece."""
    if not pieces or step < pieces[-1].steps[-1]:
        pieces.append(Series())
    piece = pieces[-1]
    if not math.isfinite(value):
        piece.non_finite.append(len(piece))
    piece.steps.append(step)
    piece.values.append(value)


def split_attempts(pieces: Iterable[Series]) -> Iterator[Series]:
    """Join the pieces that follow on from each other. A new attempt begins where one goes back or repeats a step."""
    group: list[Series] = []
    for piece in pieces:
        if group and piece.steps[0] <= group[-1].steps[-1]:
            yield merge_pieces(group)
            group = []
        group.append(piece)
    if group:
        yield merge_pieces(group)


def merge_pieces(pieces: list[Series]) -> Series:
    """Join pieces as TensorBoard shows restarts: each replaces what the earlier ones had from its first step on."""
    if len(pieces) == 1:
        return pieces[0]
    whole = Series()
    for piece in pieces:
        kept = bisect_left(whole.steps, piece.steps[0])
        del whole.steps[kept:]
        del whole.values[kept:]
        del whole.non_finite[bisect_left(whole.non_finite, kept) :]
        whole.steps += piece.steps
        whole.values += piece.values
        whole.non_finite += [kept + index for index in piece.non_finite]
    return whole


def non_finite_text(value: float) -> str:
    """Write a value that JSON cannot carry: "NaN", "inf" or "-inf"."""
    if math.isnan(value):
        return "NaN"
    return "inf" if value > 0 else "-inf"
