"""Moves each joint both ways, alone and with the others, and explains each end that it does not reach."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.engines.base import GRAVITY
from dex_isaac_mcp.measure.parallel import parallel_map
from dex_isaac_mcp.measure.range.causes import BlockCause, FailedMove, find_cause
from dex_isaac_mcp.measure.range.move import APPROACH_SECONDS, ARRIVAL_TOLERANCE, Move, run_move
from dex_isaac_mcp.measure.tools.range_test import BlockedJoint, Rub, When
from dex_isaac_mcp.models.checks import holding_efforts
from dex_isaac_mcp.scene.linkage import downstream_bodies
from dex_isaac_mcp.scene.moves import by_name
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig, RigState
from dex_isaac_mcp.scene.stats import round_estimate
from dex_isaac_mcp.sim.contacts import contacts_loading_joint, describe_contact

_OUT, _BACK = 0, 1  # The indices of the two moves of a round trip.

_RAMP_SECONDS = 1.0
_WEAK_RAMP_SECONDS = 8.0
_OTHER_JOINT_LEVELS = (0.5, 0.0, 1.0)  # Where the other joints are put, from 0 at the lower limit to 1 at the upper.
_RANDOM_ARRANGEMENTS = 8
_END_MARGIN = 0.005  # Jaws that meet within this fraction of the range from its end are meant to meet.
_MOST_RUBS_PER_JOINT = 2
_ADVICE_BY_CAUSE = {
    "self_collision": " Shrink one of the colliders, or narrow the joint's limits.",
    "obstacle": " Move the obstacle or the robot.",
}
_ADVICE_BY_WHEN = {
    "together": " The joint arrives when it moves alone.",
    "some_poses": " The joint arrives when the other joints are in another pose.",
}


class RoundTrip(NamedTuple):
    """The moves of a range test: from the state `home`, the joints go to their `origins`, their `goals`, and back.

    Attributes:
        together: The move out and the move back, as all the joints made them at once.
    """

    home: RigState
    origins: Mapping[str, float]
    goals: Mapping[str, float]
    max_steps: int
    together: tuple[Move, Move]


def find_blocks(rig: Rig, trip: RoundTrip, progress: Progress) -> tuple[list[BlockedJoint], list[Rub]]:
    """Test each joint alone, and return its blocks and rubs. The blocks that hold in every pose come first."""
    weights = holding_efforts(rig.setup.model, by_name(rig, rig.setup.start), GRAVITY)

    def test_joint(name: str, aside: Progress) -> tuple[list[BlockedJoint], list[Rub]]:
        is_weak = weights[name] + rig.joint(name).friction > rig.gains.holding_limit(name)
        return _SingleJointTest(rig, trip, name, is_weak, aside).run()

    blocks: list[BlockedJoint] = []
    rubs: list[Rub] = []
    for joint_blocks, joint_rubs in parallel_map(rig, test_joint, list(trip.goals), progress):
        blocks += joint_blocks
        rubs += joint_rubs
    return sorted(blocks, key=lambda block: block.when != "always"), rubs


def describe_block(rig: Rig, block: BlockedJoint) -> str:
    """A block as sentences for the verdict."""
    unit = rig.joint(block.joint).unit
    text = (
        f"{block.joint} stops at {block.stalls_at:.3f} {unit} ({block.fraction_of_range:.0%} of its range) on its way "
        f"to {block.target:.3f} {unit}: {block.why}"
    )
    return text if block.confirmed else f"{text} This cause could not be confirmed by experiment."


class _SingleJointTest:
    """Finds one joint's blocks and rubs.

    A joint that `is_weak` may be unable to hold its weight somewhere. It is moved slowly, because momentum could carry
    it through that place.
    """

    def __init__(self, rig: Rig, trip: RoundTrip, name: str, is_weak: bool, progress: Progress) -> None:
        self._rig = rig
        self._trip = trip
        self._name = name
        self._is_weak = is_weak
        self._progress = progress
        self._ramp_steps = min(trip.max_steps // 4, rig.steps_in(_RAMP_SECONDS))
        self._distance = abs(trip.goals[name] - trip.origins[name])
        self._other_joints = [other for other in rig.roles.driven if other != name and rig.joint(other).limited]
        # For each pair of bodies that touched: the joint's position and the contact force, at each step.
        self._contact_samples: dict[tuple[str, ...], list[tuple[float, float]]] = {}

    def run(self) -> tuple[list[BlockedJoint], list[Rub]]:
        """Return the joint's blocks, and its rubs if it arrives when it moves alone."""
        rig, name = self._rig, self._name
        alone = self._round_trip_alone()
        failed_alone = self._failed_directions(alone)
        failed_together = self._failed_directions(self._trip.together)
        worst_first = sorted(failed_alone | failed_together, key=lambda way: -alone[way].shortfall(rig, name))
        blocks: dict[object, BlockedJoint] = {}
        for direction in worst_first:
            move = alone[direction] if direction in failed_alone else self._trip.together[direction]
            failed = FailedMove(rig, name, move, self._distance, self._progress)
            cause = find_cause(failed)
            # A cause that names no links, such as a velocity limit, is the same both ways and is listed once.
            key = (cause.cause, direction if cause.links else None)
            if key in blocks:
                continue
            when: When
            if direction not in failed_alone:
                when = "together"
            elif direction not in failed_together and not self._is_weak:
                when = "some_poses"
            else:
                when = "some_poses" if self._arrives_in_another_pose(direction, move, cause) else "always"
            blocks[key] = self._block(failed, cause, when)
        return list(blocks.values()), [] if failed_alone else self._rubs()

    def _block(self, failed: FailedMove, cause: BlockCause, when: When) -> BlockedJoint:
        joint = self._rig.joint(self._name)
        return BlockedJoint(  # Adding 0.0 turns -0.0 into 0.0.
            joint=self._name,
            cause=cause.cause,
            links=list(cause.links),
            stalls_at=round(failed.stall_position, 5) + 0.0,
            fraction_of_range=round((failed.stall_position - joint.lower) / (joint.upper - joint.lower), 3) + 0.0,
            target=round(failed.move.goals[self._name], 5) + 0.0,
            when=when,
            confirmed=cause.confirmed,
            why=cause.why + (_ADVICE_BY_WHEN.get(when) or _ADVICE_BY_CAUSE.get(cause.cause, "")),
            at=cause.at,
            effort_needed=cause.effort_needed,
        )

    def _round_trip_alone(self) -> tuple[Move, Move]:
        origin, goal = self._trip.origins[self._name], self._trip.goals[self._name]
        with self._rig.trial(self._trip.home):
            self._approach({self._name: origin})
            return self._move_alone(goal, note_contacts=True), self._move_alone(origin, note_contacts=True)

    def _approach(self, goals: Mapping[str, float]) -> None:
        run_move(self._rig, goals, self._ramp_steps // 2, self._rig.steps_in(APPROACH_SECONDS), self._progress)

    def _move_alone(self, goal: float, note_contacts: bool = False) -> Move:
        ramp_steps, max_steps = self._ramp_steps, self._trip.max_steps
        if self._is_weak:
            ramp_steps = self._rig.steps_in(_WEAK_RAMP_SECONDS)
            max_steps += ramp_steps
        after_each_step = self._note_contacts if note_contacts else None
        return run_move(self._rig, {self._name: goal}, ramp_steps, max_steps, self._progress, after_each_step)

    def _note_contacts(self) -> None:
        rig = self._rig
        for contact in contacts_loading_joint(rig, self._name):
            joint = rig.joint(self._name)
            margin = _END_MARGIN * (joint.upper - joint.lower)
            position = float(rig.positions()[rig.index[self._name]])
            if joint.lower + margin < position < joint.upper - margin:
                samples = self._contact_samples.setdefault(tuple(describe_contact(rig, contact).links), [])
                samples.append((position, float(np.linalg.norm(contact.force))))

    def _failed_directions(self, moves: tuple[Move, Move]) -> set[int]:
        """Which of `_OUT` and `_BACK` fail. If two small misses add up to a failure, the larger one takes it."""
        misses = [move.shortfall(self._rig, self._name) / self._distance for move in moves]
        failed = {direction for direction in (_OUT, _BACK) if misses[direction] > ARRIVAL_TOLERANCE}
        if not failed and sum(misses) > ARRIVAL_TOLERANCE:
            return {int(np.argmax(misses))}
        return failed

    def _arrives_in_another_pose(self, direction: int, failed_move: Move, cause: BlockCause) -> bool:
        if not self._other_joints:
            return False
        rig, name = self._rig, self._name
        start, goal = self._trip.origins[name], self._trip.goals[name]
        if direction == _BACK:
            start, goal = goal, start
        allowed_shortfall = min(ARRIVAL_TOLERANCE * self._distance, failed_move.shortfall(rig, name) / 2)
        for levels in self._arrangements(is_contact=bool(cause.links)):
            others = rig.from_units(dict(zip(self._other_joints, levels, strict=True)))
            with rig.trial(self._trip.home):
                self._approach({**others, name: start})
                if self._move_alone(goal).shortfall(rig, name) <= allowed_shortfall:
                    return True
        return False

    def _arrangements(self, is_contact: bool) -> list[tuple[float, ...]]:
        """The levels to try for the other joints: all at mid-range, and all at either limit.

        For a contact, the joints of this joint's own limb also get another level than the rest, and some random
        arrangements follow.
        """
        count = len(self._other_joints)
        arrangements = [(level,) * count for level in _OTHER_JOINT_LEVELS]
        if is_contact:
            own_bodies = downstream_bodies(self._rig, {self._name})
            in_own_limb = [bool(own_bodies & downstream_bodies(self._rig, {other})) for other in self._other_joints]
            for limb_level in _OTHER_JOINT_LEVELS:
                for rest_level in _OTHER_JOINT_LEVELS:
                    arrangements.append(tuple(limb_level if is_in else rest_level for is_in in in_own_limb))
            random_levels = np.random.default_rng(0).choice(_OTHER_JOINT_LEVELS, (_RANDOM_ARRANGEMENTS, count))
            arrangements += map(tuple, random_levels.tolist())
        return list(dict.fromkeys(arrangements))

    def _rubs(self) -> list[Rub]:
        """The contacts that lasted over the longest stretches of the move."""
        rubs = []
        for links, samples in self._contact_samples.items():
            positions, forces = np.array(samples).T
            between = [round_estimate(positions.min()), round_estimate(positions.max())]
            rubs.append(Rub(self._name, list(links), between, round_estimate(np.median(forces))))
        rubs.sort(key=lambda rub: rub.between[1] - rub.between[0], reverse=True)
        return rubs[:_MOST_RUBS_PER_JOINT]
