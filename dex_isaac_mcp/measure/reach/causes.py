"""Why a joint fell short: the same move is made again with one thing changed, until it gets further."""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.commands.sim.reach import Cause
from dex_isaac_mcp.engines.base import GRAVITY, Contact, Setup
from dex_isaac_mcp.errors import DivergedError, listed
from dex_isaac_mcp.measure.contacts import described, pressing
from dex_isaac_mcp.measure.linkage import carried_by, moved_by, tied_to
from dex_isaac_mcp.measure.moves import by_name, efforts_of, firm_gains, go, towards
from dex_isaac_mcp.measure.progress import Progress
from dex_isaac_mcp.measure.reach.travel import ARRIVED, Leg, travel
from dex_isaac_mcp.measure.rig import FLOOR, Rig
from dex_isaac_mcp.measure.stats import rough
from dex_isaac_mcp.models.kinematics import joint_loads
from dex_isaac_mcp.robot.gains import Gains

_FURTHER = 0.03  # The part of its range that a change must gain, to count.
_AT_LIMIT = 0.01
_CONTACT_ROUNDS = 4
_SLOW_SECONDS = 3.0
_SWINGING = 0.005


class Finding(NamedTuple):
    cause: Cause
    why: str
    confirmed: bool = True
    links: tuple[str, ...] = ()
    at: list[float | None] | None = None
    effort_needed: float | None = None


class Inquiry:
    """Into one joint's shortfall on one leg. It leaves the rig as it was."""

    def __init__(self, rig: Rig, name: str, leg: Leg, progress: Progress) -> None:
        self._rig, self._name, self._leg, self._progress = rig, name, leg, progress
        self._joint, self._tied = rig.joint(name), tied_to(rig, name)
        self._direction = math.copysign(1, leg.goals[name] - leg.final(rig, name))

    @cached_property
    def stall(self) -> float:
        """A saturated drive has no damping, so a joint that it cannot lift swings about where it would rest."""
        rig, leg, name, progress = self._rig, self._leg, self._name, self._progress
        if leg.is_moving(rig, name):
            return leg.final(rig, name)
        with rig.trial(leg.end):
            for _ in range(3):
                path = leg.tail[len(leg.tail) // 4 :, rig.index[name]]
                if leg.rests or np.count_nonzero(np.diff(np.sign(np.diff(path)))) < 2:
                    return leg.final(rig, name)
                middle = float(path.max() + path.min()) / 2
                if np.ptp(path) < _SWINGING * (self._joint.upper - self._joint.lower):
                    break
                travel(rig, {name: middle}, 0, rig.steps_in(2), progress)
                leg = travel(rig, leg.goals, 0, rig.steps_in(3), progress)
        return middle

    def find(self) -> Finding:
        found = self._contact() or self._follower() or self._speed() or self._drive()
        if found:
            return found
        if others := sorted(self._tied - {self._name}):
            why = f"its linkage with {listed(others, 4)} allows no more. No gain or effort helps; narrow its limits."
            return Finding("constraint", why, links=(self._child(self._name),))
        why = "something holds it that no contact, gain or limit explains. Look at it there with sim_screenshot."
        return Finding("constraint", why, confirmed=False)

    def _contact(self) -> Finding | None:
        rig = self._rig
        contacts = self._contacts_at(rig, self._leg)
        if not contacts:
            return None
        first = described(rig, contacts[0])
        is_own = contacts[0].second is None or 0 <= contacts[0].second < len(rig.setup.model.links)
        why = f"{' touches '.join([*first.links, 'something'][:2])}. More stiffness will not help."
        found = Finding("self_collision" if is_own else "obstacle", why, False, tuple(first.links), first.pos)
        pairs = [described(rig, contact).links for contact in contacts]
        for _ in range(_CONTACT_ROUNDS):
            if not (twin := self._twin_without(pairs)) or not (leg := self._attempt(twin)):
                return found
            if self._is_further(leg):
                return found._replace(confirmed=True)
            if not (more := [described(twin, contact).links for contact in self._contacts_at(twin, leg)]):
                return None
            pairs += more
        return found

    def _contacts_at(self, rig: Rig, leg: Leg) -> list[Contact]:
        """Those on what the joint moves, at the leg's end. The one that holds it back most comes first."""
        model, beyond = rig.setup.model, carried_by(rig, {self._name})
        joint, moved = model.movable[rig.index[self._name]], moved_by(rig, self._name)
        found: dict[tuple[int, int | None], Contact] = {}
        with rig.trial(leg.end):
            for _ in range(4):  # A contact that rattles is not there in every step.
                rig.run(1, self._progress)
                found |= {(contact.first, contact.second): contact for contact in pressing(rig, moved)}
            frame = rig.engine.body_poses()[[link.name for link in model.links].index(joint.child)] @ joint.in_child
        if len(self._tied) > 1:
            return list(found.values())
        axis = frame[:3, :3] @ joint.axis * self._direction

        def help_given(contact: Contact) -> float:
            if contact.position is None:
                return -float(np.linalg.norm(contact.force))
            turning = np.cross(contact.position - frame[:3, 3], contact.force)
            return float(axis @ (turning if joint.kind == "revolute" else contact.force))

        return sorted((contact for contact in found.values() if contact.second not in beyond), key=help_given)

    def _twin_without(self, pairs: list[list[str]]) -> Rig | None:
        rig, setup = self._rig, self._rig.setup
        links = {link.name for link in setup.model.links}
        own = tuple((pair[0], pair[1]) for pair in pairs if len(pair) == 2 and pair[1] in links)
        gone = {pair[-1] for pair in pairs} - links
        setup = replace(
            setup,
            model=replace(setup.model, filtered=setup.model.filtered + own),
            solver=replace(setup.solver, filtered_pairs=setup.solver.filtered_pairs + own),
            ground=setup.ground and FLOOR not in gone,
        )
        if twin := self._twin(setup):
            twin.set_props({name: prop for name, prop in rig.props.items() if name not in gone})
        return twin

    def _twin(self, setup: Setup) -> Rig | None:
        if twin := self._rig.twin(setup):
            twin.restore(self._leg.start)
        return twin

    def _follower(self) -> Finding | None:
        """A joint that is tied to it has come to its own limit."""
        rig, model, tail = self._rig, self._rig.setup.model, self._leg.tail
        others = [joint for joint in model.movable if joint.name in self._tied - {self._name} and joint.limited]
        gaps = {j: min(abs(tail[-1, rig.index[j.name]] - end) for end in (j.lower, j.upper)) for j in others}
        stopped = [joint for joint in others if gaps[joint] <= _AT_LIMIT * (joint.upper - joint.lower)]
        if not stopped:
            return None
        room = {joint: math.pi if joint.unit == "rad" else 1.0 for joint in stopped}
        joints = tuple(
            replace(j, lower=j.lower - room[j], upper=j.upper + room[j]) if j in room else j for j in model.joints
        )
        twin = self._twin(replace(rig.setup, model=replace(model, joints=joints)))
        if twin and not self._is_further(self._attempt(twin)):
            return None
        why = f"{listed((j.name for j in stopped), 4)} is tied to it, and is at its own limit. Make the limits agree."
        return Finding("constraint", why, bool(twin), tuple(joint.child for joint in stopped))

    def _speed(self) -> Finding | None:
        rig, gains = self._rig, self._leg.start.gains
        limited = {name: gains.velocity[name] for name in self._tied if math.isfinite(gains.velocity[name])}
        speeds = np.abs(np.diff(self._leg.tail[-2:], axis=0)[0]) / rig.setup.dt
        slow = [name for name in sorted(limited) if speeds[rig.index[name]] > 0.9 * limited[name]]
        if not (
            slow and self._is_further(self._attempt_with(gains.with_values(velocity=dict.fromkeys(limited, math.inf))))
        ):
            return None
        distance = abs(self._leg.goals[self._name] - self._leg.origins[rig.index[self._name]])
        needed = math.ceil(distance / speeds[rig.index[self._name]] / rig.setup.dt)
        whose = "its" if slow[0] == self._name else f"{slow[0]}'s"
        limit = f"{limited[slow[0]]:g} {rig.joint(slow[0]).unit}/s"
        return Finding("velocity", f"it is still moving, at {whose} limit of {limit}. The move takes {needed:,} steps.")

    def _drive(self) -> Finding | None:
        """Firm gains within the effort limit tell soft gains from a weak motor."""
        rig, name, joint = self._rig, self._name, self._joint
        gains, unit = self._leg.start.gains, joint.effort_unit
        firm = firm_gains(rig, [name])
        stiffness = max(firm.stiffness[name], 10 * gains.stiffness[name])
        lag = firm.damping[name] / firm.stiffness[name]
        firm = gains.with_values(stiffness={name: stiffness}, damping={name: lag * stiffness})
        strong = firm.with_values(effort={name: math.inf})
        stiffer, stronger = self._attempt_with(firm), self._attempt_with(strong)
        if stiffer and self._is_further(stiffer) and not (stronger and self._is_further(stronger, than=stiffer)):
            how = "sluggish" if self._leg.is_moving(rig, name) else "soft"
            told = f"stiffness {gains.stiffness[name]:g}, damping {gains.damping[name]:g}"
            return Finding(
                "stiffness", f"its gains are too {how} ({told}); the effort limit is enough. Use sim_autotune."
            )
        if not self._is_further(stronger) or (needed := self._effort_needed(strong)) is None:
            return None
        friction = f", of which its friction is {joint.friction:g}" if joint.friction else ""
        told = f"its effort limit is {gains.effort[name]:g} {unit}, and the move needs {needed:g}{friction}"
        if needed <= gains.effort[name] or not gains.effort[name]:
            told = f"its effort limit of {gains.effort[name]:g} {unit} is too little to get there in time"
        return Finding("effort", f"{told}. More stiffness will not help; raise that limit.", effort_needed=needed)

    def _effort_needed(self, strong: Gains) -> float | None:
        """At rest at the hardest place of a slow move. PhysX reads low there, so the weight is a floor."""
        rig, name, joint, progress = self._rig, self._name, self._joint, self._progress
        index, steps = rig.index[name], rig.steps_in(_SLOW_SECONDS)
        strong = strong.with_values(velocity=dict.fromkeys(self._tied, math.inf))
        try:
            with rig.trial(self._leg.start._replace(gains=strong)):
                go(rig, {name: joint.clamp(float(self._leg.origins[index]))}, 0.5, progress)
                with rig.trial():
                    motion = rig.record(steps, progress, towards(rig, self._leg.goals, steps))
                efforts = efforts_of(rig, motion)[:, index] * self._direction
                hardest = steps // 12 + int(np.argmax(efforts[steps // 12 : -steps // 30 or None]))
                go(rig, dict(zip(rig.roles.driven, motion.targets[hardest, rig.driven], strict=True)), 1, progress)
                at_rest = efforts_of(rig, rig.record(rig.steps_in(0.8), progress))[-1, index]
        except DivergedError:
            return None
        path = (
            motion.positions[:: max(1, steps // 60)]
            if len(self._tied) == 1 and not rig.setup.model.movable[index].spring
            else ()
        )
        lifts = (joint_loads(rig.setup.model, by_name(rig, row))[name].lift * self._direction for row in path)
        return rough(
            max(float(at_rest) * self._direction, GRAVITY * max(lifts, default=-math.inf) + joint.friction, 0.0)
        )

    def _attempt_with(self, gains: Gains) -> Leg | None:
        with self._rig.trial(self._leg.start):
            self._rig.set_gains(gains)
            return self._attempt(self._rig)

    def _attempt(self, rig: Rig) -> Leg | None:
        try:
            return self._leg.again(rig, self._progress)
        except DivergedError:
            return None

    def _is_further(self, leg: Leg | None, than: Leg | None = None) -> bool:
        if leg is None:
            return False
        rig, joint = self._rig, self._joint
        left = abs(self._leg.goals[self._name] - self.stall) / (joint.upper - joint.lower)
        if than and (left := than.shortfall(rig, self._name)) < ARRIVED / 2:
            return False
        return leg.shortfall(rig, self._name) < left - _FURTHER

    def _child(self, name: str) -> str:
        return self._rig.setup.model.movable[self._rig.index[name]].child
