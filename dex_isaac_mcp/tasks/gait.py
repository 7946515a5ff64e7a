"""Measures how a robot uses its feet, which tells walking from hopping, shuffling and falling forward."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.models.transforms import Array

GAIT_METRICS = ("single_support", "flight", "alternation", "footfalls", "duty", "least_duty")

_SHORTEST_SWING_SECONDS = 0.04  # A foot that was off the ground for less than this only bounced.


def landing_steps(is_down: Array, dt: float) -> Array:
    """The steps at which a foot comes down after a swing, and not after a bounce. The steps are `dt` seconds apart."""
    down = np.flatnonzero(is_down)
    steps_in_air = np.diff(down, prepend=-1) - 1
    return np.asarray(down[steps_in_air > _SHORTEST_SWING_SECONDS / dt + 1e-6])


class _Footfall(NamedTuple):
    foot: int
    is_ahead: bool


class Gait:
    """The gait of any number of feet over one episode. Feet 0 and 1 are a pair across from each other, and so on."""

    def __init__(self, step_seconds: float, feet: int = 2) -> None:
        self._shortest_swing_steps = max(1, round(_SHORTEST_SWING_SECONDS / step_seconds))
        self._steps_by_feet_down = np.zeros(feet + 1, int)
        self._steps_down = np.zeros(feet, int)
        self._steps_in_air = [0] * feet
        self._footfalls_by_pair: list[list[_Footfall]] = [[] for _ in range(0, feet, 2)]

    def record_step(self, is_down: Sequence[bool], forward: Sequence[float]) -> None:
        """Record whether each foot is on the ground, and how far forward it is. The drop at the start is left out."""
        if not (self._steps_down.any() or any(is_down)):
            return
        self._steps_by_feet_down[sum(is_down)] += 1
        self._steps_down += is_down
        for foot, is_on_ground in enumerate(is_down):
            if is_on_ground and self._steps_in_air[foot] >= self._shortest_swing_steps:
                across = min(foot ^ 1, len(is_down) - 1)
                self._footfalls_by_pair[foot // 2].append(_Footfall(foot, is_ahead=forward[foot] > forward[across]))
            self._steps_in_air[foot] = 0 if is_on_ground else self._steps_in_air[foot] + 1

    def measures(self) -> dict[str, float]:
        """Give the `GAIT_METRICS`.

        `single_support` is the share of steps with a foot down but no more than half of them, and `flight` that with
        none. `alternation` is the share of footfalls that follow one by the foot across, and land ahead of that foot.
        `duty` is the mean of the feet's shares of the time on the ground, and `least_duty` the least of those.
        """
        steps = max(int(self._steps_by_feet_down.sum()), 1)
        half = max(len(self._steps_down) // 2, 1)
        strides = [stride for footfalls in self._footfalls_by_pair for stride in pairwise(footfalls)]
        alternating = sum(footfall.foot != previous.foot and footfall.is_ahead for previous, footfall in strides)
        values = (
            self._steps_by_feet_down[1 : half + 1].sum() / steps,
            self._steps_by_feet_down[0] / steps,
            alternating / max(len(strides), 1),
            sum(map(len, self._footfalls_by_pair)),
            self._steps_down.mean() / steps,
            self._steps_down.min() / steps,
        )
        return dict(zip(GAIT_METRICS, map(float, values), strict=True))
