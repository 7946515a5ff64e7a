"""Fingers that have closed on the last prop, and the loads that are then tried on it.

The hand stays where it is. Turning it or shaking it is, for the prop, the same as a force on its centre of mass.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from dex_isaac_mcp.engines.base import GRAVITY, Contact
from dex_isaac_mcp.errors import DivergedError
from dex_isaac_mcp.measure.grasp.hand import CLOSE_SECONDS, Hand
from dex_isaac_mcp.models.transforms import Array, apply, inverse
from dex_isaac_mcp.scene.moves import move_to, settle
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.sim.contacts import pressing

DOWN = np.array([0.0, 0, -1])
SHAKE_HERTZ = 5.0
MOST_G = 4096.0

_RAMP_SECONDS, _HOLD_SECONDS, _SHAKE_SECONDS = 0.1, 0.5, 1.0
_LOST = 0.5  # Of its size.
_LEAST_G = 1 / 64
_HALVINGS = 4


@contextmanager
def weightless(rig: Rig) -> Iterator[None]:
    rig.engine.push_props(-GRAVITY * DOWN)
    try:
        yield
    finally:
        rig.engine.push_props(np.zeros(3))


class Grip:
    """It closes the fingers, and is to be used while the prop is `weightless`."""

    def __init__(self, rig: Rig, hand: Hand, size: float, progress: Progress) -> None:
        self._rig, self._size, self._progress = rig, size, progress
        self.body = len(rig.body_names()) - 2
        move_to(rig, hand.closed, CLOSE_SECONDS, progress)
        settle(rig, 2, progress, 10)
        self.contacts = self._touches()
        self._grippers = [each.second or 0 for each in self.contacts] or [hand.palm]
        self._gripped_at = self._places()
        axes = rig.engine.body_poses()[hand.palm][:3, :3].T
        self._axes = list(axes)
        self.directions = [DOWN, *(way for way in (*axes, *-axes) if way @ DOWN < 0.99)]

    def slip(self, direction: Array) -> float | None:
        """How far its weight moves it for good when that pulls this way. None where it is lost."""
        with self._rig.trial():
            if not (self.contacts and self._bears(self._steady(direction, 1.0), 2 * _HOLD_SECONDS)):
                return None
            self._bears(lambda _: np.zeros(3), _HOLD_SECONDS / 2)
            return self._moved()

    def least_pull(self) -> tuple[float, Array] | None:
        """In g, and its direction."""
        return self._least(lambda way, level: self._bears(self._steady(way, level), _HOLD_SECONDS), self.directions)

    def least_shake(self) -> float | None:
        """In g, on top of its weight."""

        def bears(axis: Array, level: float) -> bool:
            def load(time: float) -> Array:
                swing = level * min(time * SHAKE_HERTZ, 1) * math.sin(math.tau * SHAKE_HERTZ * time)
                return np.asarray(DOWN + swing * axis)

            return self._bears(load, _SHAKE_SECONDS)

        found = self._least(bears, self._axes)
        return found and found[0]

    def _least(self, bears: Callable[[Array, float], bool], ways: Sequence[Array]) -> tuple[float, Array] | None:
        """Doubles the load until one of the ways loses the prop, then bisects to about 2%."""
        order = list(ways)

        def is_lost(level: float) -> bool:
            for index, way in enumerate(order):
                with self._rig.trial():
                    if not bears(way, level):
                        order.insert(0, order.pop(index))
                        return True
            return False

        low, high = 0.0, 1.0
        while not is_lost(high):
            if high >= MOST_G:
                return None
            low, high = high, 2 * high
        while not low and high > _LEAST_G:
            low, high = (low, high / 2) if is_lost(high / 2) else (high / 2, high)
        for _ in range(_HALVINGS if low else 0):
            middle = math.sqrt(low * high)
            low, high = (low, middle) if is_lost(middle) else (middle, high)
        return math.sqrt(low * high), order[0]

    def _steady(self, direction: Array, level: float) -> Callable[[float], Array]:
        return lambda time: direction * level * min(time / _RAMP_SECONDS, 1)

    def _bears(self, load: Callable[[float], Array], seconds: float) -> bool:
        """`load` is the whole acceleration at a time, in g."""
        rig, stride = self._rig, self._rig.steps_in(1 / 60)
        try:
            for step in range(stride, rig.steps_in(seconds) + stride, stride):
                rig.engine.push_props(GRAVITY * (load(step * rig.setup.dt) - DOWN))
                rig.run(stride, self._progress)
                if self._moved() > _LOST * self._size:
                    return False
        except DivergedError:  # It was flung out faster than anything moves.
            return False
        finally:
            rig.engine.push_props(-GRAVITY * DOWN)
        return True

    def _touches(self) -> list[Contact]:
        links = len(self._rig.setup.model.links)
        return [
            each for each in pressing(self._rig, {self.body}) if each.second is not None and 0 <= each.second < links
        ]

    def _places(self) -> Array:
        """Of the prop, as each link that grips it sees it."""
        poses = self._rig.engine.body_poses()
        return np.array([apply(inverse(poses[link]), poses[self.body][:3, 3]) for link in self._grippers])

    def _moved(self) -> float:
        """Fingers that give way, and go along with the prop, have not lost it."""
        return float(np.linalg.norm(self._places() - self._gripped_at, axis=1).min())
