"""The tools that command joints, advance time and read the robot's state."""

from typing import Any

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.scene.reports import Stats

Joints = tuple[str, ...] | str | None


def robot_argument() -> Any:
    """Declare the `robot` argument of a tool that tests one robot."""
    return arg(
        "In a scene of several robots, the one to test, by the name that sim_add_robot gave it. The others hold their "
        "targets. If omitted, it is the robot that has the joints you name, or else the first robot.",
        None,
        fewest=1,
    )


def joints_argument() -> Any:
    """Declare the `joints` argument of a tool that tests some of the robot's joints."""
    return arg(
        "The joints to use, as exact names or as regular expressions that match a whole name. "
        "If omitted, all driven joints are used.",
        None,
    )


@frozen
class JointState:
    names: list[str] = out("Every movable joint, in the order of `pos` and `vel`.")
    pos: list[float | None] = out("Each joint's position, in rad or m.")
    vel: list[float | None] = out("Each joint's velocity, in rad/s or m/s.")
    driven_names: list[str] = out("The joints that you can command, in the order of the other `driven_` lists.")
    driven_unit: list[float | None] = out(
        "Each driven joint's position, from 0 at its lower limit to 1 at its upper. Null for an unlimited joint."
    )
    driven_lower: list[float | None] = out("Each driven joint's lower limit, in rad or m. Null if it has none.")
    driven_upper: list[float | None] = out("Each driven joint's upper limit, in rad or m. Null if it has none.")
    driven_target: list[float] = out("Each driven joint's position target, in rad or m.")
    root_pos: list[float | None] = out("The root link's position in the world frame, in m.")
    root_rot: list[float | None] = out("The root link's orientation in the world frame, as a quaternion w, x, y, z.")
    encoder_pos: list[float | None] | None = out(
        "The positions as the controllers read them, if any joint has an `encoder_step` or `backlash`.", optional=True
    )
    diverged: str | None = out(
        "Why the simulation blew up. If this is present, the other numbers mean nothing: call sim_reset.", optional=True
    )


@frozen
class GetJointState(Command, tool="sim_get_joint_state", result=JointState, effect="read"):
    """Read where the robot is now. Returns every joint's position and velocity, the limits and targets of the driven
    joints, and the pose of the root link. Use it after sim_step to check that the robot reached its targets.
    """


@frozen
class GetStats(Command, tool="sim_get_stats", result=Stats, effect="read"):
    """Report how far each joint has moved, and how closely it has followed its target. The figures cover all steps
    since the robot was loaded, since sim_reset, or since the start of sim_wave, whichever was last. Use it to find
    joints that are stuck or that lag.
    """


@frozen
class Targets:
    unit: list[float | None] = out(
        "Each driven joint's target, from 0 at its lower limit to 1 at its upper. Null for an unlimited joint."
    )
    names: list[str] = out("The driven joints, in the order of `unit`.")
    clamped: list[str] | None = out("The joints whose value was outside 0 to 1, and was clamped.", optional=True)


@frozen
class SetTargets(Command, tool="sim_set_targets", result=Targets, effect="write"):
    """Set the position targets of driven joints. The robot moves only when physics advances, so call sim_step or
    sim_play next. Give `positions` in rad or m by joint name. Or give fractions of each joint's range, from 0 to 1:
    as `joints` by name, or as `unit`, a list for all driven joints. Joints that you do not mention keep their targets.
    Returns the targets of all driven joints.
    """

    unit: tuple[float | None, ...] | None = arg(
        "One value for each driven joint, in the order of `driven` in sim_status. 0 is the joint's lower limit and 1 "
        "its upper, and values outside that are clamped. Null keeps a joint's target.",
        None,
    )
    joints: dict[str, float] | None = arg(
        "A map from a joint name or regular expression to a value from 0 (the lower limit) to 1 (the upper limit). "
        "Values outside that are clamped. It overrides `unit`.",
        None,
    )
    positions: dict[str, float] | None = arg(
        "A map from a joint name or regular expression to a position in rad, or in m for a prismatic joint. A position "
        "outside the joint's limits is refused. It overrides `unit`, and is the only way to move an unlimited joint.",
        None,
        low=-limits.METRES,
        high=limits.METRES,
    )
    velocities: dict[str, float] | None = arg(
        "A map from a joint name or regular expression to a velocity target in rad/s or m/s, which the drive's damping "
        "pulls towards. For pure velocity control, as of a wheel, set that joint's stiffness to 0. Targets start at 0.",
        None,
        low=-limits.SPEED,
        high=limits.SPEED,
    )
    efforts: dict[str, float] | None = arg(
        "A map from a joint name or regular expression to a torque (N·m) or force (N) that its drive adds, within its "
        "effort limit. For pure torque control, set that joint's stiffness and damping to 0. Efforts start at 0.",
        None,
        low=-limits.FORCE,
        high=limits.FORCE,
    )


@frozen
class Poses:
    poses: dict[str, dict[str, float]] = out(
        "Each pose by name, as a map from a joint name or regular expression to a value from 0 (the lower limit) to 1."
    )


@frozen
class ListPoses(Command, tool="sim_list_poses", result=Poses, effect="read"):
    """List the named poses that the robot JSON defines, with their joint values. Pass a name to sim_set_pose."""


@frozen
class SetPose(Command, tool="sim_set_pose", result=Targets, effect="write"):
    """Set the joint targets to a named pose of the robot JSON. The robot moves only when physics advances, so call
    sim_step or sim_play next. Joints that the pose does not mention keep their targets. Returns the targets of all
    driven joints.
    """

    name: str = arg("The name of the pose, from sim_list_poses.", most=200)
    amount: float = arg(
        "How far to go towards the pose: target = start + amount * (pose - start). The start is each joint's lower "
        "limit, unless `from_current` is true.",
        1,
        low=0,
        high=1,
    )
    from_current: bool = arg(
        "Whether `amount` is measured from the current targets instead of the lower limits.", False
    )


@frozen
class StepResult:
    steps: int = out("The physics steps taken since the robot was loaded, or since the last sim_reset.")
    sim_time: float = out("The simulated time of those steps, in seconds.")


@frozen
class Step(Command, tool="sim_step", result=StepResult, effect="write", wire_defaults={"n": 1}):
    """Advance physics by a number of steps, as fast as the machine can. Call it after sim_set_targets or sim_set_pose
    to let the robot move. Returns the total steps and simulated time. Read the new state with sim_get_joint_state.
    """

    n: int = arg(
        "The number of physics steps. Each lasts the `dt` that sim_status gives, which is usually 1/120 s.",
        60,
        low=1,
        high=limits.STEPS,
    )


@frozen
class PlayState:
    playing: bool = out("Whether physics now runs in real time between calls.")


@frozen
class Play(Command, tool="sim_play", result=PlayState, effect="write"):
    """Let physics run in real time between calls, or pause it. Use it when a person is watching the live view. For
    results that repeat exactly, stay paused and use sim_step.
    """

    playing: bool = arg("True runs physics in real time, and false pauses it.", True)


@frozen
class Wave(Command, tool="sim_wave", result=Stats, effect="write"):
    """Move all driven joints through one sine cycle of their whole range. Use it as a quick check that every joint
    moves and follows its target. The cycle starts and ends at mid-range, and neighbouring joints go opposite ways.
    Afterwards the earlier targets apply again. Returns each joint's travel and mean tracking error.
    """

    n: int = arg(
        "The number of physics steps that the cycle takes. More steps make it slower.", 240, low=1, high=limits.STEPS
    )
    robot: str | None = robot_argument()
