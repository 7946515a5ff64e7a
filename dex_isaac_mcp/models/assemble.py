"""The last stage of every reader: refuses a model that makes no sense, orders its tree, and has it repaired."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.findings import RobotFinding, info, subjects_of, warning
from dex_isaac_mcp.errors import BadFileError, LimitError, join_names
from dex_isaac_mcp.models import repairs
from dex_isaac_mcp.models.checks import check_limit_units
from dex_isaac_mcp.models.meshes import check_triangles
from dex_isaac_mcp.models.model import Joint, Link, RobotModel
from dex_isaac_mcp.models.skeleton import shapeless_links


def assemble(draft: RobotModel, in_degrees: bool = True) -> RobotModel:
    """Turn what a reader has read into a model that every engine can build.

    Args:
        draft: Its first link must be the root. The other links, and the joints, may be in any order.
        in_degrees: Whether the file gives its angles in degrees.
    """
    _validate(draft)
    findings = list(draft.findings)
    links, joints = _order_depth_first(repairs.repair_values(draft, findings))
    stated_mass = sum(link.inertial.mass for link in links)
    joints = repairs.remove_huge_limits(joints, findings)
    model = replace(draft, links=links, joints=joints, stated_mass=stated_mass)
    links = repairs.remove_flat_colliders(links, findings)
    links = repairs.repair_inertias(links, findings)
    links = repairs.add_missing_masses(model, links, findings, base_moves=False)
    findings += check_limit_units(model.movable, in_degrees)
    held = subjects_of(findings, "mimic_fixed")
    if locked := [joint.name for joint in model.movable if joint.lower == joint.upper and joint.name not in held]:
        message = f"These joints cannot move, because their lower and upper limits are equal: {join_names(locked, 4)}."
        fix = "Give them a range, or make them fixed or continuous joints."
        findings.append(warning("limits_equal", locked, message, fix))
    if shapeless := shapeless_links(model):
        report = warning if model.missing else info
        message = (
            f"These links have no shape, so they are drawn as a skeleton and touch nothing: {join_names(shapeless, 4)}."
        )
        findings.append(report("skeleton", shapeless, message, "Give them visual and collision shapes."))
    filtered = (*model.filtered, *_pairs_across_virtual_links(model))
    return replace(model, links=links, findings=tuple(findings), filtered=filtered)


def with_floating_base(model: RobotModel) -> RobotModel:
    """Return the model ready for a base that floats, which needs a mass like any other moving link."""
    findings = [finding for finding in model.findings if finding.code != "floating_base"]
    links = repairs.add_missing_masses(model, model.links, findings, base_moves=True)
    return replace(model, links=links, findings=tuple(findings))


def floating_base_finding(base: str) -> RobotFinding:
    """Make the finding for a file whose base link is not fixed to the world."""
    message = f"The file lets the base link {base} float, but it is held fixed here."
    return info("floating_base", [base], message, "To free it, set fix_root_link to false in the robot JSON.")


def left_out_finding(parts: Sequence[str]) -> RobotFinding:
    """Make the finding for the parts of a file that do not belong to the robot."""
    message = f"These parts are not joined to the robot, so they are left out: {join_names(parts, 4)}."
    fix = "If they belong to the robot, attach them with joints. If they are scenery, add them with sim_spawn_object."
    return warning("left_out", parts, message, fix)


def _pairs_across_virtual_links(model: RobotModel) -> Iterator[tuple[str, str]]:
    """Yield the links on the two sides of each joint of several axes. Jointed links never collide."""
    for joint in model.joints:
        if joint.parent in model.virtual and joint.child not in model.virtual:
            yield from product(model.rigid_group(model.real_parent(joint)), model.rigid_group(joint.child))


def _validate(draft: RobotModel) -> None:
    """Refuse a model that is over a limit, has a name twice, or has a number that cannot be repaired."""

    def bad_file(problem: str, hint: str) -> BadFileError:
        return BadFileError(f"{draft.source}: {problem}", hint)

    if len(draft.movable) > limits.JOINTS:
        message = f"{draft.source} has {len(draft.movable):,} joints, over the limit of {limits.JOINTS:,}"
        raise LimitError(message, "Load a file that has only a part of this robot.")
    for noun, items in (("link", draft.links), ("joint", draft.joints)):
        counts = Counter(item.name for item in items)
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise bad_file(f"more than one {noun} is named {join_names(repeated)}", f"Give each {noun} its own name.")
    shapes = {geom for link in draft.links for geom in (*link.visuals, *link.colliders)}
    check_triangles(sum(len(geom.mesh.faces) for geom in shapes if geom.mesh), draft.source)
    not_finite = "Replace the NaN or the infinity with a number."
    for joint in draft.movable:
        drive = joint.drive
        if np.isnan([joint.lower, joint.upper, drive.effort or 0, drive.velocity or 0]).any():
            raise bad_file(f"a limit of the joint {joint.name} is NaN", "Replace it with a number.")
        dynamics = joint.damping, joint.armature, joint.friction, joint.spring, joint.spring_rest, joint.bias
        if not np.isfinite([*joint.axis, drive.stiffness or 0, drive.damping or 0, *dynamics]).all():
            raise bad_file(f"the axis or a gain of the joint {joint.name} is not finite", not_finite)
        if min(gain or 0 for gain in (drive.stiffness, drive.damping, drive.effort, drive.velocity)) < 0:
            raise bad_file(f"the drive of the joint {joint.name} has a negative gain or limit", "Make it 0 or more.")
    for joint in draft.joints:
        if not np.isfinite([joint.in_parent, joint.in_child]).all():
            raise bad_file(f"the position or the rotation of the joint {joint.name} is not finite", not_finite)
    for link in draft.links:
        mass, centre, inertia = link.inertial
        if not np.isfinite([mass, *centre, *inertia.flat, link.gravity_compensation]).all():
            raise bad_file(f"the mass or the inertia of the link {link.name} is not finite", not_finite)


def _order_depth_first(draft: RobotModel) -> tuple[tuple[Link, ...], tuple[Joint, ...]]:
    by_name = {link.name: link for link in draft.links}
    below = defaultdict(list)
    for joint in reversed(draft.joints):
        below[joint.parent].append(joint)
    links = [by_name.pop(draft.links[0].name)]
    joints = []
    pending = below[links[0].name]
    while pending:
        joint = pending.pop()
        if joint.child not in by_name:
            message = f"{draft.source}: the link {joint.child} has more than one parent"
            raise BadFileError(
                message, f"The joints must form a tree. Remove {joint.name}, or the other joint to that link."
            )
        links.append(by_name.pop(joint.child))
        joints.append(joint)
        pending += below[joint.child]
    if by_name:
        message = f"{draft.source}: no joint connects {join_names(by_name)} to the root link {links[0].name}"
        raise BadFileError(message, "Attach those links to the robot with joints, or remove them.")
    return tuple(links), tuple(joints)
