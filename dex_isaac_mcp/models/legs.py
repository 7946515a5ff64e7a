"""Recognises a robot's legs from the shape of its tree and from where its links are. Names play no part."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.models.kinematics import carried_weights, link_poses
from dex_isaac_mcp.models.model import Joint, RobotModel
from dex_isaac_mcp.models.skeleton import skeleton
from dex_isaac_mcp.models.transforms import Array, apply

_SHORTEST_LEG = 0.15  # Metres. A shorter limb is taken for a finger, unless the file lets the base float.
_PARALLEL = 0.9  # The cosine from which two directions count as the same.
# These are fractions of how far a limb reaches below its first joint.
_LEVEL = 0.2  # Limbs whose lowest points differ by less than this reach the floor together.
_SHORTEST_SEGMENT = 0.2  # Of a thigh or a shank.
_SOLE_THICKNESS = 0.005


class Leg(NamedTuple):
    """A limb that the robot can stand on.

    Attributes:
        path: Every joint from the base to the foot, including the fixed ones and any that other legs share.
        joints: The movable joints that only this leg has, from the top down.
        outline: The vertices of the foot's shapes, in the frame of `foot`.
        hip: The joint above the knee that turns about the same axis. None if the leg has no knee.
        knee: The joint that shortens the leg, if it has one.
    """

    path: tuple[Joint, ...]
    joints: tuple[Joint, ...]
    outline: Array
    hip: Joint | None
    knee: Joint | None

    @property
    def foot(self) -> str:
        """The link that the leg's last joint moves."""
        return self.path[-1].child

    def sole(self, foot_pose: Array) -> Array:
        """The middle of the foot's underside in the world frame, when the foot has this pose."""
        points = apply(foot_pose, self.outline)
        lowest = points[:, 2].min()
        length = sum(np.linalg.norm(joint.in_parent[:3, 3]) for joint in self.path)
        underside = points[points[:, 2] <= lowest + _SOLE_THICKNESS * length, :2]
        return np.append((underside.min(axis=0) + underside.max(axis=0)) / 2, lowest)


def joint_line(joint: Joint, poses: Mapping[str, Array]) -> tuple[Array, Array]:
    """Give a point on a joint's axis, and the axis, in the world frame."""
    frame = poses[joint.child] @ joint.in_child
    return frame[:3, 3], frame[:3, :3] @ joint.axis


def find_legs(model: RobotModel, positions: Mapping[str, float]) -> list[Leg]:
    """Give the legs of a robot that is upright at these joint positions, or none if it is not a legged robot.

    Legs are an even number of jointed limbs that reach equally far down, well below the rest of the robot. Four or
    more must surround its centre of mass. Two must be side by side under the trunk, with knees that bend fore and aft.
    """
    poses = link_poses(model, positions)
    outlines = _outlines(model)
    bottoms = {group: float(apply(poses[group], points)[:, 2].min()) for group, points in outlines.items()}
    paths = _paths_to_feet(model, poses, bottoms)
    if len(paths) < 2 or len(paths) % 2:
        return []
    legs = []
    for path in paths:
        shared = {joint for other in paths if other is not path for joint in other}
        joints = tuple(joint for joint in path if joint.kind != "fixed" and joint not in shared)
        outline = outlines[path[-1].child]
        levers = [joint for joint in joints if joint.kind == "revolute" and not _is_wheel(joint, path, outline)]
        if len(levers) < 2:
            return []
        leg = Leg(path, joints, outline, None, None)
        hip, knee = _hip_and_knee(levers, poses, leg.sole(poses[leg.foot]))
        legs.append(leg._replace(hip=hip, knee=knee))
    return legs if _carry_the_body(legs, model, poses, bottoms) else []


def legs_of(model: RobotModel, positions: Mapping[str, float]) -> list[Leg]:
    """Give the legs that are found at these joint positions, or else in the model file's own start pose."""
    return find_legs(model, positions) or (find_legs(model, model.home) if model.home else [])


def _outlines(model: RobotModel) -> dict[str, Array]:
    """The vertices of each rigid group, in its frame: of its colliders, or else of whatever is drawn for it."""
    bones = skeleton(model)
    poses = link_poses(model, {})
    colliding = {model.welded_to[link.name] for link in model.links if link.colliders}
    clouds: dict[str, list[Array]] = {}
    for link in model.links:
        group = model.welded_to[link.name]
        in_group = np.linalg.solve(poses[group], poses[link.name])
        for geom in link.colliders if group in colliding else link.visuals or bones.get(link.name, ()):
            if len(vertices := geom.triangles().vertices):
                clouds.setdefault(group, []).append(apply(in_group, vertices))
    return {group: np.concatenate(parts) for group, parts in clouds.items()}


def _paths_to_feet(
    model: RobotModel, poses: Mapping[str, Array], bottoms: Mapping[str, float]
) -> list[tuple[Joint, ...]]:
    """The joints from the base to the lowest link of each limb that reaches as far down as any."""
    paths: dict[str, tuple[Joint, ...]] = {model.links[0].name: ()}
    for joint in model.joints:
        paths[joint.child] = (*paths[joint.parent], joint)
    limbs = [group for group in bottoms if paths[group]]
    if not limbs:
        return []
    lowest = min(limbs, key=bottoms.__getitem__)
    top = max(joint_line(joint, poses)[0][2] for joint in paths[lowest] if joint.kind != "fixed")
    level = bottoms[lowest] + _LEVEL * (top - bottoms[lowest])
    feet: list[str] = []
    for group in sorted(limbs, key=lambda name: round(bottoms[name], 3)):  # Of a heel and a level toe, the heel.
        is_in_known_leg = any(paths[group][-1] in paths[foot] or paths[foot][-1] in paths[group] for foot in feet)
        if bottoms[group] < level and not is_in_known_leg:
            feet.append(group)
    return [paths[group] for group in limbs if group in feet]


def _is_wheel(joint: Joint, path: Sequence[Joint], outline: Array) -> bool:
    """Whether a limb's last joint can turn all the way round, and has its link centred on its axis."""
    if joint is not path[-1] or joint.upper - joint.lower < 2 * np.pi:
        return False
    offsets = np.cross(outline - joint.in_child[:3, 3], joint.in_child[:3, :3] @ joint.axis)
    middle = (offsets.min(axis=0) + offsets.max(axis=0)) / 2
    return bool(np.linalg.norm(middle) < 0.1 * np.linalg.norm(offsets, axis=1).max())


def _hip_and_knee(
    joints: Sequence[Joint], poses: Mapping[str, Array], sole: Array
) -> tuple[Joint, Joint] | tuple[None, None]:
    """Of the pairs of joints with parallel, level axes, the one that best divides the leg into a thigh and a shank."""
    lines = {joint: joint_line(joint, poses) for joint in joints}
    best: tuple[Joint, Joint] | tuple[None, None] = None, None
    longest = _SHORTEST_SEGMENT * (lines[joints[0]][0][2] - sole[2])
    for hip, knee in combinations(joints, 2):
        (hip_point, hip_axis), (knee_point, axis) = lines[hip], lines[knee]
        if abs(hip_axis @ axis) > _PARALLEL * _PARALLEL and abs(axis[2]) < 0.5:
            shorter = min(np.linalg.norm(np.cross(end - knee_point, axis)) for end in (hip_point, sole))
            if shorter > longest:
                best, longest = (hip, knee), shorter
    return best


def _carry_the_body(
    legs: Sequence[Leg], model: RobotModel, poses: Mapping[str, Array], bottoms: Mapping[str, float]
) -> bool:
    """Whether these limbs are placed as legs are, and not as fingers or arms."""
    soles = np.array([leg.sole(poses[leg.foot]) for leg in legs])
    tops = np.array([joint_line(leg.joints[0], poses)[0] for leg in legs])
    drop = float((tops - soles)[:, 2].mean())
    in_legs = {link for leg in legs for link in model.subtree(leg.joints[0].child)}
    trunk_bottom = min((bottom for group, bottom in bottoms.items() if group not in in_legs), default=np.inf)
    if drop < (0 if model.floats else _SHORTEST_LEG) or trunk_bottom < soles[:, 2].max() + _LEVEL * drop:
        return False
    weights = carried_weights(model, poses)
    mass, moment = weights[model.links[0].name]
    if not mass:
        return False
    if len(legs) > 2:
        towards_tops = (tops - moment / mass)[:, :2]
        bearings = np.sort(np.arctan2(towards_tops[:, 1], towards_tops[:, 0]))
        return bool(np.diff(bearings, append=bearings[0] + 2 * np.pi).max() < 0.95 * np.pi)
    across = soles[0] - soles[1]
    for leg in legs:
        # The fingers of a gripper bend towards each other.
        if not leg.knee or abs(joint_line(leg.knee, poses)[1] @ across) < _PARALLEL * np.linalg.norm(across):
            return False
        leg_mass, leg_moment = weights[leg.joints[0].child]
        mass, moment = mass - leg_mass, moment - leg_moment
    # Arms hang from the top of a torso, and far apart.
    hip_height = min(joint_line(leg.hip, poses)[0][2] for leg in legs if leg.hip)
    is_trunk_on_top = moment[2] >= mass * hip_height
    return model.floats or bool(is_trunk_on_top and np.linalg.norm(across) < 0.7 * drop)
