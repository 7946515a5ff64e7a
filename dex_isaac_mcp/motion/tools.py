"""The tools that bring a link to a pose, and that pick and place props."""

from typing import Any, Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.sensors import POINT
from dex_isaac_mcp.core.command import FILE_NAME, Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import Quat, Vec3, arg, out

IkCause = Literal["out_of_reach", "orientation", "limit", "collision"]
MoveCause = Literal[
    "out_of_reach",
    "orientation",
    "limit",
    "collision",
    "no_path",
    "singularity",
    "contact",
    "dropped",
    "gains",
    "base_moved",
]
PickStage = Literal["grasp", "reach", "approach", "close", "lift"]
PlaceStage = Literal["spot", "carry", "lower", "release", "rest"]


def _file_name_argument(default: str) -> Any:
    return arg("The name of the trajectory's CSV file. A file of that name is replaced.", default, **FILE_NAME)


@frozen
class LinkGoal(Command):
    """The arguments that say where a link is to be."""

    link: str | None = arg(
        "The link, or other named frame, whose origin goes to `pos`. NAME/LINK is one of an added robot. If omitted, "
        "it is the tool frame of the first robot's arm.",
        None,
        fewest=1,
    )
    pos: Vec3 | None = arg("Where it goes, in the world frame, in m. If omitted, it stays where it is.", None, **POINT)
    rot: Quat | None = arg(
        "Its orientation in the world frame, as a quaternion [w, x, y, z]. With neither this nor `direction`, the "
        "orientation is free.",
        None,
        low=-1000,
        high=1000,
    )
    direction: Vec3 | None = arg(
        "In place of `rot`, where the link's `axis` must point, in the world frame: [0, 0, -1] is straight down. The "
        "link may turn about that axis.",
        None,
        **POINT,
    )
    axis: Vec3 | None = arg("For `direction`, the axis in the link's frame. If omitted, it is z.", None, **POINT)


@frozen
class IkResult:
    """The result of `sim_ik`."""

    solved: bool = out("Whether `positions` put the link at the goal, within the limits and with no collision.")
    link: str = out("The link that was solved for.")
    positions: dict[str, float] = out(
        "The driven joints' positions, in rad or m, for sim_move_to or sim_set_targets. If it is not solved, they are "
        "those of the nearest miss, and may collide."
    )
    pos_error: float = out("How far those positions leave the link from `pos`, in m.")
    rot_error: float | None = out("How far they leave it from `rot` or `direction`, in rad. Null if neither is given.")
    cause: IkCause | None = out("The kind of failure. Null if it is solved.")
    reason: str | None = out("Why it is not solved: by how much, which limit or which bodies. Null if it is solved.")
    warnings: list[str] | None = out("What the solution does not allow for.", optional=True)


@frozen
class SolveIk(LinkGoal, tool="sim_ik", result=IkResult, effect="read"):
    """Find joint positions that put a link at a position or a pose (inverse kinematics). They are within the joints'
    limits, free of collisions, and near the present pose. Nothing moves. If there are none, it says why.
    """


@frozen
class Executed:
    """What every motion reports."""

    verdict: str = out("What happened, and what to do next if it failed.")
    reason: str | None = out("Why it failed. Null if it succeeded.")
    touched: list[str] = out("The props, links or 'the floor' that the robot ran into, which stops it.")
    seconds: float = out("The simulated time that it took, in s.")
    trajectory: str | None = out("A CSV of the joints' targets and positions at every step. Null if nothing moved.")


@frozen
class MoveResult(Executed):
    """The result of `sim_move_to`."""

    arrived: bool = out("Whether the robot was measured to be at the goal afterwards, within the tolerances.")
    cause: MoveCause | None = out("The kind of failure. Null if it arrived.")
    link: str = out("The link that `pos_error` and `rot_error` are of. For `positions`, it is the tool frame.")
    pos_error: float = out("The link's measured distance from its goal, in m.")
    rot_error: float | None = out("Its measured angle from the goal, in rad. Null if the orientation was free.")
    joint_error: float | None = out(
        "The furthest that a joint ended from its planned position, in rad or m. Null if no move was planned."
    )
    positions: dict[str, float] = out("Where the joints of the move are now, in rad or m.")
    holding: list[str] = out("The props that this robot holds afterwards.")


@frozen
class MoveTo(LinkGoal, tool="sim_move_to", result=MoveResult, effect="write"):
    """Move a link to a position or a pose, or the joints to `positions`. By default the path is planned around the
    props, the floor and other robots, with whatever the robot holds. The move runs in physics with the present gains,
    and stops at an unexpected contact. It answers with where the robot really ended, and why if that is not the goal.
    """

    positions: dict[str, float] | None = arg(
        "In place of a link's goal, the positions of driven joints, as {joint or pattern: rad or m}.", None, **POINT
    )
    path: Literal["plan", "line", "joint"] = arg(
        "`plan` goes around obstacles. `line` moves the link straight, and keeps its orientation unless you give one. "
        "`joint` goes straight in joint space. Those two avoid nothing: they go slowly if something is in the way, and "
        "stop when they touch it.",
        "plan",
    )
    seconds: float | None = arg(
        "How long the move takes, in s, as far as the joints' limits allow. If omitted, it is a brisk pace that the "
        "drives can follow.",
        None,
        low=0.001,
        high=limits.MOVE_SECONDS,
    )
    acceleration: float | dict[str, float] | None = arg(
        "The joints' acceleration limit, in rad/s² or m/s²: one number, or {joint or pattern: number}. If omitted, it "
        "is worked out from their effort limits and their load.",
        None,
        low=0.001,
        high=1e4,
    )
    tolerance: float = arg("How near to its goal the link must end, in m.", 0.01, low=1e-6, high=10)
    rot_tolerance: float = arg(
        "How near to its goal the link's orientation, and each joint of `positions`, must end, in rad.",
        0.05,
        low=1e-6,
        high=4,
    )
    name: str = _file_name_argument("move_to")


@frozen
class PickResult(Executed):
    """The result of `sim_pick`."""

    held: bool = out("Whether the object was measured to be off its support, and at rest in the fingers.")
    stage: PickStage | None = out("The stage that failed. At `grasp`, nothing has moved. Null if the object is held.")
    object: str = out("The object's name.")
    pos: list[float | None] = out("Its position afterwards, in the world frame, in m.")
    lifted: float = out("How far it rose, in m.")
    fingers: list[str] = out("The links that press on it.")
    grip_force: float = out("How hard they squeeze it, summed over them, in N. Its weight does not count.")
    slip: float | None = out("How far it moved against the palm during the lift, in m. Null if there was no lift.")


@frozen
class Pick(Command, tool="sim_pick", result=PickResult, effect="write"):
    """Pick up a prop with an arm's gripper or hand. It finds a grasp, plans the way there, closes the fingers, lifts
    the prop and checks that it is held. Only friction holds it. After a failure it names the stage and the cause, and
    backs away. sim_move_to then carries the prop, and sim_place sets it down.
    """

    object: str = arg("The name of a prop that is neither static nor kinematic.", most=64)
    lift: float = arg("How far to lift it, in m, if there is room.", 0.1, low=0.02, high=2)
    pose: str | None = arg(
        "A named pose that closes the hand. If omitted, the tool chooses how to close it.", None, most=200
    )
    link: str | None = arg(
        "With several hands in the scene, any link of the one to use, such as right/panda_hand. If omitted, it is the "
        "nearest free hand that finds a grasp.",
        None,
        fewest=1,
    )
    name: str = _file_name_argument("pick")


@frozen
class PlaceResult(Executed):
    """The result of `sim_place`."""

    placed: bool = out(
        "Whether the object was measured to be where it was meant to go, free of the hand, and at rest or in a bin."
    )
    stage: PlaceStage | None = out("The stage that failed. At `spot`, nothing has moved. Null if it is placed.")
    object: str = out("The object's name.")
    pos: list[float | None] = out("Its position afterwards, in the world frame, in m.")
    pos_error: float | None = out("Its horizontal distance from `pos`, in m. Null if `pos` was not given.")
    rests_on: list[str] = out("What it touches now: props, links or 'the floor'.")
    dropped_from: float | None = out(
        "How far above its support it was let go, in m, which is more than 0 if the hand does not fit down there. Null "
        "if it was not let go."
    )


@frozen
class Place(Command, tool="sim_place", result=PlaceResult, effect="write"):
    """Set down the prop that a hand holds, at a position or on or in another prop. It plans the way there, lowers the
    prop, lets go, backs away and checks where the prop came to rest. After a failure it names the stage and the cause.
    """

    pos: Vec3 | None = arg(
        "Where it goes, in the world frame, in m. It is set down on the first surface at or below that point.",
        None,
        **POINT,
    )
    on: str | None = arg(
        "The prop to put it on or in, such as a table or a bin. Without `pos`, it goes to a free spot near the middle.",
        None,
        most=64,
    )
    object: str | None = arg("If several props are held, the one to set down.", None, most=64)
    tolerance: float = arg("How near to `pos` it must come to rest, horizontally, in m.", 0.02, low=1e-6, high=10)
    name: str = _file_name_argument("place")
