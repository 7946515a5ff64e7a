"""Keeps a robot from starting in the floor: by a start pose for an arm, and otherwise by raising it."""

import math
from collections.abc import Collection, Mapping
from itertools import combinations, pairwise, product

import numpy as np

from dex_isaac_mcp.config.findings import RobotFinding, info
from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.models.model import Joint, RobotModel
from dex_isaac_mcp.models.skeleton import skeleton
from dex_isaac_mcp.models.transforms import Array, apply

TOUCHING_METRES = 5e-4  # A gap or an overlap of up to this counts as touching.

_HIDDEN_METRES = 0.02  # How far into the floor a link with no collider may reach.
_ARM_JOINTS = range(4, 11)  # How many joints an arm has in series. With fewer it may be a pendulum, meant to hang.
_SHOULDER_JOINTS = 4  # Only the first few are turned, so the wrist stays as the file has it.
_TURNS = (-math.pi / 4, math.pi / 4, -math.pi / 2, math.pi / 2)
_TIP_HEIGHT = 0.4  # Of the arm's length. It leaves room for a tool.


class _Shapes:
    """The vertices of a model's links, each with how far into the floor it may be."""

    def __init__(self, model: RobotModel) -> None:
        bones = skeleton(model)
        self._clouds = [
            (link.name, geom.triangles().vertices, TOUCHING_METRES if link.colliders else _HIDDEN_METRES)
            for link in model.links
            for geom in link.colliders or link.visuals or bones.get(link.name, ())
        ]

    def points(self, poses: Mapping[str, Array], links: Collection[str]) -> Array:
        return np.concatenate([apply(poses[name], cloud) for name, cloud, _ in self._clouds if name in links])

    def is_in_floor(self, poses: Mapping[str, Array], links: Collection[str], allowance: float = 0.0) -> bool:
        return any(
            (cloud @ poses[name][2, :3]).min(initial=np.inf) + poses[name][2, 3] < -max(depth, allowance)
            for name, cloud, depth in self._clouds
            if name in links
        )


def height_above_floor(
    model: RobotModel, start: Mapping[str, float], is_fixed: bool, findings: list[RobotFinding]
) -> float:
    """How far to raise a robot that has no spawn_pos, in metres. It is 0 unless the robot would start in the floor.

    A floating robot is stood on the floor. A fixed one is raised by its reach, or the floor would prop up its links.
    """
    poses = link_poses(model, start)
    moving = _moving_links(model) if is_fixed else set(poses)
    shapes = _Shapes(model)
    if not shapes.is_in_floor(poses, moving):
        return 0.0
    points = shapes.points(poses, moving)
    root = model.root_pose[:3, 3]
    needed = np.linalg.norm(points - root, axis=1).max() - root[2] if is_fixed else -points[:, 2].min()
    lift = math.ceil(float(needed) * 100) / 100
    message = f"The robot would start in the floor, so it is raised by {lift:g} m."
    fix = "To place it yourself, set spawn_pos in the robot JSON. robot_init stands a legged robot on its feet."
    findings.append(info("raised", (), message, fix))
    return lift


def lowest_point(model: RobotModel, positions: Mapping[str, float], among: Collection[str] | None = None) -> float:
    """The height of the lowest collider of some links in this pose, or of the lowest shape if they have no collider."""
    poses = link_poses(model, positions)
    among = among or poses
    links = [link.name for link in model.links if link.colliders and link.name in among] or list(among)
    return float(_Shapes(model).points(poses, links)[:, 2].min())


def pose_clear_of_floor(model: RobotModel, start: Mapping[str, float]) -> dict[str, float]:
    """Find the fewest and smallest turns of its first joints that lift a fixed arm out of the floor.

    Returns:
        The new positions of those joints. It is empty if the robot is clear already, is not an arm that stands on the
        floor, or cannot be lifted so.
    """
    arm = _serial_joints(model)
    if len(arm) not in _ARM_JOINTS:
        return {}
    poses = link_poses(model, start)
    moving = _moving_links(model)
    shapes = _Shapes(model)
    if not shapes.is_in_floor(poses, moving) or shapes.is_in_floor(poses, poses.keys() - moving, _HIDDEN_METRES):
        return {}
    length = sum(math.dist(poses[near.child][:3, 3], poses[far.child][:3, 3]) for near, far in pairwise(arm))
    turnable = [
        joint
        for joint in arm[:_SHOULDER_JOINTS]
        if joint.kind == "revolute" and not joint.mimic and joint.name not in model.in_loops
    ]
    leaders = {joint.mimic.leader for joint in model.movable if joint.mimic}
    for count in (1, 2):
        for turns in sorted(product(_TURNS, repeat=count), key=lambda turns: sum(map(abs, turns))):
            for joints in combinations([joint for joint in turnable if joint.name not in leaders], count):
                pose = {
                    joint.name: joint.clamp(round(start[joint.name] + turn, 4))
                    for joint, turn in zip(joints, turns, strict=True)
                }
                poses = link_poses(model, {**start, **pose})
                if poses[arm[-1].child][2, 3] >= _TIP_HEIGHT * length and not shapes.is_in_floor(poses, moving):
                    return pose
    return {}


def _moving_links(model: RobotModel) -> set[str]:
    return {name for name, head in model.welded_to.items() if head != model.links[0].name}


def _serial_joints(model: RobotModel) -> list[Joint]:
    """The movable joints from the base up to the first branch, such as a hand's palm."""
    chain: list[Joint] = []
    while len(chain) <= max(_ARM_JOINTS):
        head = chain[-1].child if chain else model.links[0].name
        following = [joint for joint in model.movable if model.welded_to[joint.parent] == head]
        if len(following) != 1:
            break
        chain += following
    return chain
