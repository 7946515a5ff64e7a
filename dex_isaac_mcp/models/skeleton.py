"""Makes something to draw for a robot whose shapes are missing: a ball at each joint, and rods between them."""

from collections import defaultdict

import numpy as np

from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.models.model import RobotModel
from dex_isaac_mcp.models.shapes import Geom
from dex_isaac_mcp.models.transforms import Array, apply, transform, with_x_along

_JOINT_COLOR = (0.9, 0.45, 0.15)
_BONE_COLOR = (0.35, 0.45, 0.65)
_FEW_SHAPES = 0.25
_THICKNESS = 0.015  # Of the robot's size.


def shapeless_links(model: RobotModel, is_only_drawn: bool = False) -> list[str]:
    """Return the links to draw as a skeleton.

    If the robot has some shapes and none of its files is missing, a link with no shape is only a frame, and is not
    drawn.

    Args:
        is_only_drawn: Whether it is for a picture alone. Then a robot of which under a quarter has shapes, such as only
            its feet, gets a skeleton too.
    """
    groups_with_shapes = {model.welded_to[link.name] for link in model.links if link.looks}
    bare = set()
    for base in model.bases:
        robot = model.subtree(base)
        shaped, groups = robot & groups_with_shapes, {model.welded_to[name] for name in robot}
        if model.missing or not shaped or (is_only_drawn and len(shaped) < _FEW_SHAPES * len(groups)):
            bare |= {name for name in robot if model.welded_to[name] not in groups_with_shapes}
    return [link.name for link in model.links if link.name in bare]


def skeleton(model: RobotModel, is_only_drawn: bool = False) -> dict[str, list[Geom]]:
    """Return the skeleton's shapes, by link. The rod of a chain's last link goes on through its centre of mass."""
    shapeless = set(shapeless_links(model, is_only_drawn))
    if not shapeless:
        return {}
    ends: dict[str, list[Array]] = defaultdict(list)
    for joint in model.joints:
        if not joint.mount:
            ends[joint.parent].append(joint.in_parent[:3, 3])
    poses = link_poses(model, {})
    radii: dict[str, float] = {}
    for robot in map(model.subtree, model.bases):
        links = [link for link in model.links if link.name in robot]
        points = [apply(poses[link.name], factor * link.inertial.centre) for link in links for factor in (0, 2)]
        radii |= dict.fromkeys(robot, _THICKNESS * max(float(np.linalg.norm(np.ptp(points, axis=0))), 0.1))
    shapes = {}
    for link in model.links:
        if link.name not in shapeless:
            continue
        radius = radii[link.name]
        carrier = None if link.name in model.bases else model.carrier[link.name]
        start = carrier.in_child[:3, 3] if carrier else np.zeros(3)
        tips = ends[link.name] or [2 * link.inertial.centre - start]
        shapes[link.name] = [_rod(start, tip, radius) for tip in tips if np.linalg.norm(tip - start) > radius]
        if not carrier or carrier.kind != "fixed":
            shapes[link.name].append(Geom("sphere", (1.7 * radius,), transform(start), color=_JOINT_COLOR))
    return shapes


def _rod(start: Array, end: Array, radius: float) -> Geom:
    length = float(np.linalg.norm(end - start))
    pose = transform((start + end) / 2, with_x_along((end - start) / length)[:, [1, 2, 0]])
    return Geom("cylinder", (radius, length / 2), pose, color=_BONE_COLOR)
