"""Finds an arm's tool point and a hand's fingers from the model alone."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from itertools import compress, count
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.models.model import Joint, RobotModel
from dex_isaac_mcp.models.shapes import collider_points
from dex_isaac_mcp.models.transforms import Array, apply, inverse

FEWEST_ARM_JOINTS = 3
_MOST_FINGER_JOINTS = 5
_LONGEST_FINGER = 0.3  # Metres. A longer limb on the base is an arm.
_SHORTEST_FINGER = 0.7  # As a fraction of the longest finger. A shorter branch is part of a linkage.
_JAW = re.compile("grip|jaw|claw", re.IGNORECASE)  # Only its name tells a gripper's one moving jaw from a wrist.


class HandTree(NamedTuple):
    """A hand or a gripper: the link that carries its fingers, and the joints from there to each fingertip.

    A gripper that closes one jaw against a fixed one has a single finger.
    """

    palm: str
    fingers: list[list[Joint]]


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


def pad_after(model: RobotModel, joint: Joint, at_the_end: bool = False) -> Tip:
    """Return where a finger's last link would press: halfway from its colliders' middle to their far end, or there."""
    colliders = model.merged_links()[joint.child].colliders
    if not colliders:
        return tip_after(model, joint)
    points = collider_points(colliders)
    distances = np.linalg.norm(points - joint.in_child[:3, 3], axis=1)
    far_end = points[distances >= 0.85 * distances.max()]
    middles = [(cloud.min(axis=0) + cloud.max(axis=0)) / 2 for cloud in (points, far_end)]
    return Tip(joint.child, middles[1] if at_the_end else np.mean(middles, axis=0))


@lru_cache(maxsize=8)
def hands_of(model: RobotModel) -> tuple[HandTree, ...]:
    """Return every hand or gripper that an arm carries: the outermost forks that come after a chain of joints."""
    children: dict[str, list[Joint]] = defaultdict(list)
    for joint in model.movable:
        children[model.welded_to[joint.parent]].append(joint)

    def ends(joint: Joint) -> list[list[Joint]]:
        return [[joint, *rest] for child in children[joint.child] for rest in ends(child)] or [[joint]]

    def search(first: Joint, is_only_limb: bool) -> list[HandTree]:
        limb = [first]
        while len(children[limb[-1].child]) == 1:
            limb += children[limb[-1].child]
        forks = children[limb[-1].child]
        if not forks:
            is_jaw = len(limb) > FEWEST_ARM_JOINTS and _JAW.search(limb[-1].name) and not _JAW.search(limb[-2].name)
            return [HandTree(limb[-2].child, [limb[-1:]])] if is_jaw else []
        further_out = [hand for joint in forks for hand in search(joint, False)]
        fingers = [finger for joint in forks for finger in ends(joint)]
        is_hand = (is_only_limb or len(limb) >= FEWEST_ARM_JOINTS) and max(map(len, fingers)) <= _MOST_FINGER_JOINTS
        return further_out or ([HandTree(limb[-1].child, fingers)] if is_hand else [])

    return tuple(
        hand for base in model.bases for joint in children[base] for hand in search(joint, len(children[base]) == 1)
    )


def own_hands(model: RobotModel) -> tuple[HandTree, ...]:
    """Return `hands_of`, or the whole robot if it is a hand by itself: several short limbs with limits, on its base."""
    trunk, limbs = branches(model)
    if hands_of(model) or trunk or len(limbs) < 2 or max(map(len, limbs)) > _MOST_FINGER_JOINTS:
        return hands_of(model)
    is_hand = all(limb[0].limited for limb in limbs) and finger_lengths(model, limbs).max() < _LONGEST_FINGER
    return (HandTree(model.links[0].name, limbs),) if is_hand else ()


def finger_lengths(model: RobotModel, fingers: Sequence[Sequence[Joint]]) -> Array:
    """Return the distance from each finger's first joint to where it presses, with all joints at 0."""
    poses = link_poses(model, {})
    knuckles = [(poses[finger[0].child] @ finger[0].in_child)[:3, 3] for finger in fingers]
    pads = [pad_after(model, finger[-1]).at(poses) for finger in fingers]
    return np.asarray(np.linalg.norm(np.subtract(pads, knuckles), axis=1))


def has_fingertip(lengths: Array) -> Array:
    """Return whether each branch of a hand, with these lengths, is a finger and not part of a linkage."""
    is_long = lengths >= _SHORTEST_FINGER * lengths.max()
    return np.asarray(is_long if is_long.sum() > 1 else np.ones_like(is_long))


def fingertips(model: RobotModel, fingers: Sequence[Sequence[Joint]]) -> list[Tip]:
    """Return where these branches of a hand press."""
    return [pad_after(model, finger[-1]) for finger in compress(fingers, has_fingertip(finger_lengths(model, fingers)))]


def finger_joints(model: RobotModel) -> set[str]:
    """Return the joints of the fingers of every hand that an arm carries."""
    return {joint.name for hand in hands_of(model) for finger in hand.fingers for joint in finger}


def rigid_parts(model: RobotModel, moved: Collection[str]) -> dict[str, int]:
    """Number the links so that those which keep together while only these joints move share a number.

    The links that stay where they are get 0. A hand counts as one part, because its fingers are meant to touch.
    """
    fingers = finger_joints(model)
    palms = {hand.palm for hand in hands_of(model) if any(j.name in moved for finger in hand.fingers for j in finger)}
    parts = {model.links[0].name: 0}
    numbers = count(1)
    for joint in model.joints:
        is_new = joint.child in palms or (joint.name in moved and joint.name not in fingers)
        parts[joint.child] = next(numbers) if is_new else 0 if joint.mount else parts[joint.parent]
    return parts
