"""Measures how a biped uses its feet, which tells walking from hopping, shuffling and falling forward."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

_SHORTEST_SWING_SECONDS = 0.04  # A foot that was off the ground for less than this only bounced.


class _Footfall(NamedTuple):
    foot: int
    is_ahead: bool


class Gait:
    """The gait of two feet, numbered 0 and 1, over one episode."""

    def __init__(self, step_seconds: float) -> None:
        self._shortest_swing_steps = max(1, round(_SHORTEST_SWING_SECONDS / step_seconds))
        self._steps_by_feet_down = [0, 0, 0]
        self._steps_in_air = [0, 0]
        self._has_landed = False
        self._footfalls: list[_Footfall] = []

    def record_step(self, is_down: Sequence[bool], forward: Sequence[float]) -> None:
        """Record whether each foot is on the ground, and how far forward it is. The drop at the start is left out."""
        if not (self._has_landed or any(is_down)):
            return
        self._has_landed = True
        self._steps_by_feet_down[sum(is_down)] += 1
        for foot in (0, 1):
            if is_down[foot] and self._steps_in_air[foot] >= self._shortest_swing_steps:
                self._footfalls.append(_Footfall(foot, is_ahead=forward[foot] > forward[1 - foot]))
            self._steps_in_air[foot] = 0 if is_down[foot] else self._steps_in_air[foot] + 1

    def measures(self) -> dict[str, float]:
        """Give the gait's metrics.

        `single_support` and `flight` are the shares of steps with one foot down and with none. `alternation` is the
        share of footfalls that are by the other foot than the previous one, and land ahead of it.
        """
        steps = max(sum(self._steps_by_feet_down), 1)
        strides = list(pairwise(self._footfalls))
        alternating = sum(footfall.foot != previous.foot and footfall.is_ahead for previous, footfall in strides)
        return {
            "single_support": self._steps_by_feet_down[1] / steps,
            "flight": self._steps_by_feet_down[0] / steps,
            "alternation": alternating / max(len(strides), 1),
            "footfalls": len(self._footfalls),
        }


class FootTracker:
    """Feeds a `Gait` from the contacts of a Gymnasium MuJoCo env. All that is fixed to the world counts as ground."""

    def __init__(self, env: Any, foot_bodies: list[int]) -> None:
        self._env = env
        self._foot_bodies = foot_bodies
        self.gait = Gait(env.dt)

    @classmethod
    def for_env(cls, env: Any) -> "FootTracker | None":
        """A tracker for an env whose model has exactly two bodies with "foot" in their names, and otherwise None."""
        body_count = getattr(getattr(env, "model", None), "nbody", 0)
        feet = [index for index in range(body_count) if "foot" in env.model.body(index).name.lower()]
        return cls(env, feet) if len(feet) == 2 and hasattr(env, "dt") else None

    def record_step(self) -> None:
        model, data = self._env.model, self._env.data
        touching = model.body_weldid[model.geom_bodyid[data.contact.geom]].tolist()
        on_ground = {max(pair) for pair in touching if min(pair) == 0}
        is_down = [model.body_weldid[body] in on_ground for body in self._foot_bodies]
        self.gait.record_step(is_down, data.xipos[self._foot_bodies, 0].tolist())
