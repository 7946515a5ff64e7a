"""What every reader does last: order the tree, refuse what makes no sense, and repair what no engine would take."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.findings import Finding, error, info, warning
from dex_isaac_mcp.errors import BadFileError, LimitError, join_names
from dex_isaac_mcp.models.checks import check_limit_units
from dex_isaac_mcp.models.meshes import check_triangles
from dex_isaac_mcp.models.model import Joint, Link, RobotModel
from dex_isaac_mcp.models.repairs import repaired
from dex_isaac_mcp.models.shapes import Inertial, solid
from dex_isaac_mcp.models.skeleton import undrawn

DEFAULT_DENSITY = 1000.0

_TOKEN_MASS = 1e-3
_TOKEN_RADIUS = 0.01
_SMALLEST_RADIUS = 1e-7  # Of gyration. Less is the rounding noise of an inertia of 0.
_NO_LIMIT = 9_999  # Radians or metres.
_VIRTUAL_SHARE = 1e-5  # Of the mass that it carries.
_LEAST_MASS = 1e-9  # MuJoCo refuses the inertia of a much lighter ball.


def assemble(draft: RobotModel, in_degrees: bool = True) -> RobotModel:
    """In `draft`, the first link is the root; the other links, and the joints, may be in any order.

    `in_degrees` is whether the file gives its angles in degrees.
    """
    _check(draft)
    findings = list(draft.findings)
    links, joints = _depth_first(repaired(draft, findings))
    mass = sum(link.inertial.mass for link in links)
    model = replace(draft, links=links, joints=_without_huge_limits(joints, findings), stated_mass=mass)
    links = _with_real_inertia(_without_flat_colliders(links, findings), findings)
    links = _with_mass(model, links, findings, first=1)
    findings += check_limit_units(model.movable, in_degrees)
    held = {name for each in findings if each.code == "mimic_fixed" for name in each.subjects}
    if locked := [joint.name for joint in model.movable if joint.lower == joint.upper and joint.name not in held]:
        message = f"Joints whose limits are equal cannot move: {join_names(locked, 4)}."
        findings.append(
            warning("limits_equal", locked, message, "Give them a range, or make them fixed or continuous.")
        )
    if bare := undrawn(model):
        message = f"Links with no shape are drawn as a skeleton, and touch nothing: {join_names(bare, 4)}."
        findings.append((warning if model.missing else info)("skeleton", bare, message, "Give them their shapes."))
    filtered = (*model.filtered, *_across_virtual_links(model))
    return replace(model, links=links, findings=tuple(findings), filtered=filtered)


def with_floating_base(model: RobotModel) -> RobotModel:
    """A base that floats needs a mass too."""
    findings = [finding for finding in model.findings if finding.code != "floating_base"]
    return replace(model, links=_with_mass(model, model.links, findings, first=0), findings=tuple(findings))


def floating_base(base: str) -> Finding:
    message = f"The file lets {base} float, but it is held fixed."
    return info("floating_base", [base], message, "To free it, set fix_root_link to false in the robot JSON.")


def left_out(parts: Sequence[str]) -> Finding:
    message = f"Parts that are not joined to the robot's tree are left out: {join_names(parts, 4)}."
    return warning("left_out", parts, message, "Join them, or add them with sim_spawn_object.")


def _across_virtual_links(model: RobotModel) -> Iterator[tuple[str, str]]:
    """Jointed links do not collide, however many axes the joint has."""
    for joint in model.joints:
        if joint.parent in model.virtual and joint.child not in model.virtual:
            groups = [
                [name for name, head in model.welded_to.items() if head == model.welded_to[end]]
                for end in (model.real_parent(joint), joint.child)
            ]
            yield from product(*groups)


def _check(draft: RobotModel) -> None:
    def fault(problem: str, fix: str) -> BadFileError:
        return BadFileError(f"{draft.source}: {problem}", fix)

    if len(draft.movable) > limits.JOINTS:
        message = f"{draft.source} has {len(draft.movable):,} joints, over the limit of {limits.JOINTS:,}"
        raise LimitError(message, "Load a part of it.")
    for noun, items in (("link", draft.links), ("joint", draft.joints)):
        if twice := [name for name, count in Counter(item.name for item in items).items() if count > 1]:
            raise fault(f"more than one {noun} is named {join_names(twice)}", "Give each its own name.")
    shapes = {geom for link in draft.links for geom in (*link.visuals, *link.colliders)}
    check_triangles(sum(len(geom.mesh.faces) for geom in shapes if geom.mesh), draft.source)
    for joint in draft.movable:
        drive = joint.drive
        if np.isnan([joint.lower, joint.upper, drive.effort or 0, drive.velocity or 0]).any():
            raise fault(f"a limit of {joint.name} is NaN", "Give it a number.")
        own = joint.damping, joint.armature, joint.friction, joint.spring, joint.spring_rest, joint.bias
        if not np.isfinite([*joint.axis, drive.stiffness or 0, drive.damping or 0, *own]).all():
            raise fault(f"the axis or a gain of {joint.name} is not finite", "Correct it.")
        if min(gain or 0 for gain in (drive.stiffness, drive.damping, drive.effort, drive.velocity)) < 0:
            raise fault(f"the drive of {joint.name} has a gain or a limit that is negative", "Make it 0 or more.")
    for joint in draft.joints:
        if not np.isfinite([joint.in_parent, joint.in_child]).all():
            raise fault(f"the frame of {joint.name} is not finite", "Correct its position and rotation.")
    for link in draft.links:
        mass, centre, inertia = link.inertial
        if not np.isfinite([mass, *centre, *inertia.flat, link.gravity_compensation]).all():
            raise fault(f"the mass or the inertia of {link.name} is not finite", "Correct it.")


def _depth_first(draft: RobotModel) -> tuple[tuple[Link, ...], tuple[Joint, ...]]:
    by_name = {link.name: link for link in draft.links}
    below = defaultdict(list)
    for joint in reversed(draft.joints):
        below[joint.parent].append(joint)
    links, joints = [by_name.pop(draft.links[0].name)], []
    pending = below[links[0].name]
    while pending:
        joint = pending.pop()
        if joint.child not in by_name:
            message = f"{draft.source}: the link {joint.child} has more than one parent"
            raise BadFileError(message, f"The joints must form a tree: remove {joint.name} or the other joint.")
        links.append(by_name.pop(joint.child))
        joints.append(joint)
        pending += below[joint.child]
    if by_name:
        message = f"{draft.source}: no joint connects {join_names(by_name)} to the root link {links[0].name}"
        raise BadFileError(message, "Join them to the robot, or remove them.")
    return tuple(links), tuple(joints)


def _without_huge_limits(joints: Sequence[Joint], findings: list[Finding]) -> tuple[Joint, ...]:
    if huge := {joint.name: joint for joint in joints if joint.limited and min(-joint.lower, joint.upper) >= _NO_LIMIT}:
        message = f"Limits of {_NO_LIMIT:,} and more either way are read as no limits: {join_names(huge, 4)}."
        findings.append(info("limits_huge", huge, message, "Give such joints their targets in `positions`."))
    return tuple(replace(joint, lower=-np.inf, upper=np.inf) if joint.name in huge else joint for joint in joints)


def _without_flat_colliders(links: Sequence[Link], findings: list[Finding]) -> list[Link]:
    kept = [replace(link, colliders=tuple(geom for geom in link.colliders if geom.is_solid)) for link in links]
    if flat := [old.name for old, new in zip(links, kept, strict=True) if len(old.colliders) != len(new.colliders)]:
        message = f"Colliders with no volume are left out, on {join_names(flat)}."
        findings.append(warning("flat_collider", flat, message, "Give them a thickness."))
    return kept


def _with_mass(model: RobotModel, links: Sequence[Link], findings: list[Finding], first: int) -> tuple[Link, ...]:
    """A massless frame is harmless where it is welded to something heavy, but a joint must move some mass."""
    masses: dict[str, float] = defaultdict(float)
    for link in links:
        masses[model.welded_to[link.name]] += link.inertial.mass
    carried = defaultdict(float, masses)
    for joint in reversed(model.movable):
        carried[model.welded_to[joint.parent]] += carried[joint.child]
    given, faulty = {}, []
    for link in links[first:]:
        if masses.get(link.name) == 0 and link.is_virtual:
            given[link.name] = _ball(max(_VIRTUAL_SHARE * (carried[link.name] or _TOKEN_MASS), _LEAST_MASS))
        elif masses.get(link.name) == 0:
            filled = solid(link.colliders, DEFAULT_DENSITY)
            given[link.name] = filled if filled.mass else _ball(_TOKEN_MASS)
            faulty.append(link.name)
    if faulty:
        stated = join_names(f"{name} {given[name].mass:.3g} kg" for name in faulty)
        report = warning if all(carried[name] for name in faulty) else error
        message = f"Moving links with no mass were given one: {stated}."
        findings.append(report("zero_mass", faulty, message, "Put the real masses in the model."))
    return tuple(replace(link, inertial=given.get(link.name, link.inertial)) for link in links)


def _with_real_inertia(links: Sequence[Link], findings: list[Finding]) -> tuple[Link, ...]:
    """No real body has a principal moment that is not positive, or that is more than the other two together."""
    mended = {}
    for link in links:
        mass, _, inertia = link.inertial
        if not mass:
            continue
        moments, axes = np.linalg.eigh(inertia)
        if moments[2] <= max(mass * _SMALLEST_RADIUS**2, 1e-13):
            filled = solid(link.colliders, DEFAULT_DENSITY)
            mended[link.name] = (filled.with_mass(mass) if filled.mass else _ball(mass)).inertia
        elif moments[0] <= 1e-9 * moments[2] or moments[0] + moments[1] < moments[2] * (1 - 1e-5):
            moments = moments.clip(max(1e-6 * moments[2], 1e-14))
            moments[:2] += max(0, moments[2] - moments[0] - moments[1]) / 2
            mended[link.name] = axes @ np.diag(moments) @ axes.T
    if mended:
        message = f"Impossible inertias were raised to the nearest possible, on {join_names(mended, 4)}."
        fix = "Each principal moment must be positive, and at most the sum of the other two."
        findings.append(warning("impossible_inertia", mended, message, fix))
    return tuple(
        replace(link, inertial=link.inertial._replace(inertia=mended.get(link.name, link.inertial.inertia)))
        for link in links
    )


def _ball(mass: float) -> Inertial:
    return Inertial(mass, inertia=0.4 * mass * _TOKEN_RADIUS**2 * np.eye(3))
