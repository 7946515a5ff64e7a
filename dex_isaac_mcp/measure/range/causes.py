"""Finds why a joint fell short, by repeating its move with one thing changed until it gets further."""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.engines.base import FLOOR, GRAVITY, Contact, Setup
from dex_isaac_mcp.errors import DivergedError, join_names
from dex_isaac_mcp.measure.range.move import ARRIVAL_TOLERANCE, Move, run_move
from dex_isaac_mcp.measure.tools.range_test import Cause
from dex_isaac_mcp.models.kinematics import joint_loads
from dex_isaac_mcp.scene.linkage import coupled_joints
from dex_isaac_mcp.scene.moves import by_name, drive_efforts, firm_gains, move_to, ramp_schedule
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.stats import round_estimate
from dex_isaac_mcp.sim.contacts import contacts_loading_joint, describe_contact

_LEAST_IMPROVEMENT = 0.03  # How much further a change must get the joint, as a fraction of the move.
_WIDEST_SWING = 0.005  # The widest oscillation whose middle counts as a resting place, as a fraction of the move.
_AT_LIMIT = 0.01  # How near to a limit a joint counts as being at it, as a fraction of its range.
_SLOW_MOVE_SECONDS = 3.0
_CONTACT_ROUNDS = 4  # Behind one contact there may be another.
_CONTACT_STEPS = 4  # A contact that rattles is not there in every step.
_MOTOR_FAULTS: dict[Cause, str] = {
    "no_load_speed": (
        "it was still moving when the time ran out, because its motor's torque falls to nothing at {value:g} {unit}/s. "
        "Raise `steps`, or use a faster motor."
    ),
    "delay": "its command delay of {value:g} s leaves too little time for the move. Raise `steps`.",
    "control_hz": (
        "its controller, at {value:g} Hz, is too slow for its gains. Find gains for that rate with sim_autotune, or "
        "raise control_hz."
    ),
    "backlash": "its backlash of {value:g} {unit} lets it rest that far off. More stiffness will not help.",
    "encoder_step": "its encoder's step of {value:g} {unit} is too coarse to show the error. Use a finer encoder.",
}


class BlockCause(NamedTuple):
    """What stops a joint. The fields are those of `BlockedJoint`."""

    cause: Cause
    why: str
    confirmed: bool = True
    links: tuple[str, ...] = ()
    at: list[float | None] | None = None
    effort_needed: float | None = None


class FailedMove:
    """A move on which one joint fell short, and the ways to repeat it.

    A repeat leaves the rig as it was, and gives None if the simulation diverges.

    Attributes:
        distance: The length of the whole move that was asked of the joint, in rad or m.
        coupled: The joint and all the joints that move with it.
    """

    def __init__(self, rig: Rig, name: str, move: Move, distance: float, progress: Progress) -> None:
        self.rig = rig
        self.name = name
        self.move = move
        self.distance = distance
        self.progress = progress
        self.index = rig.index[name]
        self.joint = rig.setup.model.movable[self.index]
        self.coupled = coupled_joints(rig, name)
        self.gains = move.start.gains
        self.direction = math.copysign(1, move.goals[name] - move.final_position(rig, name))

    @cached_property
    def stall_position(self) -> float:
        """Where the joint stops.

        A joint that comes to rest outside the span of its last swings has worked loose from a contact, later than any
        repeat would end. Its final position is used instead.
        """
        path = self.move.tail[:, self.index]
        rest = self._resting_position()
        margin = _LEAST_IMPROVEMENT * self.distance
        if path.min() - margin <= rest <= path.max() + margin:
            return rest
        return self.move.final_position(self.rig, self.name)

    def _resting_position(self) -> float:
        """A saturated drive has no damping, so a joint that it cannot lift swings about where it would rest.

        The swing is narrowed by stopping the joint at its middle and sending it to the goal again.
        """
        rig, move, name = self.rig, self.move, self.name
        if move.is_still_moving(rig, name):
            return move.final_position(rig, name)
        with rig.trial(move.end):
            for _ in range(3):
                path = move.tail[len(move.tail) // 4 :, self.index]
                reversals = np.count_nonzero(np.diff(np.sign(np.diff(path))))
                if move.came_to_rest or reversals < 2:
                    return move.final_position(rig, name)
                middle = float(path.max() + path.min()) / 2
                if np.ptp(path) < _WIDEST_SWING * self.distance:
                    break
                run_move(rig, {name: middle}, 0, rig.steps_in(2), self.progress)
                move = run_move(rig, move.goals, 0, rig.steps_in(3), self.progress)
        return middle

    @cached_property
    def stiff_gains(self) -> Gains:
        """Gains that make the coupled joints follow closely, and at least ten times as stiff as they were."""
        names = [name for name in self.rig.roles.powered if name in self.coupled]
        firm = firm_gains(self.rig, names)
        factors = {name: max(10 * self.gains.stiffness[name] / firm.stiffness[name], 1) for name in names}
        return self.gains.without(["control_hz"], names).with_values(
            stiffness={name: firm.stiffness[name] * factors[name] for name in names},
            damping={name: firm.damping[name] * factors[name] for name in names},
        )

    def without_limits(self, gains: Gains, *limits: str) -> Gains:
        """These gains with the coupled joints freed of these limits, such as "effort" or "delay"."""
        return gains.without(limits, self.coupled)

    def repeat_with_gains(self, gains: Gains) -> Move | None:
        """Repeat the move with other gains."""
        with self.rig.trial(self.move.start._replace(gains=gains)):
            return self.repeat_on(self.rig)

    def twin_at_start(self, setup: Setup) -> Rig | None:
        """The robot built another way, in the state that the move began in. None if the engine cannot build one."""
        if twin := self.rig.twin(setup):
            twin.restore(self.move.start)
        return twin

    def repeat_on(self, rig: Rig) -> Move | None:
        """Repeat the move on a rig that is in the state that the move began in."""
        try:
            return run_move(rig, self.move.goals, self.move.ramp_steps, self.move.max_steps, self.progress)
        except DivergedError:
            return None

    def gets_further(self, repeat: Move | None, than: Move | None = None) -> bool:
        """Whether a repeat got clearly further than the failed move, or than another repeat that did not arrive."""
        if than:
            shortfall = than.shortfall(self.rig, self.name)
            if shortfall < ARRIVAL_TOLERANCE / 2 * self.distance:
                return False
        else:
            shortfall = abs(self.move.goals[self.name] - self.stall_position)
        if repeat is None:
            return False
        return repeat.shortfall(self.rig, self.name) < shortfall - _LEAST_IMPROVEMENT * self.distance


def find_cause(failed: FailedMove) -> BlockCause:
    """Try each possible cause in turn, and return the first whose removal lets the joint get further."""
    contact = _contact_cause(failed)
    if contact and contact.confirmed:
        return contact
    return (
        _coupled_limit_cause(failed)
        or _motor_cause(failed)
        or _velocity_cause(failed)
        or _stiffness_cause(failed)
        or contact  # Unlimited effort can push through a contact, so an unconfirmed one comes before the effort limit.
        or _effort_cause(failed)
        or _unknown_cause(failed)
    )


def _contact_cause(failed: FailedMove) -> BlockCause | None:
    """A contact that stops the joint. It is confirmed if the joint gets further in a twin without that contact."""
    rig = failed.rig
    contacts = _opposing_contacts(failed, rig, failed.move)
    if not contacts:
        return None
    strongest = describe_contact(rig, contacts[0])
    other_body = contacts[0].second
    is_own_link = other_body in rig.robot.links
    other_name = strongest.links[1] if len(strongest.links) > 1 else "a prop or the floor"
    why = f"{strongest.links[0]} touches {other_name}."
    unconfirmed = BlockCause(
        "self_collision" if is_own_link else "obstacle",
        why,
        confirmed=False,
        links=tuple(strongest.links),
        at=strongest.pos,
    )
    pairs = [describe_contact(rig, contact).links for contact in contacts]
    for _ in range(_CONTACT_ROUNDS):
        twin = _twin_without_contacts(failed, pairs)
        repeat = failed.repeat_on(twin) if twin else None
        if twin is None or repeat is None:
            break
        if failed.gets_further(repeat):
            if failed.gets_further(failed.repeat_with_gains(failed.stiff_gains)):
                why += " Stiffer gains would push the joint further against this contact."
            else:
                why += " More stiffness will not help."
            return unconfirmed._replace(why=why, confirmed=True)
        further_contacts = _opposing_contacts(failed, twin, repeat)
        if not further_contacts:
            return None
        pairs += [describe_contact(twin, contact).links for contact in further_contacts]
    return unconfirmed


def _opposing_contacts(failed: FailedMove, rig: Rig, move: Move) -> list[Contact]:
    """The contacts that the joint feels at the end of a move. The one that opposes it most comes first."""
    joint = failed.joint
    contacts = {}
    with rig.trial(move.end):
        for _ in range(_CONTACT_STEPS):
            rig.run(1, failed.progress)
            for contact in contacts_loading_joint(rig, failed.name):
                contacts[contact.first, contact.second] = contact
        frame = rig.engine.body_poses()[rig.body_names().index(joint.child)] @ joint.in_child
    axis = frame[:3, :3] @ joint.axis * failed.direction

    def effort_towards_goal(contact: Contact) -> float:
        if contact.position is None or len(failed.coupled) > 1:
            return -float(np.linalg.norm(contact.force))
        torque = np.cross(contact.position - frame[:3, 3], contact.force)
        return float(axis @ (torque if joint.kind == "revolute" else contact.force))

    return sorted(contacts.values(), key=effort_towards_goal)


def _twin_without_contacts(failed: FailedMove, pairs: list[list[str]]) -> Rig | None:
    """A twin in which these pairs of links pass through each other, and the props or the floor in them are gone."""
    setup = failed.rig.setup
    links = {link.name for link in setup.model.links}
    link_pairs = tuple((pair[0], pair[1]) for pair in pairs if len(pair) == 2 and pair[1] in links)
    obstacles = {pair[-1] for pair in pairs} - links
    setup = replace(
        setup,
        model=replace(setup.model, filtered=setup.model.filtered + link_pairs),
        solver=replace(setup.solver, filtered_pairs=setup.solver.filtered_pairs + link_pairs),
        ground=setup.ground and FLOOR not in obstacles,
    )
    if twin := failed.twin_at_start(setup):
        twin.set_props({name: prop for name, prop in failed.rig.props.items() if name not in obstacles})
    return twin


def _coupled_limit_cause(failed: FailedMove) -> BlockCause | None:
    """A joint that moves with this one has reached its own limit."""
    model = failed.rig.setup.model
    final = by_name(failed.rig, failed.move.tail[-1])
    at_limit = []
    for joint in model.movable:
        if joint.name != failed.name and joint.name in failed.coupled and joint.limited:
            to_nearest_limit = min(final[joint.name] - joint.lower, joint.upper - final[joint.name])
            if to_nearest_limit <= _AT_LIMIT * (joint.upper - joint.lower):
                at_limit.append(joint)
    if not at_limit:
        return None
    widened = tuple(
        replace(joint, lower=joint.lower - math.pi, upper=joint.upper + math.pi) if joint in at_limit else joint
        for joint in model.joints
    )
    twin = failed.twin_at_start(replace(failed.rig.setup, model=replace(model, joints=widened)))
    if twin and not failed.gets_further(failed.repeat_on(twin)):
        return None
    names = join_names((joint.name for joint in at_limit), 4)
    why = f"a joint that is coupled to it has reached its own limit ({names}). Make the joints' limits agree."
    return BlockCause("constraint", why, confirmed=bool(twin), links=tuple(joint.child for joint in at_limit))


def _motor_cause(failed: FailedMove) -> BlockCause | None:
    """The joint gets further once its motor is ideal in one respect."""
    for parameter, why in _MOTOR_FAULTS.items():
        value = failed.gains.value(parameter, failed.name)
        # Without its curve, a motor that is only too weak could swing through the place where it stalls.
        if not value or (parameter == "no_load_speed" and not failed.move.is_still_moving(failed.rig, failed.name)):
            continue
        repeat = failed.repeat_with_gains(failed.without_limits(failed.gains, parameter))
        if failed.gets_further(repeat, than=failed.move):
            return BlockCause(parameter, why.format(value=value, unit=failed.joint.unit))
    return None


def _velocity_cause(failed: FailedMove) -> BlockCause | None:
    """The joint, or one that moves with it, ran out of time at its velocity limit."""
    rig, move = failed.rig, failed.move
    limits = failed.gains.velocity
    speeds = by_name(rig, np.abs(move.tail[-1] - move.tail[-2]) / rig.setup.dt)
    at_limit = [name for name in sorted(failed.coupled) if speeds[name] > 0.9 * limits[name]]
    if not at_limit or not speeds[failed.name]:
        return None
    if not failed.gets_further(failed.repeat_with_gains(failed.without_limits(failed.gains, "velocity"))):
        return None
    steps_needed = max(math.ceil(failed.distance / speeds[failed.name] / rig.setup.dt), move.max_steps + 1)
    limited = at_limit[0]
    whose = "its" if limited == failed.name else f"{limited}'s"
    why = (
        f"it was still moving when the time ran out, at {whose} velocity limit of {limits[limited]:g} "
        f"{rig.joint(limited).unit}/s. The move needs {steps_needed:,} steps or more, so raise `steps`."
    )
    return BlockCause("velocity", why)


def _stiffness_cause(failed: FailedMove) -> BlockCause | None:
    """The gains are at fault if stiff ones get the joint further, and lifting the effort limit too adds nothing."""
    stiff = failed.without_limits(failed.stiff_gains, "velocity")
    with_stiff_gains = failed.repeat_with_gains(stiff)
    if not failed.gets_further(with_stiff_gains):
        return None
    if failed.gets_further(failed.repeat_with_gains(failed.without_limits(stiff, "effort")), than=with_stiff_gains):
        return None
    fault = "make it too slow" if failed.move.is_still_moving(failed.rig, failed.name) else "are too soft"
    gains = f"stiffness {failed.gains.stiffness[failed.name]:g}, damping {failed.gains.damping[failed.name]:g}"
    why = f"its gains {fault} ({gains}). Its effort limit is high enough. Find better gains with sim_autotune."
    return BlockCause("stiffness", why)


def _effort_cause(failed: FailedMove) -> BlockCause | None:
    """The joint gets further only without its effort limit."""
    unlimited = failed.without_limits(failed.stiff_gains, "effort", "velocity")
    if not failed.gets_further(failed.repeat_with_gains(unlimited)):
        return None
    joint = failed.joint
    limit, cause = failed.gains.holding_limit(failed.name), failed.gains.effort_limit_name(failed.name)
    title = "effort limit" if cause == "effort" else "stall torque"
    needed = _effort_needed(failed, unlimited)
    why = f"its {title} of {limit:g} {joint.effort_unit}"
    if limit and needed is not None and needed <= limit:
        seconds = failed.move.max_steps * failed.rig.setup.dt
        why += f" is enough for a slow move, but not for a move in {seconds:.3g} s."
        drag = joint.friction + joint.damping * failed.distance / seconds
        advice = f"Raise `steps` or the {title}."
        if drag > limit / 2:
            advice = (
                f"At that speed the joint's own friction and damping take {drag:.3g} {joint.effort_unit}. If the model "
                "overstates them, set joint_friction and joint_damping in the robot JSON. If not, raise `steps` or "
                f"the {title}."
            )
        return BlockCause(cause, f"{why} {advice}", effort_needed=needed)
    why += " is too low."
    if needed:
        friction = f", of which {joint.friction:g} is for the joint's friction" if joint.friction else ""
        why += f" The move needs {needed:g} {joint.effort_unit}{friction}."
    return BlockCause(cause, f"{why} More stiffness will not help, so raise the {title}.", effort_needed=needed)


def _effort_needed(failed: FailedMove, unlimited: Gains) -> float | None:
    """The effort that holds the joint still at the hardest point of a slow move. None if that move diverges."""
    rig, move, joint, progress = failed.rig, failed.move, failed.joint, failed.progress
    steps = rig.steps_in(_SLOW_MOVE_SECONDS)
    try:
        with rig.trial(move.start._replace(gains=unlimited)):
            move_to(rig, {joint.name: joint.clamp(float(move.start_positions[failed.index]))}, 0.5, progress)
            with rig.trial():
                motion = rig.record(steps, progress, ramp_schedule(rig, move.goals, steps))
            efforts = drive_efforts(rig, motion)[:, failed.index] * failed.direction
            first, last = steps // 12, -steps // 30  # The two ends of the move are left out.
            hardest = first + int(np.argmax(efforts[first:last]))
            move_to(rig, dict(zip(rig.roles.driven, motion.targets[hardest, rig.driven], strict=True)), 1, progress)
            holding = rig.record(rig.steps_in(0.8), progress)
            needed = float(drive_efforts(rig, holding)[-1, failed.index]) * failed.direction
    except DivergedError:
        return None
    # PhysX reads too low at rest. Where the load is the joint's alone, its weight and friction are a lower bound.
    if len(failed.coupled) == 1 and not joint.spring and not rig.robot.floats:
        poses = (by_name(rig, positions) for positions in motion.positions[:: max(1, steps // 60)])
        lift = max(joint_loads(rig.setup.model, pose)[joint.name].lift * failed.direction for pose in poses)
        needed = max(needed, GRAVITY * lift + joint.friction)
    return round_estimate(max(needed, 0.0))


def _unknown_cause(failed: FailedMove) -> BlockCause:
    if others := sorted(failed.coupled - {failed.name}):
        why = (
            "neither stiffer gains nor higher limits get it further, so its linkage with "
            f"{join_names(others, 4)} may not allow more travel."
        )
        return BlockCause("constraint", why, confirmed=False, links=(failed.joint.child,))
    why = "no contact, gain or limit explains this. Move the joint to that position, and look with sim_screenshot."
    return BlockCause("constraint", why, confirmed=False)
