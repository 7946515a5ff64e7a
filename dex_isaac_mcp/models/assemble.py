"""What every reader does last: order the tree, refuse what makes no sense, and repair what no engine would take."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import BadFileError, LimitError, listed, suggestion
from dex_isaac_mcp.models.model import Joint, Link, RobotModel
from dex_isaac_mcp.models.shapes import Inertial, solid

DEFAULT_DENSITY = 1000.0

_TOKEN_MASS = 1e-3
_TOKEN_RADIUS = 0.01


def assemble(draft: RobotModel) -> RobotModel:
    """In `draft`, the first link is the root; the other links, and the joints, may be in any order."""
    _check(draft)
    links, joints = _depth_first(draft)
    model, warnings = replace(draft, links=links, joints=joints), list(draft.warnings)
    links = _with_mass(model, _without_flat_colliders(links, warnings), warnings, first=1)
    links = _with_real_inertia(links, warnings)
    if rubbing := [joint.name for joint in model.movable if joint.friction]:
        warnings.append(f"The file's joint friction is not simulated, on {listed(rubbing, 4)}.")
    if locked := [joint.name for joint in model.movable if joint.lower == joint.upper]:
        warnings.append(f"Joints whose limits are equal cannot move: {listed(locked, 4)}.")
    return replace(model, links=links, warnings=tuple(warnings))


def set_afloat(model: RobotModel) -> RobotModel:
    """A base that floats needs a mass too."""
    warnings = list(model.warnings)
    return replace(model, links=_with_mass(model, model.links, warnings, first=0), warnings=tuple(warnings))


def _check(draft: RobotModel) -> None:
    def fault(problem: str, fix: str) -> BadFileError:
        return BadFileError(f"{draft.source}: {problem}", fix)

    if len(draft.movable) > limits.JOINTS:
        message = f"{draft.source} has {len(draft.movable):,} joints, over the limit of {limits.JOINTS:,}"
        raise LimitError(message, "Load a part of it.")
    for noun, items in (("link", draft.links), ("joint", draft.joints)):
        if twice := [name for name, count in Counter(item.name for item in items).items() if count > 1]:
            raise fault(f"more than one {noun} is named {listed(twice)}", "Give each its own name.")
    movable = {joint.name for joint in draft.movable}
    for joint in draft.movable:
        drive = joint.drive
        if not joint.lower <= joint.upper:
            raise fault(f"the lower limit of {joint.name} is above its upper limit", "Exchange them.")
        gains = drive.stiffness, drive.damping, drive.effort, drive.velocity, joint.damping, joint.armature
        if not all((gain or 0) >= 0 for gain in gains):
            raise fault(f"{joint.name} has a gain or a limit that is negative or NaN", "Make it 0 or more.")
        if not np.isfinite(
            [*joint.axis, drive.stiffness or 0, drive.damping or 0, joint.damping, joint.armature]
        ).all():
            raise fault(f"the axis or a gain of {joint.name} is not finite", "Correct it.")
        if joint.mimic and (joint.mimic.leader not in movable or joint.mimic.leader == joint.name):
            fix = f"{suggestion(joint.mimic.leader, movable - {joint.name})}Name another movable joint."
            raise fault(f"{joint.name} mimics {joint.mimic.leader!r}, which is no other movable joint", fix)
    for joint in draft.joints:
        if not np.isfinite([joint.in_parent, joint.in_child]).all():
            raise fault(f"the frame of {joint.name} is not finite", "Correct its position and rotation.")
    for link in draft.links:
        mass, centre, inertia = link.inertial
        if mass < 0 or not np.isfinite([mass, *centre, *inertia.flat]).all():
            raise fault(f"the mass of {link.name} is negative, or its inertia is not finite", "Correct it.")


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
        message = f"{draft.source}: no joint connects {listed(by_name)} to the root link {links[0].name}"
        raise BadFileError(message, "Join them to the robot, or remove them.")
    return tuple(links), tuple(joints)


def _without_flat_colliders(links: Sequence[Link], warnings: list[str]) -> list[Link]:
    kept = [replace(link, colliders=tuple(geom for geom in link.colliders if geom.is_solid)) for link in links]
    if flat := [old.name for old, new in zip(links, kept, strict=True) if len(old.colliders) != len(new.colliders)]:
        warnings.append(f"Colliders with no volume are left out, on {listed(flat)}.")
    return kept


def _with_mass(model: RobotModel, links: Sequence[Link], warnings: list[str], first: int) -> tuple[Link, ...]:
    """A massless frame is harmless where it is welded to something heavy, but a joint must move some mass."""
    masses: dict[str, float] = defaultdict(float)
    for link in links:
        masses[model.welded_to[link.name]] += link.inertial.mass
    given = {}
    for link in links[first:]:
        if masses.get(link.name) == 0:
            filled = solid(link.colliders, DEFAULT_DENSITY)
            given[link.name] = filled if filled.mass else _ball(_TOKEN_MASS)
    if given:
        stated = listed(f"{name} {inertial.mass:.3g} kg" for name, inertial in given.items())
        warnings.append(f"Moving links with no mass were given one: {stated}. Put the real masses in the model.")
    return tuple(replace(link, inertial=given.get(link.name, link.inertial)) for link in links)


def _with_real_inertia(links: Sequence[Link], warnings: list[str]) -> tuple[Link, ...]:
    """No real body has a principal moment that is not positive, or that is more than the other two together."""
    mended = {}
    for link in links:
        mass, _, inertia = link.inertial
        if not mass:
            continue
        moments, axes = np.linalg.eigh(inertia)
        if moments[2] <= 0:
            filled = solid(link.colliders, DEFAULT_DENSITY)
            mended[link.name] = (filled.with_mass(mass) if filled.mass else _ball(mass)).inertia
        elif moments[0] <= 1e-9 * moments[2] or moments[0] + moments[1] < moments[2] * (1 - 1e-5):
            moments = moments.clip(1e-6 * moments[2])
            moments[:2] += max(0, moments[2] - moments[0] - moments[1]) / 2
            mended[link.name] = axes @ np.diag(moments) @ axes.T
    if mended:
        warnings.append(f"Impossible inertias were raised to the nearest possible, on {listed(mended, 4)}.")
    return tuple(
        replace(link, inertial=link.inertial._replace(inertia=mended.get(link.name, link.inertial.inertia)))
        for link in links
    )


def _ball(mass: float) -> Inertial:
    return Inertial(mass, inertia=0.4 * mass * _TOKEN_RADIUS**2 * np.eye(3))
