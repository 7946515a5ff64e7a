"""Takes each joint both ways, alone and with the others, and explains each end that it does not get to."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from dex_isaac_mcp.engines.base import GRAVITY
from dex_isaac_mcp.measure.parallel import parallel_map
from dex_isaac_mcp.measure.range.attempts import Attempts
from dex_isaac_mcp.measure.range.causes import find_cause
from dex_isaac_mcp.measure.range.travel import APPROACH_SECONDS, ARRIVED, Leg, travel
from dex_isaac_mcp.measure.tools.range_test import Blocked, Rub
from dex_isaac_mcp.models.checks import holding_efforts
from dex_isaac_mcp.scene.linkage import downstream_bodies
from dex_isaac_mcp.scene.moves import by_name
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig, State
from dex_isaac_mcp.scene.stats import round_estimate
from dex_isaac_mcp.sim.contacts import against, described

_ALONE_RAMP_SECONDS, _WEAK_RAMP_SECONDS = 1.0, 8.0
_OTHERS_AT = (0.5, 0.0, 1.0)
_RANDOM_TRIES = 8
_AT_END = 0.005  # Jaws that meet within this part of the range from its end are meant to.
_ADVICE = {"self_collision": " Shrink a collider, or narrow the limit.", "obstacle": " Move one of them."}
_WAY_ROUND = {
    "together": " It arrives if it moves alone.",
    "some_poses": " It arrives with the other joints elsewhere.",
}


class Course(NamedTuple):
    """Joints go from `home` to their `origins`, to their `goals`, and back. `together` has those last two legs."""

    home: State
    origins: Mapping[str, float]
    goals: Mapping[str, float]
    steps: int
    together: tuple[Leg, Leg]


def examine(rig: Rig, course: Course, progress: Progress) -> tuple[list[Blocked], list[Rub]]:
    """What holds whatever the others do comes first."""
    weights = holding_efforts(rig.setup.model, by_name(rig, rig.setup.start), GRAVITY)

    def work(name: str, aside: Progress) -> tuple[list[Blocked], list[Rub]]:
        is_weak = weights[name] + rig.joint(name).friction > rig.gains.effort[name]
        return _Joint(rig, course, name, is_weak, aside).examine()

    found = parallel_map(rig, work, list(course.goals), progress)
    blocked = [entry for entries, _ in found for entry in entries]
    return sorted(blocked, key=lambda entry: entry.when != "always"), [rub for _, rubs in found for rub in rubs]


def in_words(rig: Rig, entry: Blocked) -> str:
    joint = rig.joint(entry.joint)
    where = f"{entry.stalls_at:.3f} {joint.unit} ({entry.fraction_of_range:.0%} of its range)"
    doubt = "" if entry.confirmed else " No experiment confirms that."
    return f"{entry.joint} stops at {where}, short of {entry.target:.3f}: {entry.why}{doubt}"


class _Joint:
    """One that `is_weak` may not hold its weight somewhere. It is moved slowly, or momentum would carry it through."""

    def __init__(self, rig: Rig, course: Course, name: str, is_weak: bool, progress: Progress) -> None:
        self._rig, self._course, self._name, self._progress = rig, course, name, progress
        self._is_weak, self._ramp = is_weak, min(course.steps // 4, rig.steps_in(_ALONE_RAMP_SECONDS))
        self._pace = (self._ramp, course.steps)
        if is_weak:
            self._pace = (rig.steps_in(_WEAK_RAMP_SECONDS), rig.steps_in(_WEAK_RAMP_SECONDS) + course.steps)
        self._distance = abs(course.goals[name] - course.origins[name])
        self._others = [other for other in rig.roles.driven if other != name and rig.joint(other).limited]
        self._touches: dict[tuple[str, ...], list[tuple[float, float]]] = {}

    def examine(self) -> tuple[list[Blocked], list[Rub]]:
        alone = self._alone()
        short_alone, short_together = self._short(alone), self._short(self._course.together)
        entries: dict[object, Blocked] = {}
        for end in sorted(short_alone | short_together, key=lambda end: -alone[end].shortfall(self._rig, self._name)):
            leg = (alone if end in short_alone else self._course.together)[end]
            move = Attempts(self._rig, self._name, leg, self._distance, self._progress)
            found = find_cause(move)
            if (key := (found.cause, end if found.links else None)) in entries:  # A slow joint is slow both ways.
                continue
            when: Literal["always", "together", "some_poses"] = "together"
            if end in short_alone:
                is_always = (end in short_together or self._is_weak) and not self._arrives_elsewhere(
                    end, leg, bool(found.links)
                )
                when = "always" if is_always else "some_poses"
            joint = self._rig.joint(self._name)
            entries[key] = Blocked(
                self._name,
                found.cause,
                list(found.links),
                round(move.stall, 5) + 0.0,
                round((move.stall - joint.lower) / (joint.upper - joint.lower), 3) + 0.0,
                round(leg.goals[self._name], 5) + 0.0,
                when,
                found.confirmed,
                found.why + (_WAY_ROUND.get(when) or _ADVICE.get(found.cause, "")),
                at=found.at,
                effort_needed=found.effort_needed,
            )
        return list(entries.values()), [] if short_alone else self._rubs()

    def _alone(self) -> tuple[Leg, Leg]:
        rig, course, name = self._rig, self._course, self._name
        joint = rig.joint(name)
        margin = _AT_END * (joint.upper - joint.lower)

        def glance() -> None:
            for contact in against(rig, name):
                at = float(rig.positions()[rig.index[name]])
                if joint.lower + margin < at < joint.upper - margin:
                    seen = at, float(np.linalg.norm(contact.force))
                    self._touches.setdefault(tuple(described(rig, contact).links), []).append(seen)

        with rig.trial(course.home):
            self._approach({name: course.origins[name]})
            there = travel(rig, {name: course.goals[name]}, *self._pace, self._progress, glance)
            return there, travel(rig, {name: course.origins[name]}, *self._pace, self._progress, glance)

    def _approach(self, goals: Mapping[str, float]) -> None:
        travel(self._rig, goals, self._ramp // 2, self._rig.steps_in(APPROACH_SECONDS), self._progress)

    def _short(self, legs: tuple[Leg, Leg]) -> set[int]:
        """The legs that fail. Two small misses can add up to a failure, which is then the larger one's."""
        misses = [leg.shortfall(self._rig, self._name) / self._distance for leg in legs]
        failed = {end for end, miss in enumerate(misses) if miss > ARRIVED}
        return failed or ({int(np.argmax(misses))} if sum(misses) > ARRIVED else set())

    def _arrives_elsewhere(self, end: int, failed: Leg, is_contact: bool) -> bool:
        rig, course, name = self._rig, self._course, self._name
        first, last = (course.origins[name], course.goals[name])[:: -1 if end else 1]
        enough = min(ARRIVED * self._distance, failed.shortfall(rig, name) / 2)
        for units in self._arrangements(is_contact) if self._others else ():
            with rig.trial(course.home):
                self._approach({**rig.from_units(dict(zip(self._others, units, strict=True))), name: first})
                if travel(rig, {name: last}, *self._pace, self._progress).shortfall(rig, name) <= enough:
                    return True
        return False

    def _arrangements(self, is_contact: bool) -> list[tuple[float, ...]]:
        """The others at mid-range and at either limit. For a contact, also its own limb apart, and at random."""
        rig, own = self._rig, downstream_bodies(self._rig, {self._name})
        found = [(unit,) * len(self._others) for unit in _OTHERS_AT]
        if is_contact:
            in_limb = [bool(own & downstream_bodies(rig, {other})) for other in self._others]
            found += [tuple(a if is_in else b for is_in in in_limb) for a in _OTHERS_AT for b in _OTHERS_AT]
            found += map(tuple, np.random.default_rng(0).choice(_OTHERS_AT, (_RANDOM_TRIES, len(in_limb))).tolist())
        return list(dict.fromkeys(found))

    def _rubs(self) -> list[Rub]:
        rubs = []
        for links, seen in self._touches.items():
            positions, forces = np.array(seen).T
            rubs.append(
                Rub(
                    self._name,
                    list(links),
                    [round_estimate(positions.min()), round_estimate(positions.max())],
                    round_estimate(np.median(forces)),
                )
            )
        return sorted(rubs, key=lambda rub: rub.between[0] - rub.between[1])[:2]
