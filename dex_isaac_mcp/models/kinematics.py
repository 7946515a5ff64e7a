"""Where links are at given joint positions, and what each joint has to move. No engine is needed for it."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.models.model import RobotModel
from dex_isaac_mcp.models.transforms import Array, apply, inverse


def link_poses(model: RobotModel, positions: Mapping[str, float]) -> dict[str, Array]:
    poses = {model.links[0].name: model.root_pose}
    for joint in model.joints:
        motion = joint.motion(positions.get(joint.name, 0.0))
        poses[joint.child] = poses[joint.parent] @ joint.in_parent @ motion @ inverse(joint.in_child)
    return poses


def joint_inertias(model: RobotModel, positions: Mapping[str, float]) -> dict[str, float]:
    """The inertia about each movable joint, or the mass along it, with all other joints locked."""
    return {name: load.inertia for name, load in joint_loads(model, positions).items()}


class Load(NamedTuple):
    """`lift` is the slope of mass times height along the joint: times gravity, the effort that holds it."""

    inertia: float
    lift: float


def joint_loads(model: RobotModel, positions: Mapping[str, float]) -> dict[str, Load]:
    poses = link_poses(model, positions)
    carried = {link.name: link.inertial.moved(poses[link.name]) for link in model.links}
    weights, loads = carried_weights(model, poses), {}
    for joint in reversed(model.joints):
        load, (mass, moment) = carried[joint.child], weights[joint.child]
        carried[joint.parent] = carried[joint.parent].joined(load)
        frame = poses[joint.child] @ joint.in_child
        axis = frame[:3, :3] @ joint.axis
        if joint.kind == "prismatic":
            loads[joint.name] = Load(load.mass + joint.armature, mass * float(axis[2]))
        elif joint.kind == "revolute":
            arm, inertia = moment - mass * frame[:3, 3], float(axis @ load.about(frame[:3, 3]) @ axis)
            loads[joint.name] = Load(inertia + joint.armature, float(axis[0] * arm[1] - axis[1] * arm[0]))
    return loads


def carried_weights(model: RobotModel, poses: Mapping[str, Array]) -> dict[str, tuple[float, Array]]:
    """For each link with all beyond it: the mass that gravity pulls on, and that mass times its centre in the world."""
    masses = {link.name: link.weighed_mass for link in model.links}
    moments = {link.name: link.weighed_mass * apply(poses[link.name], link.inertial.centre) for link in model.links}
    for joint in reversed(model.joints):
        masses[joint.parent] += masses[joint.child]
        moments[joint.parent] = moments[joint.parent] + moments[joint.child]
    return {name: (masses[name], moments[name]) for name in masses}


def close_loops(
    model: RobotModel, positions: Mapping[str, float], free: Collection[str]
) -> tuple[dict[str, float], float]:
    """Move the `free` joints so that the loops close. Returns all positions, and the gap that is left in metres.

    The other joints are brought from 0 to their positions by stages, so each linkage keeps the way that the file
    assembles it, and does not flip to its mirror image.
    """
    movers = [j for j in model.movable if j.name in free and j.name in model.in_loops and not j.mimic]
    current = dict(positions)
    if loop_gap(model, current) > 1e-6:
        solved = dict.fromkeys((joint.name for joint in movers), 0.0)
        for part in np.linspace(0.125, 1, 8 if movers else 0):
            current = {name: part * value for name, value in positions.items()} | solved
            for _ in range(6):
                gaps = _gaps(model, current)
                slopes = [(_gaps(model, current | {name: current[name] + 1e-6}) - gaps) / 1e-6 for name in solved]
                steps = np.linalg.lstsq(np.column_stack(slopes), -gaps, rcond=1e-6)[0].clip(-0.3, 0.3)
                solved = {j.name: j.clamp(current[j.name] + step) for j, step in zip(movers, steps, strict=True)}
                current |= solved
    return current, loop_gap(model, current)


def loop_gap(model: RobotModel, positions: Mapping[str, float]) -> float:
    return float(np.abs(_gaps(model, positions)).max(initial=0))


def _gaps(model: RobotModel, positions: Mapping[str, float]) -> Array:
    poses = link_poses(model, positions) if model.loops else {}
    gaps = [np.zeros(0)]
    for loop in model.loops:
        first, second = (apply(poses[link], pins) for link, pins in zip(loop.links, loop.pins(), strict=True))
        gaps.append((first - second).ravel())
    return np.concatenate(gaps)
