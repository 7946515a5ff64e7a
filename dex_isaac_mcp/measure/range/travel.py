"""One move of some joints to their goals, kept so that it can be repeated with one thing changed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.moves import WATCH_SECONDS, concatenate_motions, ramp_schedule
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig, State

APPROACH_SECONDS = 10.0
ARRIVED = 0.1  # A joint that ends within this part of the distance from its goal has arrived.

_AT_REST = 1e-4  # The part of its range that a joint at rest may drift while it is watched.
_STILL_MOVING = 0.02  # ranges a second
_KEPT_SECONDS = 2.0


@dataclass(frozen=True)
class Leg:
    """`tail` has the positions of the last few seconds."""

    start: State
    origins: Array
    goals: Mapping[str, float]
    ramp: int
    steps: int
    end: State
    tail: Array
    rests: bool

    def final(self, rig: Rig, name: str) -> float:
        return float(self.tail[-1, rig.index[name]])

    def shortfall(self, rig: Rig, name: str) -> float:
        return abs(self.goals[name] - self.final(rig, name))

    def is_moving(self, rig: Rig, name: str) -> bool:
        """Towards the goal, and without having turned back."""
        joint, path = rig.joint(name), self.tail[:, rig.index[name]]
        speeds = np.diff(path) * np.sign(self.goals[name] - path[-1]) / rig.setup.dt / (joint.upper - joint.lower)
        return bool(speeds[-1] > _STILL_MOVING and (speeds[len(speeds) // 4 :] > -_STILL_MOVING).all())


def travel(
    rig: Rig,
    goals: Mapping[str, float],
    ramp: int,
    steps: int,
    progress: Progress,
    glance: Callable[[], None] | None = None,
) -> Leg:
    """The targets take `ramp` steps. It ends at rest, or after `steps`. `glance` is called after each step."""
    start, origins = rig.save(), rig.positions()
    schedule, watched = ramp_schedule(rig, goals, ramp), [rig.index[name] for name in goals]
    watch = max(2, rig.steps_in(WATCH_SECONDS))
    stride, still = 1 if glance else watch, _AT_REST * (rig.upper - rig.lower)[watched]
    kept, parts, rests = -(-rig.steps_in(_KEPT_SECONDS) // stride), [], False
    for done in range(0, steps, stride):
        parts.append(rig.record(min(stride, steps - done), progress, lambda at: schedule(at + done)))  # noqa: B023
        del parts[:-kept]
        if glance:
            glance()
        if done + stride >= ramp + watch and not (done + stride) % watch:
            lately = concatenate_motions(parts[-max(1, watch // stride) :]).positions[:, watched]
            if rests := bool((np.ptp(lately, axis=0) <= still).all()):
                break
    return Leg(start, origins, goals, ramp, steps, rig.save(), concatenate_motions(parts).positions, rests)
