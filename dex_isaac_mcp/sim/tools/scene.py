"""The tools that add robots to the scene, and act on it from outside physics."""

from typing import Any

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.sensors import PLAIN_NAME, POINT, VELOCITY
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import Quat, Vec3, arg, out

_WRENCH: dict[str, Any] = {"low": -limits.FORCE, "high": limits.FORCE}


@frozen
class AddedRobot:
    """The result of `sim_add_robot`."""

    name: str = out("The robot's name. Its joints, links, sensors and poses are called NAME/...")
    pos: Vec3 = out("Where its model's origin was placed, in the world frame, in m.")
    floating: bool = out("Whether its base is free to move.")
    driven: list[str] = out("Its joints that you can command.")
    poses: list[str] = out("Its poses, for sim_set_pose.")
    warnings: list[str] = out("What was repaired, guessed or left out when it was loaded, and what it overlaps.")


@frozen
class AddRobot(Command, tool="sim_add_robot", result=AddedRobot, effect="write", shows="robot"):
    """Add another robot to the scene, fixed or floating as its robot JSON says. It collides with the other robots and
    the props, which keep their state. In every tool, its joints, links and poses are called NAME/..., such as
    right/elbow; the first robot's names do not change. sim_remove_object removes it. To mount a hand or a gripper on
    an arm, use robot_attach instead.
    """

    name: str = arg("A name that no robot, prop or sensor has, made of letters, digits, _ and -.", **PLAIN_NAME)
    robot: str = arg("A robot JSON, a model file, or a name from robot_list.", fewest=1, is_path=True)
    pos: Vec3 | None = arg(
        "Where the model's origin goes, in the world frame, in m. If omitted, it goes where it would if loaded alone, "
        "which is usually where the first robot is.",
        None,
        **POINT,
    )
    rot: Quat | None = arg(
        "Its orientation in the world frame, as a quaternion w, x, y, z. If omitted, the robot JSON decides.", None
    )


@frozen
class StateReport:
    """The result of `sim_set_state`."""

    positions: dict[str, float] = out("The position of every movable joint now, in rad or m.")
    base_pos: list[float | None] = out("The position of the base or the prop that `name` chose, in m.")
    base_rot: list[float | None] = out("Its orientation, as a quaternion w, x, y, z.")
    warnings: list[str] | None = out("What overlaps in the new state.", optional=True)


@frozen
class SetState(Command, tool="sim_set_state", result=StateReport, effect="write"):
    """Put joints, a robot's base or a prop into a state at once, without moving through the states between. Use it to
    start a test from a pose, to drop a robot, or to throw a prop. It takes no physics step. The joints' targets follow
    their new positions, and whatever is moved and given no velocity is at rest. To drive joints there under their
    gains, use sim_set_targets instead.
    """

    positions: dict[str, float] | None = arg(
        "Joint positions in rad or m, by joint name or regular expression. Mimic joints, followers of couplings and "
        "the passive joints of a closed loop move with them.",
        None,
        **POINT,
    )
    velocities: dict[str, float] | None = arg(
        "Joint velocities in rad/s or m/s, by joint name or regular expression.", None, **VELOCITY
    )
    name: str | None = arg(
        "The robot or the prop that base_pos, base_rot, lin_vel and ang_vel are for. By default, the first robot. "
        "With an added robot, `positions` and `velocities` are for its joints only, and need no prefix.",
        None,
        fewest=1,
    )
    base_pos: Vec3 | None = arg(
        "The position of the base link or the prop, in the world frame, in m. A fixed base is fixed at the new place.",
        None,
        **POINT,
    )
    base_rot: Quat | None = arg("Its orientation in the world frame, as a quaternion w, x, y, z.", None)
    lin_vel: Vec3 | None = arg(
        "The velocity of a floating base's origin, or of a prop's, in the world frame, in m/s.", None, **VELOCITY
    )
    ang_vel: Vec3 | None = arg("Its angular velocity, in the world frame, in rad/s.", None, **VELOCITY)


@frozen
class PendingForce:
    """A force that has time left to act."""

    link: str = out("The link or the prop that it acts on.")
    force: list[float | None] = out("The force in the world frame, in N.")
    torque: list[float | None] = out("The torque in the world frame, in N·m.")
    seconds: float = out("The simulated time for which it will still act.")


@frozen
class PendingForces:
    """The result of `sim_apply_force`."""

    forces: list[PendingForce] = out("All the forces that will act in the next steps.")


@frozen
class ApplyForce(Command, tool="sim_apply_force", result=PendingForces, effect="write"):
    """Push or twist a link or a prop, at its centre of mass, for a time. Use it to shove a standing robot, or to see
    how far an arm gives way. It takes no step itself: the force acts during the steps that follow, such as those of
    sim_step or sim_trace. A new force on the same link replaces the old one, so a zero force ends it.
    """

    link: str = arg("The name of a link or a prop.", fewest=1)
    force: Vec3 = arg("The force [x, y, z] in the world frame, in N.", (0, 0, 0), **_WRENCH)
    torque: Vec3 = arg("The torque [x, y, z] in the world frame, in N·m.", (0, 0, 0), **_WRENCH)
    seconds: float = arg("The simulated time for which it acts.", 0.1, low=1e-6, high=limits.WAIT_SECONDS)


@frozen
class PayloadReport:
    """The result of `sim_set_payload`."""

    payloads: dict[str, float] = out("The mass of every payload now, in kg, by the link that carries it.")


@frozen
class SetPayload(Command, tool="sim_set_payload", result=PayloadReport, effect="write"):
    """Make a link carry a point mass, to see how the robot moves, sags or tunes under a load. The payload has no shape,
    and touches nothing. It replaces any payload on the same link, and lasts until sim_reset. To keep one, put it under
    `payloads` in the robot JSON.
    """

    link: str = arg("The link, or other named frame of the model, that carries it.", fewest=1)
    mass: float = arg("The mass in kg. 0 removes the payload.", low=0, high=1e6)
    com: Vec3 = arg("The position of the mass in the link's frame, in m.", (0, 0, 0), **POINT)
