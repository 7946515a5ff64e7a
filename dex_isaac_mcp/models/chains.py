"""Finds an arm's tool point and a hand's fingers from the model alone, and moves such a point to a position."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.models.model import Joint, RobotModel
from dex_isaac_mcp.models.transforms import Array, apply, inverse


class Tip(NamedTuple):
    """A point that is fixed to a link, at `offset` metres in the link's frame."""

    link: str
    offset: Array

    def at(self, poses: Mapping[str, Array]) -> Array:
        """Return the point's position in the world, given the poses of the links."""
        return apply(poses[self.link], self.offset)


def chain_to(model: RobotModel, link: str) -> list[Joint]:
    """Return the movable joints between a link and its robot's base, from the base outwards."""
    carrier = model.carrier
    chain = []
    while link in carrier and not carrier[link].mount:
        chain.append(carrier[link])
        link = carrier[link].parent
    return [joint for joint in reversed(chain) if joint.kind != "fixed"]


def branches(model: RobotModel) -> tuple[list[Joint], list[list[Joint]]]:
    """Split the robot's movable joints into a trunk and branches, such as an arm and its fingers.

    Returns the joints that carry every end of the robot, and for each end the joints that come after those.
    """
    parents = {model.welded_to[joint.parent] for joint in model.movable}
    chains = [chain_to(model, joint.child) for joint in model.movable if joint.child not in parents]
    trunk = [joints[0] for joints in zip(*chains, strict=False) if len(set(joints)) == 1]
    return trunk, [chain[len(trunk) :] for chain in chains if len(chain) > len(trunk)]


def tool_point(model: RobotModel) -> Tip:
    """Return the end of the trunk, which is an arm's tool frame and not a finger.

    If the robot has no trunk, it is the end of the longest branch.
    """
    trunk, ends = branches(model)
    return tip_after(model, (trunk or max(ends, key=len))[-1])


def tip_after(model: RobotModel, joint: Joint) -> Tip:
    """Return the furthest frame that is fixed to the joint's child link, or else the far end of that link's shape."""
    poses = link_poses(model, {})
    origin = (poses[joint.child] @ joint.in_child)[:3, 3]
    fixed = [name for name in model.rigid_group(joint.child) if name != joint.child]
    distances = {name: np.linalg.norm(poses[name][:3, 3] - origin) for name in fixed}
    if distances and max(distances.values()) > 1e-6:
        return Tip(max(distances, key=lambda name: float(distances[name])), np.zeros(3))
    link = model.merged_links()[joint.child]
    pivot = apply(inverse(poses[joint.child]), origin)
    clouds = [geom.triangles().vertices for geom in link.looks] or [link.inertial.centre[None]]
    points = np.concatenate(clouds)
    return Tip(joint.child, points.min(axis=0) + points.max(axis=0) - pivot)


def pad_after(model: RobotModel, joint: Joint) -> Tip:
    """Return where a finger's last link would press: halfway from the middle of its colliders to their far end."""
    colliders = model.merged_links()[joint.child].colliders
    if not colliders:
        return tip_after(model, joint)
    points = np.concatenate([geom.triangles().vertices for geom in colliders])
    distances = np.linalg.norm(points - joint.in_child[:3, 3], axis=1)
    far_end = points[distances >= 0.85 * distances.max()]
    middles = [(cloud.min(axis=0) + cloud.max(axis=0)) / 2 for cloud in (points, far_end)]
    return Tip(joint.child, np.mean(middles, axis=0))


def solve_position_ik(
    model: RobotModel, tip: Tip, start: dict[str, float], goal: Array, tolerance: float
) -> tuple[dict[str, float], bool]:
    """Move a tip towards a position by damped least squares, within the joints' limits. Collisions are ignored.

    Returns the joint positions, and whether the tip reached the goal.

    Args:
        start: The joint positions to start from.
        goal: In the world frame, in metres.
        tolerance: How near to the goal is near enough, in metres.
    """
    positions = dict(start)
    joints = chain_to(model, tip.link)
    for _ in range(30):
        poses = link_poses(model, positions)
        point = tip.at(poses)
        error = goal - point
        if np.linalg.norm(error) < tolerance:
            return positions, True
        columns = []
        for joint in joints:
            frame = poses[joint.child] @ joint.in_child
            axis = frame[:3, :3] @ joint.axis
            columns.append(np.cross(axis, point - frame[:3, 3]) if joint.kind == "revolute" else axis)
        jacobian = np.array(columns).T
        damped = jacobian @ jacobian.T + 0.01 * (jacobian**2).max() * np.eye(3) + 1e-12 * np.eye(3)
        steps = jacobian.T @ np.linalg.solve(damped, error)
        for joint, step in zip(joints, steps.clip(-0.4, 0.4), strict=True):
            positions[joint.name] = joint.clamp(positions[joint.name] + step)
    return positions, False
