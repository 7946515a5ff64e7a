"""`sim_grasp_test`, which tests whether a hand or a gripper holds an object."""

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.sensors import PLAIN_NAME
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import Vec3, arg, out
from dex_isaac_mcp.sim.tools.motion import robot_argument
from dex_isaac_mcp.sim.tools.plotted import PlottedResult, PlottingCommand
from dex_isaac_mcp.sim.tools.props import ContactReport


@frozen
class GraspResult(PlottedResult):
    """The result of `sim_grasp_test`."""

    held: bool = out("True if the grip bears the object's weight in every orientation of the hand that was tested.")
    verdict: str = out("Whether the object is held, how firmly, and what to change if it is not.")
    prop: str = out("The name of the object.")
    pos: list[float | None] = out("The object's position before the fingers closed, in the world frame, in m.")
    size: float = out("The cube's edge, or the shortest side of the prop's bounding box, in m.")
    weight: float = out("The object's weight, in N.")
    contacts: list[ContactReport] = out("The links that press on the object once the fingers have closed.")
    grip_force: float = out("The sum of the magnitudes of the forces in `contacts`, in N.")
    penetration: float | None = out("The deepest overlap with the object, in m. Null on the isaac engine.")
    slip: float | None = out(
        "The furthest that the object's weight permanently moved it in the grip, in m. Null if it is not held."
    )
    pull: float | None = out(
        "The smallest steady force that pulls the object out, in N. Null if it withstood 4,096 times its weight."
    )
    pull_direction: list[float | None] | None = out("The direction of `pull`, as a unit vector in the world frame.")
    closing_pose: dict[str, float] = out(
        "The pose that closed the hand, as in a robot JSON: each finger joint from 0, its lower limit, to 1, its upper."
    )
    shake: float | None = out(
        "The smallest 5 Hz shake that makes the hand drop the object, in g, on top of gravity. It is 0 if the object "
        "falls without a shake, and null if it withstood 4,096 g."
    )


@frozen
class GraspTest(PlottingCommand, tool="sim_grasp_test", result=GraspResult, effect="write", shows="file"):
    """Close a hand or a gripper on an object, and test whether it holds the object in every orientation.

    By default the test makes a cube and finds a place for it between the fingers. It answers with the contact forces,
    the slip, the smallest pull and the smallest shake that dislodge the object, the closing pose, and a picture of
    the grip. The simulator's state is restored afterwards.
    """

    prop: str | None = arg(
        "The name of a movable prop that you have put between the fingers. By default the test makes a cube. "
        "It cannot be combined with `size`, `mass`, `friction` or `pos`.",
        None,
        most=64,
    )
    pose: str | None = arg(
        "The named pose that closes the hand. By default it is the first of grasp, closed, close, close_gripper and "
        "fist that the robot JSON has. If it has none, the test guesses how the hand closes.",
        None,
        most=200,
    )
    size: float | None = arg(
        "The cube's edge, in m. By default it is 0.4 of a finger's length.", None, low=0.001, high=10
    )
    mass: float | None = arg("The cube's mass, in kg. By default it is 0.1.", None, low=1e-4, high=1e4)
    friction: float | None = arg("The cube's coefficient of friction. By default it is 0.8.", None, low=0, high=100)
    pos: Vec3 | None = arg(
        "The cube's centre in the world frame, in m. By default the test tries several places between the fingers.",
        None,
        low=-limits.METRES,
        high=limits.METRES,
    )
    robot: str | None = robot_argument()
    save_as: str | None = arg(
        "A name under which to keep `closing_pose`, for sim_set_pose and robot_export. It replaces a pose of that "
        "name, until the robot is loaded again. sim_pick uses one that is named grasp.",
        None,
        **PLAIN_NAME,
    )
