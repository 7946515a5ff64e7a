"""Works out a robot's start pose, and the named poses of its robot JSON."""

from collections.abc import Mapping

from dex_isaac_mcp.config.findings import RobotFinding, warning
from dex_isaac_mcp.config.joints import JointSpec
from dex_isaac_mcp.config.patterns import Selector
from dex_isaac_mcp.config.roles import Roles
from dex_isaac_mcp.errors import BadArgumentError, join_names, not_found


def check_position(joint: JointSpec, position: float, where: str) -> float:
    """Return a position, in rad or m, or raise if it is outside the joint's limits.

    Args:
        where: The key or argument that gave it. `robot_check` recognises the message by "init_joint_pos puts".
    """
    if not joint.allows(position):
        message = (
            f"{where} puts {joint.name} at {position:g} {joint.unit}, "
            f"outside its limits of {joint.lower:.6g} to {joint.upper:.6g}"
        )
        raise BadArgumentError(message, f"Give {joint.name} a value in that range, in {joint.unit}.")
    return joint.clamp(position)


def start_positions(written: Mapping[str, float], roles: Roles, findings: list[RobotFinding]) -> dict[str, float]:
    """Return each joint's position at spawn, in rad or m.

    A joint that follows another starts where its leader puts it, so that the first step gives it no kick.

    Args:
        written: The robot JSON's `init_joint_pos`.
        findings: Gets a warning for the joints that cannot start where they were meant to.
    """
    given = Selector(roles.names).assign(written, "init_joint_pos", first_wins=True)
    joints = {joint.name: joint for joint in roles.joints}
    start = {name: check_position(joints[name], value, "init_joint_pos") for name, value in given.items()}
    start = {name: start.get(name, joint.clamp(joint.reference)) for name, joint in joints.items()}
    for coupling in roles.couplings:
        if coupling.follower not in written:
            start[coupling.follower] = joints[coupling.follower].clamp(coupling.ratio * start[coupling.leader])
    mimics = {name: joint.mimic for name, joint in joints.items() if joint.mimic}
    for _ in mimics:  # A chain of mimics settles by one link a pass.
        for name, mimic in mimics.items():
            start[name] = joints[name].clamp(mimic.multiplier * start[mimic.leader] + mimic.offset)
    asked = {name: mimic.multiplier * start[mimic.leader] + mimic.offset for name, mimic in mimics.items()}
    out_of_range = [name for name in mimics if not joints[name].allows(asked[name])]
    if out_of_range:
        message = (
            "In the start pose, the leaders of these mimic joints send them outside their own limits, so they will "
            f"jump: {join_names(out_of_range)}."
        )
        fix = "Widen their limits in the model, or start the leaders elsewhere with init_joint_pos."
        findings.append(warning("mimic_outside_limits", out_of_range, message, fix))
    overruled = [name for name in mimics if abs(written.get(name, start[name]) - start[name]) > 1e-6]
    if overruled:
        message = (
            "init_joint_pos is ignored for these mimic joints, which start where their leaders put them: "
            f"{join_names(overruled)}."
        )
        findings.append(warning("mimic_start", overruled, message, "Remove them from init_joint_pos."))
    moved = [name for name, joint in joints.items() if name not in given and not joint.allows(joint.reference)]
    if moved:
        values = join_names(f"{name} at {start[name]:.4g}" for name in moved)
        message = f"The limits of these joints exclude 0, so they start at the nearest limit: {values}."
        fix = (
            "Give them start positions with init_joint_pos in the robot JSON. Isaac Lab refuses a start outside the "
            "limits."
        )
        findings.append(warning("start_outside_limits", moved, message, fix))
    return start


def resolve_poses(poses: Mapping[str, Mapping[str, float]], roles: Roles) -> dict[str, dict[str, float]]:
    """Replace the patterns in each named pose by joint names. A value runs from 0, the lower limit, to 1, the upper."""
    selector = roles.for_units()
    return {name: selector.assign(values, f"the pose {name!r}") for name, values in poses.items()}


def find_pose(poses: Mapping[str, Mapping[str, float]], name: str) -> Mapping[str, float]:
    """Return the pose with this name, or raise an error that lists the choices."""
    if name not in poses:
        raise not_found("pose", name, poses, "Poses are defined under `poses` in the robot JSON.", most=24)
    return poses[name]
