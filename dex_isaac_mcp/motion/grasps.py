"""Proposes grasps of a prop from its shape: an axis to close along, and a direction to come from."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.models.model import Link
from dex_isaac_mcp.models.transforms import Array, apply, normalized, transform
from dex_isaac_mcp.motion.hulls import Hull

_DOWN = np.array([0.0, 0, -1])
_TILTS = np.radians([0, 30, 60, 90])  # Of the approach, from straight down.
# How far from the centre of mass towards the surface the fingers press, and what that adds to the cost. A prop that is
# pinched just below its centre swings over, and one that hangs from the fingers does not.
_DEPTHS = ((0.0, 0.0), (0.6, 0.03))
_LEVEL_AXES = 12
_LARGEST_FACES = 12
_MOST_SLANT = np.radians(20)  # Between the closing axis and the surface's normal, where a finger presses.
_MOST_SKEW = 0.5  # The cosine between a closing axis and an approach that can still be made square to it.
_SAME = 0.995  # The cosine between two directions that count as one.


class Grasp(NamedTuple):
    """Two opposite places on a prop, whose line passes through its centre of mass, or just before it.

    Attributes:
        pose: In the world frame. Its origin is between the two, x joins them, and the hand moves in along z.
        width: The distance between them, in m.
        depth: How far the prop sticks out from the origin towards the hand, in m.
        cost: It is lowest for a grasp from above, on parallel faces, across the narrow side.
    """

    pose: Array
    width: float
    depth: float
    cost: float


def propose_grasps(link: Link, pose: Array, shoulder: Array) -> list[Grasp]:
    """The grasps of a prop at this pose, for an arm whose first joint is at `shoulder`."""
    hull, rotation = Hull(link.colliders), pose[:3, :3]
    centre = link.inertial.centre
    outwards = normalized((apply(pose, centre) - shoulder) * [1, 1, 0])
    outwards = outwards if outwards.any() else np.array([1.0, 0, 0])
    sideways = np.cross(_DOWN, outwards)
    level = [
        np.cos(angle) * sideways + np.sin(angle) * outwards for angle in np.arange(_LEVEL_AXES) * np.pi / _LEVEL_AXES
    ]
    approaches = list(_approaches(outwards, sideways))
    may_slant = link.colliders[0].kind == "mesh"  # A cone, or a user's own shape, may have no parallel faces at all.
    grasps = []
    for axis in _distinct([*rotation.T, *level, *hull.largest_faces(_LARGEST_FACES) @ rotation.T], signed=False):
        own_axis = axis @ rotation
        squared = [normalized(each - (each @ axis) * axis) for each in approaches if abs(each @ axis) < _MOST_SKEW]
        for approach, (shallowness, extra_cost) in product(_distinct(squared, signed=True), _DEPTHS):
            backwards = -approach @ rotation
            point = centre + shallowness * hull.exit(centre, backwards)[0] * backwards
            (ahead, front), (behind, back) = hull.exit(point, own_axis), hull.exit(point, -own_axis)
            slant = float(np.arccos(min(front @ own_axis, -back @ own_axis, 1.0)))
            if slant > _MOST_SLANT and not may_slant:
                continue
            middle, width = point + own_axis * (ahead - behind) / 2, ahead + behind
            tilt = float(np.arccos(np.clip(approach @ _DOWN, -1, 1)))
            cost = tilt + abs(axis[2]) - 0.3 * float(approach @ outwards) + 2 * max(slant - 0.07, 0) + 3 * width
            for across in (axis, -axis):
                frame = transform(apply(pose, middle), np.column_stack([across, np.cross(approach, across), approach]))
                grasps.append(Grasp(frame, width, hull.extent(middle, backwards), cost + extra_cost))
    return grasps


def _approaches(outwards: Array, sideways: Array) -> Iterator[Array]:
    for tilt in _TILTS:
        for heading in (outwards, sideways, -sideways, -outwards):
            yield np.cos(tilt) * _DOWN + np.sin(tilt) * heading


def _distinct(directions: list[Array], signed: bool) -> list[Array]:
    kept: list[Array] = []
    for direction in directions:
        cosines = np.array([direction @ other for other in kept])
        if not ((cosines if signed else np.abs(cosines)) > _SAME).any():
            kept.append(direction)
    return kept
