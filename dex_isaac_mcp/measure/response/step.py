"""One step of one joint, and its figures."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dex_isaac_mcp.measure.tools.response import Figures, StepRow
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.moves import WATCH_SECONDS, concatenate_motions, drive_efforts, joint_speeds
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Motion, Rig
from dex_isaac_mcp.scene.stats import round_estimate
from dex_isaac_mcp.sim.contacts import against, described

BAND = 0.02

_AT_REST = 1e-3  # These four are parts of the step.
_UNSETTLED = 0.01
_HARDLY = 0.1
_CHATTER = 2e-3
_CHATTER_HERTZ = 8.0
_ROOM = 0.8  # Of the way to the limit: the rest is for an overshoot.


@dataclass(frozen=True)
class Strain:
    """How hard one drive worked. The times are seconds at a limit."""

    peak: float
    saturated: float
    speed_limited: float
    ends_saturated: bool

    @classmethod
    def of(cls, rig: Rig, name: str, motion: Motion) -> "Strain":
        efforts, speeds = (np.abs(each(rig, motion)[:, rig.index[name]]) for each in (drive_efforts, joint_speeds))
        at_limit = efforts >= 0.999 * rig.gains.effort[name], speeds >= 0.99 * rig.gains.velocity[name]
        saturated, speed_limited = (float(each.sum() * rig.setup.dt) for each in at_limit)
        return cls(float(efforts.max()), saturated, speed_limited, bool(at_limit[0][len(efforts) // 2 :].mean() > 0.5))


@dataclass(frozen=True)
class Response:
    """`path` is the position after each step, with the one before the first. `origin` is the target until then."""

    origin: float
    size: float
    dt: float
    path: Array
    strain: Strain
    touches: list[str] | None

    @property
    def times(self) -> Array:
        return np.arange(len(self.path)) * self.dt

    @property
    def tail(self) -> Array:
        return self.path[-max(2, len(self.path) // 3) :]

    @cached_property
    def settles(self) -> bool:
        return bool(np.ptp(self.tail) <= _UNSETTLED * abs(self.size))

    @cached_property
    def swings(self) -> bool:
        return bool(np.count_nonzero(np.diff(np.sign(np.diff(self.tail)))) > 2)

    @property
    def is_stuck(self) -> bool:
        return self.settles and bool(self._left[0] <= _HARDLY)

    @cached_property
    def final(self) -> float:
        """A joint that creeps is nearest to it at the end, and one that swings on average."""
        return float(self.tail.mean() if self.swings else self.path[-1])

    @cached_property
    def _left(self) -> Array:
        """The way still to go, in steps."""
        return np.asarray((self.final - self.path) / self.size)

    @property
    def arrival(self) -> float:
        """When it first comes into the band. Unlike the settling time, it changes smoothly with the gains."""
        return self._first(BAND) if self._left[0] > _HARDLY else math.inf

    @cached_property
    def figures(self) -> Figures:
        left, rise, settling = self._left, None, None
        if left[0] > _HARDLY and (self.settles or self.swings):
            rise = round_estimate(self._first(0.1 * left[0]) - self._first(0.9 * left[0]), 4)
        if left[0] > _HARDLY and self.settles:
            last = min(int(np.flatnonzero(np.abs(left) > BAND)[-1]), len(left) - 2)
            settling = round_estimate(self._between(last, math.copysign(BAND, left[last])), 4)
        error = round(round_estimate(abs(self.origin + self.size - self.final), 4), 7)
        return Figures(rise, round(max(-float(left.min()), 0.0), 4) + 0.0, settling, error)

    def row(self, name: str) -> StepRow:
        strain, (chatter, hertz) = self.strain, self._chatter()
        speed_limited = round_estimate(strain.speed_limited) or None
        extras = {"speed_limited": speed_limited, "chatter": chatter, "chatter_hz": hertz}
        step, peak, saturated = map(round_estimate, (self.size, strain.peak, strain.saturated))
        return StepRow(name, self.figures, step, peak, saturated, **extras, touches=self.touches)

    def _chatter(self) -> tuple[float | None, float | None]:
        tail = self.tail - self.tail.mean()
        if np.ptp(tail) < _CHATTER * abs(self.size) or len(tail) < 8:
            return None, None
        hertz = float(np.fft.rfftfreq(len(tail), self.dt)[np.argmax(np.abs(np.fft.rfft(tail)))])
        return (round_estimate(float(np.ptp(tail))), round_estimate(hertz)) if hertz >= _CHATTER_HERTZ else (None, None)

    def _first(self, level: float) -> float:
        return self._between(int(np.argmax(self._left <= level)) - 1, level)

    def _between(self, index: int, level: float) -> float:
        before, after = self._left[index : index + 2]
        return float(index + (before - level) / (before - after)) * self.dt


def room(rig: Rig, name: str, direction: float) -> float:
    joint, target = rig.joint(name), float(rig.targets[rig.index[name]])
    return _ROOM * max(joint.upper - target if direction > 0 else target - joint.lower, 0.0)


def fitted(rig: Rig, name: str, size: float) -> float:
    """The step as asked where there is room for it; else the other way; else shorter."""
    if abs(size) <= room(rig, name, size):
        return size
    direction = max((1, -1), key=lambda direction: room(rig, name, direction))
    return direction * min(abs(size), room(rig, name, direction))


def respond(rig: Rig, name: str, size: float, seconds: float, progress: Progress) -> Response:
    """From the state as it is, until the joint has been at rest for the last third of the time."""
    index, stride = rig.index[name], max(2, rig.steps_in(WATCH_SECONDS))
    origin, parts, path = float(rig.targets[index]), [], rig.positions()[index : index + 1]
    with rig.trial():
        rig.couplings = tuple(each for each in rig.couplings if each.follower != name)
        rig.set_targets({name: origin + size})
        while (left := max(rig.steps_in(seconds), 4) + 1 - len(path)) > 0:
            parts.append(rig.record(min(max(stride, len(path) // 8), left), progress))
            path = np.append(path, parts[-1].positions[1:, index])
            if np.ptp(path[-max(stride, len(path) // 3) :]) <= _AT_REST * abs(size) and len(parts) > 2:
                break
        touches = [described(rig, contact).links for contact in against(rig, name)]
    return Response(
        origin, size, rig.setup.dt, path, Strain.of(rig, name, concatenate_motions(parts)), next(iter(touches), None)
    )


def worst(responses: list[Response]) -> Figures:
    """Each figure by itself. A time that one of them lacks is lacking."""
    rises, overshoots, settlings, errors = zip(*(vars(each.figures).values() for each in responses), strict=True)
    rise, settling = (None if None in times else max(times) for times in (rises, settlings))
    return Figures(rise, max(overshoots), settling, max(errors))
