"""The points of one tag."""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise


@dataclass
class Series:
    """Steps never fall. `odd` lists the indices of the values that are NaN or infinite."""

    steps: "array[int]" = field(default_factory=lambda: array("q"))
    values: "array[float]" = field(default_factory=lambda: array("d"))
    odd: list[int] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.steps)

    def finite(self) -> "Series":
        if not self.odd:
            return self
        kept = Series()
        for before, after in pairwise([-1, *self.odd, len(self)]):
            kept.steps += self.steps[before + 1 : after]
            kept.values += self.values[before + 1 : after]
        return kept

    def between(self, after: float, until: float) -> "Series":
        """The points after one step, up to and with another."""
        start, end = bisect_right(self.steps, after), bisect_right(self.steps, until)
        odd = [index - start for index in self.odd if start <= index < end]
        return Series(self.steps[start:end], self.values[start:end], odd)

    def without(self, spans: Iterable[tuple[float, float]]) -> "Series":
        """All but the points that `between` gives for each span."""
        parts, since = [], -math.inf
        for after, until in sorted(spans):
            parts.append(self.between(since, after))
            since = max(since, until)
        return latest([part for part in (*parts, self.between(since, math.inf)) if part]) if parts else self

    def thinned(self, most: int) -> list[int]:
        """The indices of at most `most` points: the ends, the first non-finite one, and each stretch's extremes."""
        if len(self) <= most:
            return list(range(len(self)))
        chosen = list(dict.fromkeys([len(self) - 1, *self.odd[:1], 0]))[:most]
        values = self.values
        if self.odd:  # NaN would upset min and max.
            values, filler = values[:], next((value for value in values if math.isfinite(value)), 0.0)
            for index in self.odd:
                values[index] = values[index - 1] if index else filler
        stretches = (most - len(chosen)) // 2
        for start, end in pairwise(len(self) * n // stretches for n in range(stretches + 1) if stretches):
            stretch = values[start:end].tolist()
            chosen += (self._finite_near(start + stretch.index(pick(stretch))) for pick in (min, max))
        if not stretches and len(chosen) < most:
            middle = (values[0] + values[-1]) / 2
            chosen.append(values.index(max(min(values), max(values), key=lambda value: abs(value - middle))))
        return sorted(set(chosen))

    def _finite_near(self, index: int) -> int:
        """The first finite point for one that comes before it. Elsewhere a filler never wins over what it copies."""
        leading = next((count for count, odd in enumerate(self.odd) if count != odd), len(self.odd))
        return max(index, leading) if leading < len(self) else index


def add_point(pieces: list[Series], step: int, value: float) -> None:
    """A step that goes back begins a new piece."""
    if not pieces or step < pieces[-1].steps[-1]:
        pieces.append(Series())
    piece = pieces[-1]
    if not math.isfinite(value):
        piece.odd.append(len(piece))
    piece.steps.append(step)
    piece.values.append(value)


def attempts(pieces: Iterable[Series]) -> Iterator[Series]:
    """Joins pieces that follow on. A new attempt begins where a piece goes back, or repeats the last step."""
    group: list[Series] = []
    for piece in pieces:
        if group and piece.steps[0] <= group[-1].steps[-1]:
            yield latest(group)
            group = []
        group.append(piece)
    if group:
        yield latest(group)


def latest(pieces: list[Series]) -> Series:
    """As TensorBoard shows restarts: each piece replaces what the earlier ones had from its first step on."""
    if len(pieces) == 1:
        return pieces[0]
    whole = Series()
    for piece in pieces:
        kept = bisect_left(whole.steps, piece.steps[0])
        del whole.steps[kept:], whole.values[kept:], whole.odd[bisect_left(whole.odd, kept) :]
        whole.steps += piece.steps
        whole.values += piece.values
        whole.odd += [kept + index for index in piece.odd]
    return whole


def spelled(value: float) -> str:
    """A value that JSON cannot carry, in words."""
    return "NaN" if math.isnan(value) else "inf" if value > 0 else "-inf"
