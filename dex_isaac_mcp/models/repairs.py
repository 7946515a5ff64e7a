"""Repairs values that a file may hold but that no real robot has, or that no engine takes.

Each function returns the repaired parts, and adds a finding to `findings` for what it changed.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dex_isaac_mcp.config.findings import RobotFinding, error, info, warning
from dex_isaac_mcp.errors import did_you_mean, join_names
from dex_isaac_mcp.models.model import Joint, Link, RobotModel
from dex_isaac_mcp.models.shapes import DEFAULT_DENSITY, Inertial, solid_inertial

_NEVER_NEGATIVE = ("damping", "friction", "armature", "spring")
_HUGE_LIMIT = 9_999  # Radians or metres. A limit this large is how people write "no limit".
_FALLBACK_MASS = 1e-3  # kg, for a link with neither mass nor colliders.
_FALLBACK_RADIUS = 0.01  # metres, of the ball whose inertia such a link gets.
_MIN_GYRATION_RADIUS = 1e-7  # metres. Less is the rounding noise of an inertia of 0.
_VIRTUAL_MASS_SHARE = 1e-5  # Of the mass that a virtual link carries.
_MIN_MASS = 1e-9  # kg. MuJoCo refuses the inertia of a much lighter ball.


def repair_values(draft: RobotModel, findings: list[RobotFinding]) -> RobotModel:
    """Return the model with its limits in order, no negative mass or damping, and a movable leader for every mimic."""
    joints = _order_limits(draft.joints, findings)
    joints = _zero_negative_values(joints, findings)
    joints = _repair_mimics(joints, findings)
    return replace(draft, links=_drop_negative_masses(draft.links, findings), joints=joints)


def _order_limits(joints: tuple[Joint, ...], findings: list[RobotFinding]) -> tuple[Joint, ...]:
    if names := [joint.name for joint in joints if joint.lower > joint.upper]:
        message = (
            f"These joints have a lower limit above their upper limit, so the two were swapped: {join_names(names, 4)}."
        )
        fix = "Correct the limits in the file. Other simulators would lock such a joint, or leave it with no limits."
        findings.append(error("limits_reversed", names, message, fix))
    return tuple(
        replace(joint, lower=joint.upper, upper=joint.lower) if joint.lower > joint.upper else joint for joint in joints
    )


def _zero_negative_values(joints: tuple[Joint, ...], findings: list[RobotFinding]) -> tuple[Joint, ...]:
    repaired = []
    negative = {}
    for joint in joints:
        zeros: dict[str, Any] = {key: 0.0 for key in _NEVER_NEGATIVE if getattr(joint, key) < 0}
        if zeros:
            negative[joint.name] = f"the {' and '.join(zeros)} of {joint.name}"
        repaired.append(replace(joint, **zeros))
    if negative:
        message = f"These values are negative, and are read as 0: {join_names(negative.values(), 4)}."
        findings.append(error("negative_value", negative, message, "Make them 0 or more in the file."))
    return tuple(repaired)


def _drop_negative_masses(links: tuple[Link, ...], findings: list[RobotFinding]) -> tuple[Link, ...]:
    if names := [link.name for link in links if link.inertial.mass < 0]:
        message = f"These links have a negative mass, which is read as no mass: {join_names(names, 4)}."
        findings.append(error("negative_value", names, message, "Put the real masses in the file."))
    return tuple(replace(link, inertial=Inertial()) if link.inertial.mass < 0 else link for link in links)


def _repair_mimics(joints: tuple[Joint, ...], findings: list[RobotFinding]) -> tuple[Joint, ...]:
    kinds = {joint.name: joint.kind for joint in joints}
    repaired = []
    held = []
    for joint in joints:
        mimic = joint.mimic
        if mimic and kinds.get(mimic.leader) == "fixed":
            held.append(joint.name)
            joint = replace(joint, mimic=None, lower=mimic.offset, upper=mimic.offset)
        elif mimic and (mimic.leader not in kinds or mimic.leader == joint.name):
            message = (
                f"The joint {joint.name} mimics {mimic.leader!r}, but the robot has no other joint of that name. It "
                "therefore moves independently."
            )
            fix = f"{did_you_mean(mimic.leader, set(kinds) - {joint.name})}Name the joint that it should follow."
            findings.append(error("mimic_unknown", [joint.name], message, fix))
            joint = replace(joint, mimic=None)
        repaired.append(joint)
    if held:
        message = f"These joints mimic a fixed joint, so each is held at its mimic offset: {join_names(held, 4)}."
        findings.append(warning("mimic_fixed", held, message, "To let them move, make their leader a movable joint."))
    return tuple(repaired)


def remove_huge_limits(joints: Sequence[Joint], findings: list[RobotFinding]) -> tuple[Joint, ...]:
    """Return the joints, with no limits on those whose limits are huge in both directions."""
    huge = [joint.name for joint in joints if joint.limited and min(-joint.lower, joint.upper) >= _HUGE_LIMIT]
    if huge:
        message = (
            f"These joints have limits of {_HUGE_LIMIT:,} or more in both directions, which are read as no limits: "
            f"{join_names(huge, 4)}."
        )
        fix = "They take no target from 0 to 1. Command them with the `positions` argument of sim_set_targets."
        findings.append(info("limits_huge", huge, message, fix))
    return tuple(replace(joint, lower=-np.inf, upper=np.inf) if joint.name in huge else joint for joint in joints)


def remove_flat_colliders(links: Sequence[Link], findings: list[RobotFinding]) -> tuple[Link, ...]:
    """Return the links without the colliders that have no volume."""
    kept = tuple(replace(link, colliders=tuple(geom for geom in link.colliders if geom.is_solid)) for link in links)
    flat = [old.name for old, new in zip(links, kept, strict=True) if len(old.colliders) != len(new.colliders)]
    if flat:
        message = f"These links have a collider with no volume, which is left out: {join_names(flat)}."
        findings.append(warning("flat_collider", flat, message, "Give those colliders a thickness."))
    return kept


def repair_inertias(links: Sequence[Link], findings: list[RobotFinding]) -> tuple[Link, ...]:
    """Return the links with every impossible inertia made possible.

    Each principal moment of a real body is positive, and is at most the sum of the other two.
    """
    repaired = {}
    for link in links:
        mass = link.inertial.mass
        if not mass:
            continue
        moments, axes = np.linalg.eigh(link.inertial.inertia)
        if moments[2] <= max(mass * _MIN_GYRATION_RADIUS**2, 1e-13):
            filled = solid_inertial(link.colliders, DEFAULT_DENSITY)
            repaired[link.name] = (filled.with_mass(mass) if filled.mass else _ball(mass)).inertia
        elif moments[0] <= 1e-9 * moments[2] or moments[0] + moments[1] < moments[2] * (1 - 1e-5):
            moments = moments.clip(max(1e-6 * moments[2], 1e-14))
            moments[:2] += max(0, moments[2] - moments[0] - moments[1]) / 2
            repaired[link.name] = axes @ np.diag(moments) @ axes.T
    if repaired:
        message = (
            "These links have an inertia that no real body can have, so it was raised to a possible one: "
            f"{join_names(repaired, 4)}."
        )
        fix = "Correct it in the file. Each principal moment must be positive, and at most the sum of the other two."
        findings.append(warning("impossible_inertia", repaired, message, fix))
    return tuple(
        replace(link, inertial=link.inertial._replace(inertia=repaired.get(link.name, link.inertial.inertia)))
        for link in links
    )


def add_missing_masses(
    model: RobotModel, links: Sequence[Link], findings: list[RobotFinding], base_moves: bool
) -> tuple[Link, ...]:
    """Return the links, with a mass given to each rigid group that moves and has none.

    A massless frame is harmless where it is welded to something heavy, but every joint must move some mass.
    """
    group_masses: dict[str, float] = defaultdict(float)
    for link in links:
        group_masses[model.welded_to[link.name]] += link.inertial.mass
    carried = defaultdict(float, group_masses)
    for joint in reversed(model.movable):
        carried[model.welded_to[joint.parent]] += carried[joint.child]
    added = {}
    massless = []
    fixed_bases = {joint.child for joint in model.joints if joint.mount and not joint.mount.floats}
    for link in links if base_moves else links[1:]:
        if group_masses.get(link.name) != 0 or link.name in fixed_bases:
            continue
        if link.is_virtual:
            added[link.name] = _ball(max(_VIRTUAL_MASS_SHARE * (carried[link.name] or _FALLBACK_MASS), _MIN_MASS))
        else:
            filled = solid_inertial(link.colliders, DEFAULT_DENSITY)
            added[link.name] = filled if filled.mass else _ball(_FALLBACK_MASS)
            massless.append(link.name)
    if massless:
        amounts = join_names(f"{name} {added[name].mass:.3g} kg" for name in massless)
        report = warning if all(carried[name] for name in massless) else error
        message = f"These moving links have no mass in the file, so they were given one: {amounts}."
        findings.append(report("zero_mass", massless, message, "Put the real masses in the file."))
    return tuple(replace(link, inertial=added.get(link.name, link.inertial)) for link in links)


def _ball(mass: float) -> Inertial:
    return Inertial(mass, inertia=0.4 * mass * _FALLBACK_RADIUS**2 * np.eye(3))
