"""Findings that take the robot's masses, its gains and its pose together."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from dex_isaac_mcp.config.findings import Finding, info, warning
from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.models.kinematics import carried_weights, link_poses
from dex_isaac_mcp.models.model import Joint, RobotModel
from dex_isaac_mcp.models.transforms import Array, apply

_LIGHTER_PARENT, _LIGHTER_CHILD = 100, 10_000
_LARGE_REACH = 10  # metres
_TOO_SPREAD, _TOO_COMPACT = 2, 100  # A radius of gyration over the reach of the shapes, and the inverse.
_ASTRAY = 0.05  # metres
_PLACEHOLDER = 1e-3  # kg. Frames are often given such a mass, and an inertia of the same number.
_FASTEST = 30  # Radians of a drive's natural frequency per step, however well it is damped.


def mass_ratios(model: RobotModel) -> Iterator[Finding]:
    """A light link that carries a heavy one is what iterative solvers fail on. The reverse must be far more extreme."""
    masses: dict[str, float] = defaultdict(float)
    for link in model.links:
        masses[model.welded_to[link.name]] += link.inertial.mass
    repaired = {name for each in model.findings if each.code == "zero_mass" for name in each.subjects}
    exempt = repaired | model.virtual | {model.links[0].name}
    pairs = [(model.welded_to[model.real_parent(joint)], joint.child) for joint in model.movable]
    extreme = [
        (parent, child)
        for parent, child in pairs
        if not {parent, child} & exempt
        and (masses[child] > _LIGHTER_PARENT * masses[parent] or masses[parent] > _LIGHTER_CHILD * masses[child])
    ]
    if extreme:
        told = join_names((f"{a} ({masses[a]:.3g} kg) carries {b} ({masses[b]:.3g} kg)" for a, b in extreme), 3)
        fix = "Check those masses and their units. PhysX may need more pos_iters, or armature."
        yield warning("mass_ratio", (name for pair in extreme for name in pair), f"Extreme mass ratios: {told}.", fix)


def holding_efforts(model: RobotModel, start: Mapping[str, float], gravity: float) -> dict[str, float]:
    """The most that each joint must give against gravity over its own range, with the others at the start pose."""
    poses = link_poses(model, start)
    weights, efforts = carried_weights(model, poses), {}
    for joint in model.movable:
        mass, moment = weights[joint.child]
        frame = poses[joint.child] @ joint.in_child
        axis = frame[:3, :3] @ joint.axis
        if joint.kind == "prismatic":
            efforts[joint.name] = gravity * mass * abs(float(axis[2]))
        else:
            efforts[joint.name] = gravity * _worst_moment(joint, start[joint.name], axis, moment - mass * frame[:3, 3])
    leaders = {joint.mimic.leader for joint in model.movable if joint.mimic}
    return efforts | {j.name: gravity * _steepest_lift(model, j, start) for j in model.movable if j.name in leaders}


def odd_sizes(model: RobotModel) -> Iterator[Finding]:
    """A body's radius of gyration is less than its reach from its centre of mass, and not by orders of magnitude."""
    spread, compact, huge, astray = {}, {}, {}, {}
    extents = _extents(model)
    mended = {name for each in model.findings if each.code == "impossible_inertia" for name in each.subjects}
    for link in model.links:
        mass, centre, inertia = link.inertial
        if not mass or not link.looks or (mass <= _PLACEHOLDER and not _moves_by_itself(model, link.name)):
            continue
        points = np.concatenate([geom.triangles().vertices for geom in (*link.visuals, *link.colliders)])
        reach = float(np.linalg.norm(points - centre, axis=1).max(initial=0))
        radius = math.sqrt(np.linalg.eigvalsh(inertia)[2] / mass)
        told = f"{link.name} reaches {reach:.3g} m, and its radius of gyration is {radius:.3g} m"
        if radius > _TOO_SPREAD * max(reach, extents[link.name]) and not model.missing and link.name not in mended:
            spread[link.name] = told
        elif reach > max(_TOO_COMPACT * radius, _LARGE_REACH):
            huge[link.name] = told
        elif reach > _TOO_COMPACT * radius and mass > _PLACEHOLDER:
            compact[link.name] = told
        low, high = points.min(axis=0, initial=np.inf), points.max(axis=0, initial=-np.inf)
        away, size = math.dist(centre, np.minimum(np.maximum(centre, low), high)), math.dist(low, high)
        if away > max(size, _ASTRAY) and mass > _PLACEHOLDER and not model.missing:
            astray[link.name] = f"{link.name}, which is {size:.2g} m across, by {away:.2g} m"
    if astray:
        message = f"Centres of mass are far outside the links' shapes: {join_names(astray.values(), 3)}."
        yield warning(
            "centre_outside", astray, message, "Check those origins. Joint inertias and sized gains follow them."
        )
    if spread:
        message = f"Inertias are far too large for the links' shapes: {join_names(spread.values(), 3)}."
        fix = "Give the real ones, in kg·m². If they stand for a geared motor, give that as joint_armature."
        yield warning("inertia_too_large", spread, message, fix)
    if compact:
        message = f"Inertias are far too small for the links' shapes: {join_names(compact.values(), 3)}."
        yield warning("inertia_too_small", compact, message, "Give the real ones, in kg·m².")
    if huge:
        message = f"Shapes are far too large for the links' inertias: {join_names(huge.values(), 3)}."
        yield warning("shape_too_large", huge, message, "If a mesh is in millimetres, scale it by 0.001.")


def _extents(model: RobotModel) -> dict[str, float]:
    """How far each link reaches from its centre of mass to its children's joints, whether or not that part is drawn."""
    extents = dict.fromkeys((link.name for link in model.links), 0.0)
    centres = {link.name: link.inertial.centre for link in model.links}
    for joint in model.joints:
        extents[joint.parent] = max(extents[joint.parent], math.dist(joint.in_parent[:3, 3], centres[joint.parent]))
    return extents


def _moves_by_itself(model: RobotModel, link: str) -> bool:
    return link in model.carrier and model.carrier[link].kind != "fixed"


def weak_efforts(model: RobotModel, needed: Mapping[str, float], gains: Gains, powered: list[str]) -> Iterator[Finding]:
    """In a loop the load is shared, and a spring or a tendon may carry it, so those joints are not judged."""
    shared = model.in_loops.union(*(t.coefficients for t in model.tendons if t.stiffness or t.lower == t.upper))
    joints = [joint for joint in model.movable if joint.name in powered and not (joint.name in shared or joint.spring)]
    if weak := [joint for joint in joints if gains.effort[joint.name] + joint.friction < needed[joint.name]]:
        told = join_names(
            (f"{j.name} has {gains.effort[j.name]:.4g} and needs {needed[j.name]:.4g} {j.effort_unit}" for j in weak), 4
        )
        message = f"The effort limit cannot hold the weight over the whole range: {told}."
        yield warning(
            "effort_low", (j.name for j in weak), message, "Raise that effort limit: more stiffness will not help."
        )


def too_stiff(model: RobotModel, gains: Gains, inertia: Mapping[str, float], dt: float) -> dict[str, float]:
    """The natural frequency, in Hz, of each drive that responds faster than the step can show."""
    found = {}
    for joint in model.movable:
        stiffness, damping = gains.stiffness[joint.name], gains.damping[joint.name] + joint.damping
        natural = math.sqrt(stiffness / (inertia[joint.name] + dt * joint.damping))
        if min(natural, stiffness / damping if damping else natural) * dt > math.pi or natural * dt > _FASTEST:
            found[joint.name] = natural / (2 * math.pi)
    return found


def stiff_gains(model: RobotModel, gains: Gains, inertia: Mapping[str, float], dt: float) -> Iterator[Finding]:
    if found := too_stiff(model, gains, inertia, dt):
        told = join_names((f"{name} {hertz:,.0f} Hz" for name, hertz in found.items()), 4)
        message = (
            f"Gains are too stiff for the inertia and a step of {1 / dt:g} Hz. The natural frequencies are: {told}."
        )
        first = next(iter(found))
        softer = inertia[first] * (math.pi / (2 * dt)) ** 2
        fix = f"Lower the stiffness (for {first}, to about {softer:.3g}), or the step. USD's are per degree."
        yield warning("gains_too_stiff", found, message, fix)


def acceleration_drives(model: RobotModel) -> Iterator[Finding]:
    if names := [joint.name for joint in model.movable if joint.drive.acceleration]:
        message = f"Acceleration drives have gains in 1/s² and 1/s, not in N·m/rad: {join_names(names, 4)}."
        yield info(
            "acceleration_drive", names, message, "They are simulated as those gains times the start pose's inertia."
        )


def _steepest_lift(model: RobotModel, leader: Joint, start: Mapping[str, float]) -> float:
    """The largest slope of mass times height over a joint's range, while its followers move with it."""
    middle = start[leader.name]
    span = np.linspace(max(leader.lower, middle - math.tau), min(leader.upper, middle + math.tau), 91)
    lifts = []
    for position in span:
        moved = {leader.name: float(position)}
        while more := {
            joint.name: joint.mimic.multiplier * moved[joint.mimic.leader] + joint.mimic.offset
            for joint in model.movable
            if joint.mimic and joint.mimic.leader in moved and joint.name not in moved
        }:
            moved |= more
        poses = link_poses(model, {**start, **moved})
        lifts.append(sum(k.weighed_mass * apply(poses[k.name], k.inertial.centre)[2] for k in model.links))
    return float(np.abs(np.gradient(lifts, span, edge_order=2)).max()) if span[0] < span[-1] else 0.0


def _worst_moment(joint: Joint, start: float, axis: Array, arm: Array) -> float:
    """`arm` is mass times the offset of its centre. Turned by x, its moment is a cos(x) + b sin(x)."""
    across = np.cross(axis, arm)
    low, high = (joint.lower - start, joint.upper - start) if joint.upper - joint.lower < math.tau else (0, math.tau)
    turns = np.linspace(low, high, 361)
    return float(np.abs(across[2] * np.cos(turns) + np.cross(axis, across)[2] * np.sin(turns)).max())
