"""Finds an arm's tool point and a hand's fingers from the model alone."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.models.model import Joint, RobotModel
from dex_isaac_mcp.models.transforms import Array, apply, inverse


class Tip(NamedTuple):
    """A point in the frame of a link."""

    link: str
    offset: Array

    def at(self, poses: Mapping[str, Array]) -> Array:
        return apply(poses[self.link], self.offset)


def chain_to(model: RobotModel, link: str) -> list[Joint]:
    """The movable joints between the base and a link, from the base outwards."""
    carrier, chain = model.carrier, []
    while link in carrier:
        chain.append(carrier[link])
        link = carrier[link].parent
    return [joint for joint in reversed(chain) if joint.kind != "fixed"]


def branches(model: RobotModel) -> tuple[list[Joint], list[list[Joint]]]:
    """The joints that carry every end of the robot, and for each end the joints after those."""
    parents = {model.welded_to[joint.parent] for joint in model.movable}
    chains = [chain_to(model, joint.child) for joint in model.movable if joint.child not in parents]
    trunk = [joints[0] for joints in zip(*chains, strict=False) if len(set(joints)) == 1]
    return trunk, [chain[len(trunk) :] for chain in chains if len(chain) > len(trunk)]


def tool_point(model: RobotModel) -> Tip:
    """The end of the trunk, so an arm's tool frame and not a finger. With no trunk, the end of the longest branch."""
    trunk, ends = branches(model)
    return tip_after(model, (trunk or max(ends, key=len))[-1])


def tip_after(model: RobotModel, joint: Joint) -> Tip:
    """The furthest frame that is fixed to the joint's child; with no such frame, the far end of its shape."""
    poses = link_poses(model, {})
    origin = (poses[joint.child] @ joint.in_child)[:3, 3]
    fixed = [name for name, head in model.welded_to.items() if head == joint.child != name]
    distances = {name: np.linalg.norm(poses[name][:3, 3] - origin) for name in fixed}
    if distances and max(distances.values()) > 1e-6:
        return Tip(max(distances, key=lambda name: float(distances[name])), np.zeros(3))
    link, pivot = model.merged_links()[joint.child], apply(inverse(poses[joint.child]), origin)
    clouds = [geom.triangles().vertices for geom in link.looks] or [link.inertial.centre[None]]
    points = np.concatenate(clouds)
    return Tip(joint.child, points.min(axis=0) + points.max(axis=0) - pivot)


def pad_after(model: RobotModel, joint: Joint) -> Tip:
    """Where a finger's last link would press: halfway from the middle of its colliders to their far end."""
    colliders = model.merged_links()[joint.child].colliders
    if not colliders:
        return tip_after(model, joint)
    points = np.concatenate([geom.triangles().vertices for geom in colliders])
    distances = np.linalg.norm(points - joint.in_child[:3, 3], axis=1)
    ends = (points, points[distances >= 0.85 * distances.max()])
    return Tip(joint.child, np.mean([each.min(axis=0) + each.max(axis=0) for each in ends], axis=0) / 2)


def solve_position_ik(
    model: RobotModel, tip: Tip, start: dict[str, float], goal: Array, tolerance: float
) -> tuple[dict[str, float], bool]:
    """Where damped least squares takes the joints within their limits, and whether the tip is then at the goal.

    It ignores collisions.
    """
    positions, joints = dict(start), chain_to(model, tip.link)
    for _ in range(30):
        poses = link_poses(model, positions)
        error = goal - (point := tip.at(poses))
        if np.linalg.norm(error) < tolerance:
            return positions, True
        columns = []
        for joint in joints:
            frame = poses[joint.child] @ joint.in_child
            axis = frame[:3, :3] @ joint.axis
            columns.append(np.cross(axis, point - frame[:3, 3]) if joint.kind == "revolute" else axis)
        rows = np.array(columns)
        steps = rows @ np.linalg.solve(rows.T @ rows + 0.01 * (rows**2).max() * np.eye(3) + 1e-12 * np.eye(3), error)
        for joint, step in zip(joints, steps.clip(-0.4, 0.4), strict=True):
            positions[joint.name] = joint.clamp(positions[joint.name] + step)
    return positions, False
