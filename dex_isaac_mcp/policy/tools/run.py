"""The tool that runs a policy, and its form on the daemon's socket."""

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.errors import BadArgumentError
from dex_isaac_mcp.live.tools.watching import Diagnosis
from dex_isaac_mcp.settings import EngineName

POLICY_HELP = "A policy JSON, as policy_import and policy_export write it."
COMMAND_HELP = (
    "What to tell the policy. For one that walks, it is [vx, vy, yaw_rate] in the base frame, in m/s and rad/s. For an "
    "arm or a hand, it is the goal that its JSON describes: [x, y, z], [x, y, z, qw, qx, qy, qz] or [qw, qx, qy, qz]."
)
COMMAND_BOUNDS = {"low": -limits.SPEED, "high": limits.SPEED, "most": 7}
DEFAULT_SIM = "default"


@frozen
class FootFigures:
    """How one foot steps."""

    foot: str
    duty: float = out("The share of the time that it is on the ground.")
    steps_per_second: float | None = out("From the times between its landings. Null if it landed only once or twice.")
    stride: float | None = out("How far the base travels for each of its steps, in m.", optional=True)
    phase: float | None = out(
        "When it lands in the first foot's cycle, from 0 to 1. It is left out if that is not regular.", optional=True
    )


@frozen
class GaitFigures:
    """How the feet are used, after the first 2 s. Contacts are sampled once for each action."""

    feet: list[FootFigures]
    feet_down: list[float] = out("The share of the time with no foot on the ground, with one, with two, and so on.")


@frozen
class Explanation:
    """How much of the gap between two engines goes away when one property is changed on one of them."""

    cause: str = out("The property: stiffness, damping, ground friction, joint friction, armature or contact model.")
    change: str = out("The best of the changes that were tried.")
    gap_closed: float = out("The share of the gap that it closes. 1 is all of it.")


@frozen
class PolicyComparison:
    """One policy on two engines, under the same command."""

    engines: list[str]
    verdict: str
    agree: bool = out(
        "Whether both fall, or both stay up with much the same velocity or goal error. With neither of those to go by, "
        "whether the runs never part."
    )
    fell: list[bool] = out("For each engine.")
    mean_velocity: list[list[float] | None] = out("For each engine.")
    parted_at: float | None = out("The second at which a joint first differs by over 0.05 rad. Null if none ever does.")
    joint: str | None = out("That joint.")
    gap: float = out("The root mean square difference of the joints' positions over the first second, in rad.")
    explanations: list[Explanation] = out("With the best first.")
    traces: list[str] = out("The trace of each engine.")
    plot: str = out("A PNG of both runs.")


@frozen
class PolicyRun:
    """What a policy did."""

    verdict: str
    fell: bool = out("Whether a free base leant by over 60 degrees, or sank below 0.4 of its standing height.")
    seconds: float = out("How long it ran, in simulated seconds. A fall or a drop ends it early.")
    distance: float = out("From where the base began to where it ended, along the floor, in m.")
    mean_velocity: list[float] | None = out(
        "vx, vy and the yaw rate in the base frame, after the first 2 s. Null for a fixed base or a shorter run."
    )
    command: list[float]
    engine: str
    physics_dt: float = out("The physics step, in seconds.")
    dropped: bool | None = out("For a policy with a prop, whether that fell by over 0.1 m.", optional=True)
    goal_error: float | None = out("For a goal, the distance from it at the end, in m.", optional=True)
    goal_angle: float | None = out("For a goal with an orientation, the angle from it at the end.", optional=True)
    gait: GaitFigures | None = out(optional=True)
    diagnosis: Diagnosis | None = out("What live_diagnose finds in the trace.", optional=True)
    trace: str | None = out("An .npz file with the signals at each action.", optional=True)
    clip: str | None = out("The GIF file.", optional=True)
    comparison: PolicyComparison | None = out(optional=True)
    warnings: list[str] | None = out(optional=True)
    png_base64: str | None = out(
        "Six frames of the clip, or else the plot of a comparison. An MCP client gets an image instead.", optional=True
    )


@frozen
class RunCommand(Command):
    """The arguments that a run has, with or without a daemon."""

    policy: str | None = arg(
        f"{POLICY_HELP} With `sim`, omit it to go on with the policy that is in control.", None, fewest=1, is_path=True
    )
    command: tuple[float, ...] | None = arg(
        f"{COMMAND_HELP} If omitted, it is the last one, the JSON's default, or to stand still.", None, **COMMAND_BOUNDS
    )
    seconds: float = arg(
        "How long to run, in simulated seconds. With `sim`, 0 hands over control or changes the command at once.",
        10,
        low=0,
        high=limits.POLICY_SECONDS,
    )
    clip: bool = arg(f"Also film the run to a GIF, for at most {limits.CLIP_SECONDS} s.", False)
    stop: bool = arg("With `sim`, take control from the policy and run nothing. The drives hold their targets.", False)


@frozen
class RunInDaemon(RunCommand, wire="run_policy", result=PolicyRun, effect="write"):
    """Put a policy in control of the first robot, or go on with the one that is, and run it."""


@frozen
class RunPolicy(RunCommand, tool="policy_run", host=True, result=PolicyRun, effect="write", shows="file"):
    """Run an ONNX or TorchScript policy on its robot, and report whether it falls, its velocity, its gait and faults.

    It needs no simulator. With `sim` it runs on that simulator's robot, and stays in control there while you step,
    push or add props. If it falls or ignores its command, call policy_check. A TorchScript file is a program: run
    only one that you trust.
    """

    engine: EngineName | None = arg("The physics engine, if `sim` is not given. By default it is mujoco.", None)
    compare: EngineName | None = arg(
        "Also run it on this engine, and say where the two runs part and what accounts for that.", None
    )
    sim: str | None = arg(
        f"The name of a running simulator to run it in. The one that was started with no name is `{DEFAULT_SIM}`.",
        None,
        most=32,
        pattern=r"\w[\w-]*",
    )

    def __post_init__(self) -> None:
        if self.sim and self.compare:
            raise BadArgumentError("`compare` starts both runs afresh, so it cannot use `sim`", "Leave out `sim`.")
        if self.compare == (self.engine or "mujoco"):
            raise BadArgumentError(f"both engines are {self.compare}", "Give another engine as `compare`.")
        if not self.sim and (self.stop or not self.policy or not self.seconds):
            message = "without `sim`, a run needs a `policy` and some `seconds`, and there is nothing to `stop`"
            raise BadArgumentError(message, f"Give those, or name a simulator in `sim`, such as {DEFAULT_SIM}.")
