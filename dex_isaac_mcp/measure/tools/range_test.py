"""`sim_range_test`, which tests whether each joint can cover its range."""

from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.scene.reports import Params
from dex_isaac_mcp.sim.tools.motion import Joints, joints_argument, robot_argument

Cause = Literal[
    "self_collision",
    "obstacle",
    "effort",
    "stiffness",
    "velocity",
    "constraint",
    "stall_torque",
    "no_load_speed",
    "delay",
    "backlash",
    "control_hz",
    "encoder_step",
]
When = Literal["always", "together", "some_poses"]
RangeStatus = Literal["ok", "short", "jammed"]


@frozen
class RangeRow:
    """How far one joint got on the way to its target."""

    joint: str = out("The joint's name.")
    start: float = out("Its position when the move began, in rad or m.")
    final: float = out("Its position when the move ended, in rad or m.")
    target: float = out("The position that it was sent to, in rad or m.")
    frac: float = out("The fraction of the commanded move that it covered. Going past the target lowers it.")
    status: RangeStatus = out("`ok` if `frac` is at least 0.9, `short` if it is at least 0.5, and otherwise `jammed`.")
    moving: bool | None = out("True if it fell short but was still moving when `steps` ran out.", optional=True)
    frac_together: float | None = out(
        "If present, this row is from a second test of the joint alone, and this is its `frac` when all joints moved.",
        optional=True,
    )


@frozen
class RangeOutcome:
    """How far all the joints got on the way to their targets."""

    arrived: int = out("How many joints have the status `ok`.")
    n: int = out("How many joints were tested.")
    mean_frac: float | None = out("The mean fraction of the move that the joints covered. Null if none was tested.")
    worst_joint: str | None = out("The joint that covered the smallest fraction of its move.")
    worst_frac: float | None = out("The fraction of its move that `worst_joint` covered.")
    verdict: str = out("How many joints arrive, what stops the others, and what the test could not check.")
    joints: list[RangeRow] = out("One row for each tested joint. It covers the move to the target, not the move back.")
    skipped: dict[str, str] | None = out("The driven joints that were not tested, each with the reason.", optional=True)


@frozen
class RangeReport:
    """The outcome, with the gains under which it was measured."""

    outcome: RangeOutcome = out(inline=True)
    params: Params = out("The gains and solver settings during the test.")


@frozen
class BlockedJoint:
    """Why a joint does not reach one end of its move."""

    joint: str = out("The joint's name.")
    cause: Cause = out("What stops it. `why` explains this in words.")
    links: list[str] = out(
        "For a contact, the link that the joint moves and what that link touches. For a constraint, the links involved."
    )
    stalls_at: float = out("Where it stops, in rad or m. If it oscillates there, this is the middle of the swing.")
    fraction_of_range: float = out("Where it stops, from 0 at its lower limit to 1 at its upper limit.")
    target: float = out("The position that it fails to reach, in rad or m.")
    when: When = out(
        "`always`: it is blocked in every arrangement of the other joints that was tried. `together`: only while the "
        "other joints move too. `some_poses`: with the other joints in the start pose, but not in every pose."
    )
    confirmed: bool = out("True if the same move got further once this cause was removed.")
    why: str = out("The cause in words, and what to change.")
    at: list[float | None] | None = out("Where the links touch, in the world frame, in m.", optional=True)
    effort_needed: float | None = out("The effort that a slow move needs, in N·m or N.", optional=True)


@frozen
class Rub:
    """A contact that a joint meets on its way, and that does not block it."""

    joint: str = out("The joint's name.")
    links: list[str] = out("The link that the joint moves, and what that link touches.")
    between: list[float] = out("The joint's lowest and highest positions during the contact, in rad or m.")
    force: float = out("The median contact force, in N.")


@frozen
class RangeTestResult:
    """The result of `sim_range_test`."""

    report: RangeReport = out(inline=True)
    blocked: list[BlockedJoint] = out("Why joints stop short, on the way to the target or on the way back.")
    rubs: list[Rub] | None = out("The joints that touch something on the way, but still arrive.", optional=True)


@frozen
class RangeTest(Command, tool="sim_range_test", result=RangeTestResult, effect="read", shows="robot"):
    """Drive the joints from their lower limits to their upper limits and back, and explain what stops any of them.

    Run it on a new robot before you tune or train. `joints` says how far each joint got. `blocked` gives the cause of
    each stop, such as a collision, a low effort limit or soft gains, and what to change. Joints without limits are
    skipped. The simulator's state is restored afterwards.
    """

    steps: int = arg(
        "The most physics steps that one move may take. Raise it for slow joints.", 400, low=1, high=limits.STEPS // 2
    )
    target: float = arg(
        "Where to send the joints, from 0 at the lower limit to 1 at the upper limit. With 0, they start at the upper "
        "limit instead of the lower.",
        1,
        low=0,
        high=1,
    )
    reset: bool = arg(
        "If true, the test begins in the start pose and first drives the joints to the limit that they start from. "
        "If false, they start from where they are now.",
        True,
    )
    joints: Joints = joints_argument()
    robot: str | None = robot_argument()
