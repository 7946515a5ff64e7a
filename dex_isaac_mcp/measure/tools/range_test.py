"""The range test."""

from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.scene.reports import Params
from dex_isaac_mcp.sim.tools.motion import Joints, joints_argument

Cause = Literal["self_collision", "obstacle", "effort", "stiffness", "velocity", "constraint"]


@frozen
class RangeRow:
    joint: str
    start: float
    final: float
    target: float
    frac: float = out("The part of the commanded travel that the joint covered.")
    status: Literal["ok", "short", "jammed"]
    moving: bool | None = out("It fell short, and was still moving at the end.", optional=True)
    frac_together: float | None = out("Where this row is from a test of the joint alone.", optional=True)


@frozen
class RangeOutcome:
    arrived: int = out("How many joints are ok.")
    n: int = out("How many joints were tested.")
    mean_frac: float | None
    worst_joint: str | None
    worst_frac: float | None
    verdict: str
    joints: list[RangeRow]
    skipped: dict[str, str] | None = out("Driven joints that were not tested, and why.", optional=True)


@frozen
class RangeReport:
    outcome: RangeOutcome = out(inline=True)
    params: Params


@frozen
class Blocked:
    joint: str
    cause: Cause
    links: list[str] = out("The link that it moves, and what that touches; or the links of a linkage.")
    stalls_at: float
    fraction_of_range: float
    target: float
    when: Literal["always", "together", "some_poses"] = out(
        "always: wherever the others were put. together: only while they move too. some_poses: with them at the start."
    )
    confirmed: bool = out("The same move got further with this cause removed.")
    why: str
    at: list[float | None] | None = out("Where they touch, in the world.", optional=True)
    effort_needed: float | None = out("For a slow move.", optional=True)


@frozen
class Rub:
    joint: str
    links: list[str]
    between: list[float] = out("The joint's positions while they touch.")
    force: float = out("The median, in N.")


@frozen
class Diagnosed:
    report: RangeReport = out(inline=True)
    blocked: list[Blocked]
    rubs: list[Rub] | None = out("Joints that touch something on the way, but arrive.", optional=True)


@frozen
class RangeTest(Command, tool="sim_range_test", result=Diagnosed, effect="read"):
    """Drive joints from the lower limit to target and back. ok is 0.9 of the way, short 0.5,
    else jammed. `blocked` gives causes."""

    steps: int = arg("Steps allowed for a move.", 400, low=1, high=limits.STEPS // 2)
    target: float = arg("Goal between the limits; 0 starts at the upper.", 1, low=0, high=1)
    reset: bool = arg("False starts from where the joints are now.", True)
    joints: Joints = joints_argument()
