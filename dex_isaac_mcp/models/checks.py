"""Checks for values that are legal but probably wrong: of units, masses, inertias, effort limits and gains."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from dex_isaac_mcp.config.findings import RobotFinding, info, subjects_of, warning
from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.models.kinematics import carried_weights, link_poses
from dex_isaac_mcp.models.model import Joint, RobotModel
from dex_isaac_mcp.models.transforms import Array, apply

_MAX_CHILD_TO_PARENT_MASS = 100
_MAX_PARENT_TO_CHILD_MASS = 10_000
_LARGE_REACH = 10  # metres
_MAX_GYRATION_TO_REACH = 2
_MAX_REACH_TO_GYRATION = 100
_MAX_CENTRE_OFFSET = 0.05  # metres
_PLACEHOLDER_MASS = 1e-3  # kg. Frames are often given such a mass, and an inertia of the same number.
_MAX_RADIANS_PER_STEP = 30  # Of a drive's natural frequency, however well the drive is damped.
_JUST_OVER_ONE_TURN = 6.4  # radians
_SUSPECT_RADIANS = (15, 720)  # A larger limit than that is how people write "no limit".


def check_limit_units(joints: Sequence[Joint], in_degrees: bool) -> Iterator[RobotFinding]:
    """Find joint limits that look like radians written in a field of degrees, or the reverse.

    People choose round numbers of degrees. So a tiny range is suspect if it is not round, or if every range is tiny.

    Args:
        in_degrees: Whether the file holds degrees. If it holds radians, a tiny range is no mistake.
    """
    hinges = [joint for joint in joints if joint.kind == "revolute" and joint.limited and joint.lower < joint.upper]
    tiny = [joint for joint in hinges if math.degrees(max(-joint.lower, joint.upper)) < _JUST_OVER_ONE_TURN]
    if len(tiny) < len(hinges):
        tiny = [
            joint for joint in tiny if not (_has_round_limits(joint, math.degrees(1)) or _has_round_limits(joint, 100))
        ]
    if tiny and in_degrees:
        travel = join_names((f"{joint.name} {math.degrees(joint.upper - joint.lower):.3g}°" for joint in tiny), 4)
        message = (
            "Some joint limits look like radians, but this file holds degrees. As written, the joints can turn only "
            f"this far: {travel}."
        )
        fix = "If you meant radians, multiply those limits by 180/pi in the file."
        yield warning("limits_in_radians", (joint.name for joint in tiny), message, fix)
    low, high = _SUSPECT_RADIANS
    wide = [joint for joint in hinges if low <= max(-joint.lower, joint.upper) <= high]
    are_all_wide = len(wide) == len(hinges)
    suspect = [
        joint
        for joint in wide
        if _has_round_limits(joint, 1) or (are_all_wide and not _has_round_limits(joint, 1 / math.pi))
    ]
    if suspect:
        ranges = join_names((f"{joint.name} {joint.lower:.4g} to {joint.upper:.4g} rad" for joint in suspect), 4)
        message = f"Some joint limits look like degrees, but are read as radians: {ranges}."
        fix = "If you meant degrees, multiply those limits by pi/180 in the file."
        yield warning("limits_in_degrees", (joint.name for joint in suspect), message, fix)


def _has_round_limits(joint: Joint, scale: float) -> bool:
    """Return whether both limits, times `scale`, are whole or half numbers."""
    return all(abs(math.remainder(limit * scale, 0.5)) < 1e-3 for limit in (joint.lower, joint.upper))


def check_mass_ratios(model: RobotModel) -> Iterator[RobotFinding]:
    """Find moving links whose mass differs extremely from that of the link that carries them.

    Iterative solvers fail when a light link carries a heavy one. The reverse has to be far more extreme to matter.
    """
    masses: dict[str, float] = defaultdict(float)
    for link in model.links:
        masses[model.welded_to[link.name]] += link.inertial.mass
    exempt = subjects_of(model.findings, "zero_mass") | model.virtual | set(model.bases)
    extreme = []
    for joint in model.movable:
        parent, child = model.welded_to[model.real_parent(joint)], joint.child
        is_too_heavy = masses[child] > _MAX_CHILD_TO_PARENT_MASS * masses[parent]
        is_too_light = masses[parent] > _MAX_PARENT_TO_CHILD_MASS * masses[child]
        if (is_too_heavy or is_too_light) and parent not in exempt and child not in exempt:
            extreme.append((parent, child))
    if extreme:
        pairs = (
            f"{parent} ({masses[parent]:.3g} kg) carries {child} ({masses[child]:.3g} kg)" for parent, child in extreme
        )
        message = f"Jointed links differ extremely in mass, which solvers handle badly: {join_names(pairs, 3)}."
        fix = (
            "Check those masses and their units. If they are right, PhysX may need more solver.pos_iters, or some "
            "joint_armature, in the robot JSON."
        )
        yield warning("mass_ratio", (name for pair in extreme for name in pair), message, fix)


def holding_efforts(model: RobotModel, start: Mapping[str, float], gravity: float) -> dict[str, float]:
    """Return the most effort, in N·m or N, that each joint needs to hold the weight anywhere in its range.

    The other joints stay at `start`, except for those that mimic it. `gravity` is in m/s².
    """
    poses = link_poses(model, start)
    weights = carried_weights(model, poses)
    efforts = {}
    for joint in model.movable:
        mass, moment = weights[joint.child]
        frame = poses[joint.child] @ joint.in_child
        axis = frame[:3, :3] @ joint.axis
        if joint.kind == "prismatic":
            efforts[joint.name] = gravity * mass * abs(float(axis[2]))
        else:
            efforts[joint.name] = gravity * _worst_moment(joint, start[joint.name], axis, moment - mass * frame[:3, 3])
    leaders = {joint.mimic.leader for joint in model.movable if joint.mimic}
    for joint in model.movable:
        if joint.name in leaders:
            efforts[joint.name] = gravity * _steepest_lift(model, joint, start)
    return efforts


def check_inertia_sizes(model: RobotModel) -> Iterator[RobotFinding]:
    """Find links whose inertia or centre of mass does not fit their shapes.

    A link's reach is how far its shapes extend from its centre of mass. The radius of gyration of a real body is less
    than its reach, but not by orders of magnitude.
    """
    too_large, too_small, huge_shapes, off_centre = {}, {}, {}, {}
    extents = _extents(model)
    repaired = subjects_of(model.findings, "impossible_inertia")
    for link in model.links:
        mass, centre, inertia = link.inertial
        is_placeholder = mass <= _PLACEHOLDER_MASS
        if not mass or not link.looks or (is_placeholder and not _has_movable_joint(model, link.name)):
            continue
        points = np.concatenate([geom.triangles().vertices for geom in (*link.visuals, *link.colliders)])
        reach = float(np.linalg.norm(points - centre, axis=1).max(initial=0))
        radius = math.sqrt(np.linalg.eigvalsh(inertia)[2] / mass)
        sizes = (
            f"{link.name} extends {reach:.3g} m from its centre of mass and has a radius of gyration of {radius:.3g} m"
        )
        is_too_large = radius > _MAX_GYRATION_TO_REACH * max(reach, extents[link.name])
        if is_too_large and not model.missing and link.name not in repaired:
            too_large[link.name] = sizes
        elif reach > max(_MAX_REACH_TO_GYRATION * radius, _LARGE_REACH):
            huge_shapes[link.name] = sizes
        elif reach > _MAX_REACH_TO_GYRATION * radius and not is_placeholder:
            too_small[link.name] = sizes
        low, high = points.min(axis=0, initial=np.inf), points.max(axis=0, initial=-np.inf)
        diagonal = math.dist(low, high)
        offset = math.dist(centre, np.minimum(np.maximum(centre, low), high))
        if offset > max(diagonal, _MAX_CENTRE_OFFSET) and not is_placeholder and not model.missing:
            off_centre[link.name] = f"{offset:.2g} m outside {link.name} (which is {diagonal:.2g} m across)"
    if off_centre:
        message = f"Some centres of mass lie far outside their link's shapes: {join_names(off_centre.values(), 3)}."
        fix = "Check those centres of mass in the file. The joints' inertias and any estimated gains depend on them."
        yield warning("centre_outside", off_centre, message, fix)
    if too_large:
        message = f"Some inertias are far too large for their link's shapes: {join_names(too_large.values(), 3)}."
        fix = (
            "Put the real inertias in the file, in kg·m². If they stand for a geared motor, give that part as "
            "joint_armature in the robot JSON."
        )
        yield warning("inertia_too_large", too_large, message, fix)
    if too_small:
        message = f"Some inertias are far too small for their link's shapes: {join_names(too_small.values(), 3)}."
        yield warning("inertia_too_small", too_small, message, "Put the real inertias in the file, in kg·m².")
    if huge_shapes:
        message = f"Some shapes are far too large for their link's inertia: {join_names(huge_shapes.values(), 3)}."
        yield warning("shape_too_large", huge_shapes, message, "If a mesh is in millimetres, scale it by 0.001.")


def _extents(model: RobotModel) -> dict[str, float]:
    """Return how far each link's centre of mass is from its furthest child joint, whether or not that part is drawn."""
    extents = dict.fromkeys((link.name for link in model.links), 0.0)
    centres = {link.name: link.inertial.centre for link in model.links}
    for joint in model.joints:
        if joint.mount:
            continue
        extents[joint.parent] = max(extents[joint.parent], math.dist(joint.in_parent[:3, 3], centres[joint.parent]))
    return extents


def _has_movable_joint(model: RobotModel, link: str) -> bool:
    return link in model.carrier and model.carrier[link].kind != "fixed"


def check_efforts(
    model: RobotModel, needed: Mapping[str, float], gains: Gains, powered: list[str]
) -> Iterator[RobotFinding]:
    """Find the joints of `powered` whose effort limit is less than they need to hold the weight.

    In a loop the load is shared, and a spring or a tendon may carry it, so such joints are not checked.
    """
    shared = set(model.in_loops)
    for tendon in model.tendons:
        if tendon.stiffness or tendon.lower == tendon.upper:
            shared.update(tendon.coefficients)
    weak = {}
    for joint in model.movable:
        name = joint.name
        is_checked = name in powered and name not in shared and not joint.spring
        if is_checked and gains.holding_limit(name) + joint.friction < needed[name]:
            weak[name] = f"{name} has {gains.holding_limit(name):.4g} and needs {needed[name]:.4g} {joint.effort_unit}"
    if weak:
        message = (
            "Some effort limits are too low to hold the robot's weight over the joint's whole range: "
            f"{join_names(weak.values(), 4)}."
        )
        fix = (
            "Raise those limits, in the model or with actuator.effort in the robot JSON. More stiffness will not help."
        )
        yield warning("effort_low", weak, message, fix)


def too_fast_drives(model: RobotModel, gains: Gains, inertia: Mapping[str, float], dt: float) -> dict[str, float]:
    """Return the natural frequency, in Hz, of each drive that responds faster than a step of `dt` seconds resolves."""
    frequencies = {}
    for joint in model.movable:
        stiffness = gains.stiffness[joint.name]
        damping = gains.damping[joint.name] + joint.damping
        natural = math.sqrt(stiffness / (inertia[joint.name] + dt * joint.damping))
        slower_pole = min(natural, stiffness / damping) if damping else natural
        if slower_pole * dt > math.pi or natural * dt > _MAX_RADIANS_PER_STEP:
            frequencies[joint.name] = natural / (2 * math.pi)
    return frequencies


def check_stiffness(model: RobotModel, gains: Gains, inertia: Mapping[str, float], dt: float) -> Iterator[RobotFinding]:
    """Find drives that are too stiff for a physics step of `dt` seconds."""
    if frequencies := too_fast_drives(model, gains, inertia, dt):
        listed = join_names((f"{name} {hertz:,.0f} Hz" for name, hertz in frequencies.items()), 4)
        message = (
            f"Some drives are too stiff for their joint's inertia at a physics rate of {1 / dt:g} Hz. Their natural "
            f"frequencies are: {listed}."
        )
        first = next(iter(frequencies))
        softer = inertia[first] * (math.pi / (2 * dt)) ** 2
        fix = (
            f"Lower the stiffness (for {first}, to about {softer:.3g} in SI units), or use a shorter physics step. "
            "Note that a USD file stores angular gains per degree."
        )
        yield warning("gains_too_stiff", frequencies, message, fix)


def check_acceleration_drives(model: RobotModel) -> Iterator[RobotFinding]:
    """Say how the gains of acceleration drives are interpreted, if there are any."""
    if names := [joint.name for joint in model.movable if joint.drive.acceleration]:
        message = (
            "These joints have acceleration drives, whose gains are in 1/s² and 1/s and not in N·m/rad: "
            f"{join_names(names, 4)}."
        )
        fix = "They are simulated as force drives, with those gains times the joint's inertia in the start pose."
        yield info("acceleration_drive", names, message, fix)


def _steepest_lift(model: RobotModel, leader: Joint, start: Mapping[str, float]) -> float:
    """Return the largest slope of mass times height over a joint's range, while its mimics move with it."""
    middle = start[leader.name]
    span = np.linspace(max(leader.lower, middle - math.tau), min(leader.upper, middle + math.tau), 91)
    lifts = []
    for position in span:
        moved = {leader.name: float(position)}
        while followers := {
            joint.name: joint.mimic.multiplier * moved[joint.mimic.leader] + joint.mimic.offset
            for joint in model.movable
            if joint.mimic and joint.mimic.leader in moved and joint.name not in moved
        }:
            moved |= followers
        poses = link_poses(model, {**start, **moved})
        lifts.append(sum(link.weighed_mass * apply(poses[link.name], link.inertial.centre)[2] for link in model.links))
    return float(np.abs(np.gradient(lifts, span, edge_order=2)).max()) if span[0] < span[-1] else 0.0


def _worst_moment(joint: Joint, start: float, axis: Array, arm: Array) -> float:
    """Return the largest moment about `axis`, per unit of gravity, over the joint's range.

    `arm` is the carried mass times the offset of its centre. Turned by x, its moment is a cos(x) + b sin(x).
    """
    across = np.cross(axis, arm)
    low, high = (joint.lower - start, joint.upper - start) if joint.upper - joint.lower < math.tau else (0, math.tau)
    turns = np.linspace(low, high, 361)
    return float(np.abs(across[2] * np.cos(turns) + np.cross(axis, across)[2] * np.sin(turns)).max())
