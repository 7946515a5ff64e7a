"""Finds which joint is the mirror image of which, in a robot whose left and right are alike."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.models.chains import chain_to
from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.models.legs import joint_line
from dex_isaac_mcp.models.model import Joint, RobotModel
from dex_isaac_mcp.models.transforms import Array, inverse

POLAR = np.array([1.0, -1, 1])
"""What the mirror does to a position, a velocity or a force in the base frame."""
AXIAL = -POLAR
"""What it does to an angular velocity, or to the axis of a hinge."""

_PARALLEL = 0.995  # A cosine.
_NEAR = 0.02  # As a fraction of the robot's size.


class Mirror(NamedTuple):
    """Swaps left and right: the image of `values` is `signs * values[..., order]`."""

    order: Array
    signs: Array

    @classmethod
    def of_signs(cls, signs: Sequence[float] | Array) -> "Mirror":
        """The mirror of numbers that keep their places."""
        return cls(np.arange(len(signs)), np.array(signs, float))

    @classmethod
    def joined(cls, parts: Sequence["Mirror"]) -> "Mirror":
        """The mirror of several arrays, one after another."""
        starts = np.cumsum([0, *(len(part.order) for part in parts)])
        order = [part.order + start for part, start in zip(parts, starts, strict=False)]
        return cls(np.concatenate(order), np.concatenate([part.signs for part in parts]))

    def image(self, values: Array) -> Array:
        return np.asarray(self.signs * values[..., self.order])


def mirror_of_joints(model: RobotModel, positions: Mapping[str, float], names: Sequence[str]) -> Mirror | None:
    """The mirror of these joints' motions in the base's x-z plane, or None if the robot is not symmetric in this pose.

    Two joints are each other's image if their axes are, and they are equally far out along their limbs.
    """
    poses = link_poses(model, positions)
    to_base = inverse(poses[model.links[0].name])
    poses = {name: to_base @ pose for name, pose in poses.items()}
    by_name = {joint.name: joint for joint in model.movable}
    joints = [by_name[name] for name in names]
    lines = [joint_line(joint, poses) for joint in joints]
    size = max(float(np.linalg.norm(pose[:3, 3])) for pose in poses.values())

    def place_in_limb(joint: Joint) -> tuple[str, int]:
        return joint.kind, len(chain_to(model, joint.child))

    order, signs = [], []
    for joint, (point, axis) in zip(joints, lines, strict=True):
        image_axis = axis * (AXIAL if joint.kind == "revolute" else POLAR)
        distances = {
            index: float(np.linalg.norm(other_point - point * POLAR))
            for index, (other_point, other_axis) in enumerate(lines)
            if place_in_limb(joints[index]) == place_in_limb(joint)
            and abs(other_axis @ image_axis) > _PARALLEL
            and np.linalg.norm(np.cross(other_point - point * POLAR, other_axis)) < _NEAR * size
        }
        if not distances:
            return None
        order.append(min(distances, key=distances.__getitem__))
        signs.append(np.sign(lines[order[-1]][1] @ image_axis))
    return Mirror(np.array(order), np.array(signs)) if [order[i] for i in order] == list(range(len(order))) else None


def mirror_of_points(points: Array, tolerance: float) -> Mirror | None:
    """The mirror of one number for each of these points in the base frame, or None if some point has no image."""
    distances = np.linalg.norm(points[:, None] * POLAR[: points.shape[1]] - points, axis=-1)
    return Mirror(distances.argmin(axis=1), np.ones(len(points))) if distances.min(axis=1).max() < tolerance else None
