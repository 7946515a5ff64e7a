"""Closes the fingers on the rig's last prop, and then tries loads on that prop.

The hand stays where it is. For the prop, turning or shaking the hand is the same as a force on its centre of mass.
Loads are in g, that is, in multiples of the prop's weight.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.engines.base import GRAVITY, Contact
from dex_isaac_mcp.errors import DivergedError
from dex_isaac_mcp.models.transforms import Array, apply, inverse
from dex_isaac_mcp.scene.hand import CLOSE_SECONDS, Hand
from dex_isaac_mcp.scene.moves import move_to, settle
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.sim.contacts import contact_totals

SHAKE_HERTZ = 5.0

_DOWN = np.array([0.0, 0, -1])
_RAMP_SECONDS = 0.1
_HOLD_SECONDS = 0.5
_SHAKE_SECONDS = 1.0
_LOST_DISTANCE = 0.5  # A prop that has moved by this fraction of its size is lost.
_SMALLEST_LOAD, _LARGEST_LOAD = 1 / 64, 4096.0
_BISECTIONS = 4

LoadOverTime = Callable[[float], Array]
"""From a time in seconds to the whole load on the prop, gravity included, in the world frame."""


class BreakingLoad(NamedTuple):
    """The smallest load that loses the prop. It has no direction if nothing held the prop at all."""

    size: float
    direction: Array | None


@contextmanager
def weightless(rig: Rig) -> Iterator[None]:
    """Cancel gravity for every movable prop."""
    rig.engine.push_props(-GRAVITY * _DOWN)
    try:
        yield
    finally:
        rig.engine.push_props(np.zeros(3))


def last_prop_body(rig: Rig) -> int:
    """The body index of the prop under test. Only the floor comes after it in `body_names`."""
    return len(rig.body_names()) - 2


class Grip:
    """A hand that has closed on the prop. Making one closes the fingers. Use it while the prop is `weightless`.

    Attributes:
        contacts: Those of the robot's links with the prop, just after closing.
        directions: The directions that loads are tried in: down first, and then both ways along the palm's axes.
    """

    def __init__(self, rig: Rig, hand: Hand, prop_size: float, progress: Progress) -> None:
        self._rig = rig
        self._prop_size = prop_size
        self._progress = progress
        self.body = last_prop_body(rig)
        move_to(rig, hand.closed_targets, CLOSE_SECONDS, progress)
        settle(rig, 2, progress, 10)
        self.contacts = self._contacts_with_links()
        self._gripping_links = [contact.second or 0 for contact in self.contacts] or [hand.palm]
        self._gripped_positions = self._positions_in_gripping_links()
        palm_axes = rig.engine.body_poses()[hand.palm][:3, :3].T
        self._palm_axes = list(palm_axes)
        self.directions = [_DOWN, *(axis for axis in (*palm_axes, *-palm_axes) if axis @ _DOWN < 0.99)]

    def slip(self, direction: Array) -> float | None:
        """How far the prop's weight moves it permanently when it acts in this direction, in m. None if it is lost."""
        with self._rig.trial():
            if not self.contacts or not self._holds(_steady_load(direction, 1.0), 2 * _HOLD_SECONDS):
                return None
            self._holds(lambda _: np.zeros(3), _HOLD_SECONDS / 2)  # Let the fingers spring back.
            return self._distance_moved()

    def smallest_pull(self) -> BreakingLoad | None:
        """The smallest steady load that loses the weightless prop. None if even the largest load does not."""
        if not self.contacts:
            return BreakingLoad(0.0, None)

        def holds(direction: Array, size: float) -> bool:
            return self._holds(_steady_load(direction, size), _HOLD_SECONDS)

        return self._find_breaking_load(holds, self.directions)

    def smallest_shake(self) -> float | None:
        """The amplitude of the smallest shake, on top of gravity, that loses the prop. None if no shake does."""

        def holds(axis: Array, amplitude: float) -> bool:
            def load(time: float) -> Array:
                swing = amplitude * min(time * SHAKE_HERTZ, 1) * math.sin(math.tau * SHAKE_HERTZ * time)
                return np.asarray(_DOWN + swing * axis)

            return self._holds(load, _SHAKE_SECONDS)

        found = self._find_breaking_load(holds, self._palm_axes)
        return found.size if found else None

    def _find_breaking_load(
        self, holds: Callable[[Array, float], bool], directions: Sequence[Array]
    ) -> BreakingLoad | None:
        """Double or halve the load until the breaking point is bracketed, and then bisect it to about 2%."""
        weakest_first = list(directions)

        def is_lost(size: float) -> bool:
            for index, direction in enumerate(weakest_first):
                with self._rig.trial():
                    if not holds(direction, size):
                        weakest_first.insert(0, weakest_first.pop(index))
                        return True
            return False

        held_at, lost_at = 0.0, 1.0
        while not is_lost(lost_at):
            if lost_at >= _LARGEST_LOAD:
                return None
            held_at = lost_at
            lost_at *= 2
        while not held_at and lost_at > _SMALLEST_LOAD:
            if is_lost(lost_at / 2):
                lost_at /= 2
            else:
                held_at = lost_at / 2
        if held_at:
            for _ in range(_BISECTIONS):
                middle = math.sqrt(held_at * lost_at)
                if is_lost(middle):
                    lost_at = middle
                else:
                    held_at = middle
        return BreakingLoad(math.sqrt(held_at * lost_at), weakest_first[0])

    def _holds(self, load: LoadOverTime, seconds: float) -> bool:
        """Apply a load for this long, and return whether the prop stayed in the grip."""
        rig = self._rig
        chunk_steps = rig.steps_in(1 / 60)
        try:
            for step in range(chunk_steps, rig.steps_in(seconds) + chunk_steps, chunk_steps):
                rig.engine.push_props(GRAVITY * (load(step * rig.setup.dt) - _DOWN))
                rig.run(chunk_steps, self._progress)
                if self._distance_moved() > _LOST_DISTANCE * self._prop_size:
                    return False
        except DivergedError:  # The prop was flung out so fast that it counts as a divergence.
            return False
        finally:
            rig.engine.push_props(-GRAVITY * _DOWN)
        return True

    def _contacts_with_links(self) -> list[Contact]:
        links = self._rig.robot.links
        return [contact for contact in contact_totals(self._rig, {self.body}) if contact.second in links]

    def _positions_in_gripping_links(self) -> Array:
        """The prop's position in the frame of each link that grips it."""
        poses = self._rig.engine.body_poses()
        return np.array([apply(inverse(poses[link]), poses[self.body][:3, 3]) for link in self._gripping_links])

    def _distance_moved(self) -> float:
        """The least that the prop has moved against any gripping link. Fingers that move with it have not lost it."""
        return float(np.linalg.norm(self._positions_in_gripping_links() - self._gripped_positions, axis=1).min())


def _steady_load(direction: Array, size: float) -> LoadOverTime:
    return lambda time: direction * size * min(time / _RAMP_SECONDS, 1)
