"""How a joint answers a step or a sine, and the gains that make it answer well."""

from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.scene.reports import GainReport
from dex_isaac_mcp.sim.tools.motion import Joints, joints_argument
from dex_isaac_mcp.sim.tools.plotted import PlottedResult, PlottingCommand

Limit = Literal["effort", "velocity", "effort_and_velocity", "time_step", "contact"]
Lengths = float | dict[str, float] | None


@frozen
class Figures:
    rise_time: float | None = out("Seconds from 10% to 90% of the way. Null if it hardly moves, or still creeps.")
    overshoot: float = out("Past the final value, as a fraction of the step.")
    settling_time: float | None = out("Seconds until it stays within 2% of the step of its final value; or null.")
    steady_error: float = out("|target - final value|, in rad or m; for a joint that still creeps, so far.")


@frozen
class StepRow:
    joint: str
    figures: Figures = out(inline=True)
    step: float
    peak_effort: float
    saturated: float = out("Seconds at the effort limit.")
    speed_limited: float | None = out("Seconds at the velocity limit.", optional=True)
    chatter: float | None = out("Peak to peak, of a fast motion that does not die away.", optional=True)
    chatter_hz: float | None = out(optional=True)
    touches: list[str] | None = out("A contact at the end, which these figures include.", optional=True)


@frozen
class SineRow:
    joint: str
    bandwidth_hz: float | None = out(
        "Where the gain first falls to -3 dB. Null outside the sweep, or if it never rests."
    )
    peak_gain: float
    peak_hz: float
    amplitude: float
    saturated: float = out("Seconds at the effort or the velocity limit.")


@frozen
class Responses(PlottedResult):
    verdict: str
    joints: list[StepRow | SineRow]


@frozen
class StepResponse(PlottingCommand, tool="sim_step_response", result=Responses, effect="read"):
    """Test each joint alone: rise, overshoot, settling, error, saturation, chatter; or with a sine, bandwidth."""

    joints: Joints = joints_argument()
    signal: Literal["step", "sine"] = arg("The input.", "step")
    step: Lengths = arg("Size (0.1 rad, 0.01 m).", None, low=-100, high=100)
    seconds: float = arg("Longest wait for rest.", 10, low=0.1, high=600)


@frozen
class Before:
    stiffness: float
    damping: float
    figures: Figures = out(inline=True)


@frozen
class TunedJoint:
    joint: str
    stiffness: float
    damping: float
    met: bool
    reason: str | None = out("Why the goal is not met. The joint then keeps the gains that it had.")
    before: Before | None = out("The worst of each figure over the poses. Null where it diverged or has no room.")
    after: Figures | None
    limit: Limit | None = out("What forbids the goal.", optional=True)
    best: Before | None = out("For a joint that fails, the best gains found. They are never applied.", optional=True)


@frozen
class Goal:
    settling_time: GainReport
    max_overshoot: float
    max_error: GainReport
    step: GainReport


@frozen
class Tuning(PlottedResult):
    met: bool = out("By every joint.")
    applied: bool
    verdict: str
    goal: Goal = out("Each is a number where all joints agree, else a map by joint.")
    poses: int = out("How many were used.")
    joints: list[TunedJoint]


@frozen
class Aims(Command):
    settling_time: float | None = arg("Seconds (0.3, if limits allow).", None, low=0.001, high=60)
    max_overshoot: float = arg("Fraction of the step.", 0.05, low=0, high=1)
    max_error: Lengths = arg("At rest (0.01 rad, 0.001 m).", None, low=1e-7, high=limits.METRES)


@frozen
class Autotune(Aims, PlottingCommand, tool="sim_autotune", result=Tuning, effect="write"):
    """Find the softest gains that meet a step-response goal over several poses, or the limit that forbids it."""

    joints: Joints = joints_argument()
    apply: bool = arg("Set the gains live.", False)
    step: Lengths = arg("Size (0.1 rad, 0.01 m).", None, low=1e-5, high=100)
    poses: int = arg("How many.", 3, low=1, high=12)
