"""Finds the joint positions in which a legged robot stands. Its base keeps the orientation that it has in the file."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from dex_isaac_mcp.models.kinematics import carried_weights, link_poses
from dex_isaac_mcp.models.legs import Leg, joint_line
from dex_isaac_mcp.models.model import Joint, RobotModel
from dex_isaac_mcp.models.transforms import Array, apply, inverse

# The hips' height over that with straight legs. A biped's bent knees carry more, and it has less to gain from them.
_BIPED_HEIGHT, _MULTIPED_HEIGHT = 0.95, 0.78
_FIRST_BEND = 0.8  # rad. The knee angle from which the search starts.
_ROUNDS = 5  # Each moves the feet under the centre of mass, which moves a little with them.
_JOINTS_FOR_A_FLAT_FOOT = 5
_PULL_TO_START = 1e-3  # Metres of error that are worth one radian of travel. It decides only what the foot does not.


def find_stance(
    model: RobotModel, legs: Sequence[Leg], positions: Mapping[str, float], powered: Collection[str]
) -> dict[str, float]:
    """Bend the knees, with the feet level and centred under the centre of mass, as nearly as the limits allow.

    Args:
        positions: Where the joints are, in rad or m. Those outside the legs stay there.
        powered: The joints that may be moved.
    """
    stance = dict(positions)
    straight = link_poses(model, {**positions, **_straightened(model, legs, positions)})
    goals = np.array([leg.sole(straight[leg.foot]) for leg in legs])
    goals[:, 2] = goals[:, 2].max()
    middle = goals.mean(axis=0)
    if all(leg.knee for leg in legs):
        hip_height = np.mean([joint_line(leg.hip, straight)[0][2] for leg in legs if leg.hip]) - middle[2]
        goals[:, 2] += hip_height * (1 - (_BIPED_HEIGHT if len(legs) == 2 else _MULTIPED_HEIGHT))
        for leg, sole in zip(legs, goals, strict=True):
            swing = np.array([-1.0, 0, 0]) if len(legs) == 2 else (sole - middle) * [1, 1, 0]
            bent = _first_bend(leg, straight, swing)
            stance |= {name: angle for name, angle in bent.items() if name in powered}
    for round_number in range(_ROUNDS):
        poses = link_poses(model, stance)
        if round_number:
            mass, moment = carried_weights(model, poses)[model.links[0].name]
            goals[:, :2] += (moment / mass - goals.mean(axis=0))[:2]
        for leg, goal in zip(legs, goals, strict=True):
            joints = [joint for joint in leg.joints if joint.name in powered and joint.lower < joint.upper]
            is_flat = len(leg.joints) >= _JOINTS_FOR_A_FLAT_FOOT or _has_ankle(leg, straight)
            foot_pose = straight[leg.foot] if is_flat else poses[leg.foot]
            sole = apply(inverse(foot_pose), leg.sole(foot_pose))
            rotation = foot_pose[:3, :3] if is_flat else None
            stance |= _place_foot(model, leg, joints, stance, sole, goal, rotation)
    return stance


def lowest_point(model: RobotModel, legs: Sequence[Leg], positions: Mapping[str, float]) -> float:
    """The height of the lowest sole in the world frame, in metres."""
    poses = link_poses(model, positions)
    return min(float(leg.sole(poses[leg.foot])[2]) for leg in legs)


def _straightened(model: RobotModel, legs: Sequence[Leg], positions: Mapping[str, float]) -> dict[str, float]:
    """The legs' joints at 0, even where the limits exclude that, unless the legs reach further down as they are."""
    names = [joint.name for leg in legs for joint in leg.joints]
    at_zero = dict.fromkeys(names, 0.0)
    if lowest_point(model, legs, {**positions, **at_zero}) <= lowest_point(model, legs, positions):
        return at_zero
    return {name: positions.get(name, 0.0) for name in names}


def _has_ankle(leg: Leg, poses: Mapping[str, Array]) -> bool:
    """Whether a joint below the knee turns about the same axis."""
    if not leg.knee:
        return False
    axis = joint_line(leg.knee, poses)[1]
    below = leg.joints[leg.joints.index(leg.knee) + 1 :]
    return any(abs(joint_line(joint, poses)[1] @ axis) > 0.9 for joint in below)


def _first_bend(leg: Leg, straight: Mapping[str, Array], swing: Array) -> dict[str, float]:
    """Bend a knee to the side on which it has more room. With equal room, its foot swings along `swing`."""
    hip, knee = leg.hip, leg.knee
    assert hip and knee
    point, axis = joint_line(knee, straight)
    room_up, room_down = min(knee.upper, np.pi), min(-knee.lower, np.pi)
    if abs(room_up - room_down) > _FIRST_BEND:
        side = room_up - room_down
    else:
        side = float(np.cross(axis, leg.sole(straight[leg.foot]) - point) @ swing)
    bend = float(np.copysign(_FIRST_BEND, side))
    hip_bend = -bend / 2 * float(joint_line(hip, straight)[1] @ axis)
    return {joint.name: joint.clamp(0.0) for joint in leg.joints} | {
        knee.name: knee.clamp(bend),
        hip.name: hip.clamp(hip_bend),
    }


def _place_foot(
    model: RobotModel,
    leg: Leg,
    joints: Sequence[Joint],
    positions: Mapping[str, float],
    sole: Array,
    goal: Array,
    rotation: Array | None,
) -> dict[str, float]:
    """Move these joints so that `sole`, in the foot's frame, is at `goal`, and the foot has `rotation` if given."""
    if not joints:
        return {}
    names = [joint.name for joint in joints]
    start = np.array([joint.clamp(positions.get(joint.name, 0.0)) for joint in joints])
    from_joints = [inverse(joint.in_child) for joint in leg.path]

    def errors(values: Array) -> Array:
        trial = {**positions, **dict(zip(names, values, strict=True))}
        pose = model.root_pose
        for joint, from_joint in zip(leg.path, from_joints, strict=True):
            pose = pose @ joint.in_parent @ joint.motion(trial.get(joint.name, 0.0)) @ from_joint
        miss = (apply(pose, sole) - goal) * [1, 1, 10]  # A leg that cannot do everything must still reach the floor.
        turn = np.zeros(0) if rotation is None else (pose[:3, :3] - rotation).ravel()
        return np.concatenate([miss, turn, _PULL_TO_START * (values - start)])

    from scipy.optimize import least_squares  # Imported here, or it would add 0.2 s to every daemon's start.

    bounds = [joint.lower for joint in joints], [joint.upper for joint in joints]
    solved = least_squares(errors, start, bounds=bounds, method="dogbox", xtol=1e-6, max_nfev=30).x
    return dict(zip(names, solved.tolist(), strict=True))
