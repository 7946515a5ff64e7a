"""How a biped used its feet in an episode, which tells walking from hopping, shuffling and falling forward."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

_SHORTEST_SWING_SECONDS = 0.04  # A foot that was off the ground for less only bounced.


class Gait:
    """Of two feet: 0 and 1."""

    def __init__(self, step_seconds: float) -> None:
        self._shortest_swing = max(1, round(_SHORTEST_SWING_SECONDS / step_seconds))
        self._steps_with = [0, 0, 0]
        self._in_air, self._has_landed = [0, 0], False
        self._footfalls: list[tuple[int, bool]] = []

    def note(self, down: Sequence[bool], forward: Sequence[float]) -> None:
        """Once per step: whether each foot is on the ground, and how far forward. The drop at the start is left out."""
        if not (self._has_landed or any(down)):
            return
        self._has_landed = True
        self._steps_with[sum(down)] += 1
        for foot in (0, 1):
            if down[foot] and self._in_air[foot] >= self._shortest_swing:
                self._footfalls.append((foot, forward[foot] > forward[1 - foot]))
            self._in_air[foot] = 0 if down[foot] else self._in_air[foot] + 1

    def measures(self) -> dict[str, float]:
        """`alternation` is the share of footfalls that are by the other foot than the last, and land ahead of it."""
        steps, strides = max(sum(self._steps_with), 1), list(pairwise(self._footfalls))
        alternating = sum(foot != last and is_ahead for (last, _), (foot, is_ahead) in strides)
        return {
            "single_support": self._steps_with[1] / steps,
            "flight": self._steps_with[0] / steps,
            "alternation": alternating / max(len(strides), 1),
            "footfalls": len(self._footfalls),
        }


class Feet:
    """The two bodies of a Gymnasium MuJoCo env that have "foot" in their names. The ground is all that is fixed."""

    def __init__(self, env: Any, bodies: list[int]) -> None:
        self._env, self._bodies, self.gait = env, bodies, Gait(env.dt)

    @classmethod
    def of(cls, env: Any) -> "Feet | None":
        model = getattr(env, "model", None)
        bodies = [index for index in range(getattr(model, "nbody", 0)) if "foot" in env.model.body(index).name.lower()]
        return cls(env, bodies) if len(bodies) == 2 and hasattr(env, "dt") else None

    def look(self) -> None:
        model, data = self._env.model, self._env.data
        pairs = model.body_weldid[model.geom_bodyid[data.contact.geom]].tolist()
        grounded = {max(pair) for pair in pairs if not min(pair)}
        down = [model.body_weldid[body] in grounded for body in self._bodies]
        self.gait.note(down, data.xipos[self._bodies, 0].tolist())
