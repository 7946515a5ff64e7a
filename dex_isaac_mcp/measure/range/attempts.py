"""The move on which a joint fell short, to be made again with one thing changed."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.engines.base import Setup
from dex_isaac_mcp.errors import DivergedError
from dex_isaac_mcp.measure.range.travel import ARRIVED, Leg, travel
from dex_isaac_mcp.measure.tools.range_test import Cause
from dex_isaac_mcp.scene.linkage import coupled_joints
from dex_isaac_mcp.scene.moves import firm_gains
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig

_FURTHER = 0.03  # These two are parts of the distance: what a change must gain, and a swing that is too wide to read.
_SWINGING = 0.005


class Finding(NamedTuple):
    cause: Cause
    why: str
    confirmed: bool = True
    links: tuple[str, ...] = ()
    at: list[float | None] | None = None
    effort_needed: float | None = None


class Attempts:
    """`distance` is that of the whole move. Every attempt leaves the rig as it was, and is None if it diverges."""

    def __init__(self, rig: Rig, name: str, leg: Leg, distance: float, progress: Progress) -> None:
        self.rig, self.name, self.leg, self.distance, self.progress = rig, name, leg, distance, progress
        self.index, self.tied, self.gains = rig.index[name], coupled_joints(rig, name), leg.start.gains
        self.joint = rig.setup.model.movable[self.index]
        self.direction = math.copysign(1, leg.goals[name] - leg.final(rig, name))

    @cached_property
    def stall(self) -> float:
        """One that comes to rest outside its swing has worked loose from a contact, later than any attempt ends."""
        path, rest = self.leg.tail[:, self.index], self._rest()
        margin = _FURTHER * self.distance
        return rest if path.min() - margin <= rest <= path.max() + margin else self.leg.final(self.rig, self.name)

    def _rest(self) -> float:
        """A saturated drive has no damping, so a joint that it cannot lift swings about where it would rest."""
        rig, leg, name = self.rig, self.leg, self.name
        if leg.is_moving(rig, name):
            return leg.final(rig, name)
        with rig.trial(leg.end):
            for _ in range(3):
                path = leg.tail[len(leg.tail) // 4 :, self.index]
                if leg.rests or np.count_nonzero(np.diff(np.sign(np.diff(path)))) < 2:
                    return leg.final(rig, name)
                middle = float(path.max() + path.min()) / 2
                if np.ptp(path) < _SWINGING * self.distance:
                    break
                travel(rig, {name: middle}, 0, rig.steps_in(2), self.progress)
                leg = travel(rig, leg.goals, 0, rig.steps_in(3), self.progress)
        return middle

    @cached_property
    def firm(self) -> Gains:
        """For it and for the driven joints that are tied to it; at least ten times as stiff as they were."""
        names = [name for name in self.rig.roles.powered if name in self.tied]
        usual = firm_gains(self.rig, names)
        factors = {name: max(10 * self.gains.stiffness[name] / usual.stiffness[name], 1) for name in names}
        stiffness, damping = (
            {name: gain[name] * factors[name] for name in names} for gain in (usual.stiffness, usual.damping)
        )
        return self.gains.with_values(stiffness=stiffness, damping=damping)

    def lifted(self, gains: Gains, *limits: str) -> Gains:
        return gains.with_values(**{limit: dict.fromkeys(self.tied, math.inf) for limit in limits})

    def with_gains(self, gains: Gains) -> Leg | None:
        with self.rig.trial(self.leg.start._replace(gains=gains)):
            return self.on(self.rig)

    def twin(self, setup: Setup) -> Rig | None:
        """At the start of the move."""
        if twin := self.rig.twin(setup):
            twin.restore(self.leg.start)
        return twin

    def on(self, rig: Rig) -> Leg | None:
        try:
            return travel(rig, self.leg.goals, self.leg.ramp, self.leg.steps, self.progress)
        except DivergedError:
            return None

    def is_further(self, leg: Leg | None, than: Leg | None = None) -> bool:
        """Than the move itself got; or than another attempt did, unless that has arrived."""
        left = than.shortfall(self.rig, self.name) if than else abs(self.leg.goals[self.name] - self.stall)
        if leg is None or (than and left < ARRIVED / 2 * self.distance):
            return False
        return leg.shortfall(self.rig, self.name) < left - _FURTHER * self.distance
