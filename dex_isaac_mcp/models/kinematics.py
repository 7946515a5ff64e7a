"""Computes where the links are at given joint positions, and what each joint has to move. It needs no engine."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.models.model import RobotModel
from dex_isaac_mcp.models.transforms import Array, apply, inverse


def link_poses(model: RobotModel, positions: Mapping[str, float]) -> dict[str, Array]:
    """Return each link's pose in the world. `positions` are in rad or m, and a joint that is left out is at 0."""
    poses = {model.links[0].name: model.root_pose}
    for joint in model.joints:
        motion = joint.motion(positions.get(joint.name, 0.0))
        poses[joint.child] = poses[joint.parent] @ joint.in_parent @ motion @ inverse(joint.in_child)
    return poses


def joint_inertias(model: RobotModel, positions: Mapping[str, float]) -> dict[str, float]:
    """Return the inertia about each revolute joint, or the mass along each prismatic one, with all others locked."""
    return {name: load.inertia for name, load in joint_loads(model, positions).items()}


class JointLoad(NamedTuple):
    """What one joint has to move.

    Attributes:
        inertia: In kg·m² or kg, with the joint's armature, and with all other joints locked.
        lift: The slope of mass times height along the joint. Times gravity, it is the effort that holds the joint.
    """

    inertia: float
    lift: float


def joint_loads(model: RobotModel, positions: Mapping[str, float]) -> dict[str, JointLoad]:
    """Return the load of each movable joint, at these joint positions."""
    poses = link_poses(model, positions)
    carried = {link.name: link.inertial.moved(poses[link.name]) for link in model.links}
    weights = carried_weights(model, poses)
    loads = {}
    for joint in reversed(model.joints):
        if joint.mount:
            continue
        load = carried[joint.child]
        mass, moment = weights[joint.child]
        carried[joint.parent] = carried[joint.parent].joined(load)
        frame = poses[joint.child] @ joint.in_child
        axis = frame[:3, :3] @ joint.axis
        if joint.kind == "prismatic":
            loads[joint.name] = JointLoad(load.mass + joint.armature, mass * float(axis[2]))
        elif joint.kind == "revolute":
            arm = moment - mass * frame[:3, 3]
            inertia = float(axis @ load.inertia_about(frame[:3, 3]) @ axis)
            loads[joint.name] = JointLoad(inertia + joint.armature, float(axis[0] * arm[1] - axis[1] * arm[0]))
    return loads


def carried_weights(model: RobotModel, poses: Mapping[str, Array]) -> dict[str, tuple[float, Array]]:
    """For each link and all that it carries, return the mass that gravity pulls on, and that mass times its centre.

    The centre is in the world frame.
    """
    masses = {link.name: link.weighed_mass for link in model.links}
    moments = {link.name: link.weighed_mass * apply(poses[link.name], link.inertial.centre) for link in model.links}
    for joint in reversed(model.joints):
        if joint.mount:
            continue
        masses[joint.parent] += masses[joint.child]
        moments[joint.parent] = moments[joint.parent] + moments[joint.child]
    return {name: (masses[name], moments[name]) for name in masses}


def close_loops(
    model: RobotModel, positions: Mapping[str, float], free: Collection[str]
) -> tuple[dict[str, float], float]:
    """Move the `free` joints so that the loops close. Return all positions, and the gap that is left, in metres.

    The other joints are brought from 0 to their positions in stages. Each linkage thus stays assembled as it is in the
    file, and does not flip to its mirror image.
    """
    movers = [
        joint for joint in model.movable if joint.name in free and joint.name in model.in_loops and not joint.mimic
    ]
    current = dict(positions)
    if loop_gap(model, current) > 1e-6:
        solved = dict.fromkeys((joint.name for joint in movers), 0.0)
        for fraction in np.linspace(0.125, 1, 8 if movers else 0):
            current = {name: fraction * value for name, value in positions.items()} | solved
            for _ in range(6):
                gaps = _gaps(model, current)
                slopes = [(_gaps(model, current | {name: current[name] + 1e-6}) - gaps) / 1e-6 for name in solved]
                steps = np.linalg.lstsq(np.column_stack(slopes), -gaps, rcond=1e-6)[0].clip(-0.3, 0.3)
                solved = {
                    joint.name: joint.clamp(current[joint.name] + step)
                    for joint, step in zip(movers, steps, strict=True)
                }
                current |= solved
    return current, loop_gap(model, current)


def transmission(model: RobotModel, positions: Mapping[str, float], powered: Collection[str]) -> Array:
    """Return how fast each movable joint (the rows) moves with each powered one (the columns), near these positions.

    Mimics, closed loops and rigid tendons make the other joints follow. Their own columns are 0. Where they could
    follow in several ways, as in an underactuated finger, this is the way in which they move least.
    """
    names = [joint.name for joint in model.movable]
    ties = [{joint.name: -1.0, joint.mimic.leader: joint.mimic.multiplier} for joint in model.movable if joint.mimic]
    ties += [tendon.coefficients for tendon in model.tendons if tendon.lower == tendon.upper]
    constraints = np.array([[tie.get(name, 0.0) for name in names] for tie in ties]).reshape(-1, len(names))
    if model.loops:
        gaps = _gaps(model, positions)
        slopes = [(_gaps(model, {**positions, name: positions[name] + 1e-6}) - gaps) / 1e-6 for name in names]
        constraints = np.vstack([constraints, np.column_stack(slopes)])
    is_powered = np.isin(names, list(powered))
    ratios = np.diag(is_powered.astype(float))
    ratios[~is_powered] = np.linalg.lstsq(constraints[:, ~is_powered], -constraints * is_powered, rcond=1e-5)[0]
    return ratios


def loop_gap(model: RobotModel, positions: Mapping[str, float]) -> float:
    """Return the widest gap in any loop, along any axis, in metres."""
    return float(np.abs(_gaps(model, positions)).max(initial=0))


def _gaps(model: RobotModel, positions: Mapping[str, float]) -> Array:
    poses = link_poses(model, positions) if model.loops else {}
    gaps = [np.zeros(0)]
    for loop in model.loops:
        first, second = (apply(poses[link], pins) for link, pins in zip(loop.links, loop.pins(), strict=True))
        gaps.append((first - second).ravel())
    return np.concatenate(gaps)
