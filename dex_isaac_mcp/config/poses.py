"""The start pose, and named poses."""

from collections.abc import Mapping

from dex_isaac_mcp.config.findings import Finding, warning
from dex_isaac_mcp.config.joints import JointSpec
from dex_isaac_mcp.config.patterns import Selector
from dex_isaac_mcp.config.roles import Roles
from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, did_you_mean, join_names, short_repr


def checked_position(joint: JointSpec, position: float, where: str) -> float:
    if not joint.allows(position):
        message = (
            f"{where} puts {joint.name} at {position:g} {joint.unit}, "
            f"outside its limits of {joint.lower:.6g} to {joint.upper:.6g}"
        )
        raise BadArgumentError(message, f"Give {joint.name} a value in that range, in {joint.unit}.")
    return joint.clamp(position)


def start_positions(written: Mapping[str, float], roles: Roles, findings: list[Finding]) -> dict[str, float]:
    """Each joint's position at spawn. A follower starts where its leader puts it, so the first step has no kick."""
    given = Selector(roles.names).assign(written, "init_joint_pos", first_wins=True)
    joints = {joint.name: joint for joint in roles.joints}
    start = {name: checked_position(joints[name], value, "init_joint_pos") for name, value in given.items()}
    start = {name: start.get(name, joint.clamp(joint.reference)) for name, joint in joints.items()}
    for coupling in roles.couplings:
        if coupling.follower not in written:
            start[coupling.follower] = joints[coupling.follower].clamp(coupling.ratio * start[coupling.leader])
    mimics = {name: joint.mimic for name, joint in joints.items() if joint.mimic}
    for _ in mimics:  # A chain of mimics settles by one link a pass.
        for name, mimic in mimics.items():
            start[name] = joints[name].clamp(mimic.multiplier * start[mimic.leader] + mimic.offset)
    asked = {name: mimic.multiplier * start[mimic.leader] + mimic.offset for name, mimic in mimics.items()}
    if torn := [name for name in mimics if not joints[name].allows(asked[name])]:
        message = f"At the start, a mimic asks for a position outside the limits, and will snap: {join_names(torn)}."
        findings.append(warning("mimic_outside_limits", torn, message, "Widen the limits, or move the leader."))
    if overruled := [name for name in mimics if abs(written.get(name, start[name]) - start[name]) > 1e-6]:
        message = f"Mimic joints start where their leaders put them, not at init_joint_pos: {join_names(overruled)}."
        findings.append(warning("mimic_start", overruled, message, "Leave them out of it."))
    if moved := [name for name, joint in joints.items() if name not in given and not joint.allows(joint.reference)]:
        values = join_names(f"{name} at {start[name]:.4g}" for name in moved)
        message = f"Joints whose limits exclude 0 start at the nearest legal value: {values}."
        findings.append(warning("start_outside_limits", moved, message, "Set init_joint_pos: Isaac Lab refuses 0."))
    return start


def resolve_poses(poses: Mapping[str, Mapping[str, float]], roles: Roles) -> dict[str, dict[str, float]]:
    """Each pose as 0..1 by joint name."""
    selector = roles.for_units()
    return {name: selector.assign(values, f"the pose {name!r}") for name, values in poses.items()}


def find_pose(poses: Mapping[str, Mapping[str, float]], name: str) -> Mapping[str, float]:
    if name not in poses:
        hint = f"{did_you_mean(name, poses)}The robot JSON's poses are: {join_names(poses, 24)}."
        raise NotFoundError(f"unknown pose {short_repr(name)}", hint)
    return poses[name]
