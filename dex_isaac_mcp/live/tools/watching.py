"""The tools that record one env of a run: live_look for pictures, and live_diagnose for faults in its motion."""

from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.knob_values import Reading
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.errors import BadArgumentError
from dex_isaac_mcp.live.tools.base import MailboxCommand, iteration_help

FaultCode = Literal[
    "diverged",
    "chatter",
    "oscillation",
    "jerk",
    "frozen",
    "saturated",
    "tracking",
    "posture",
    "contact",
    "falls",
    "terminated",
    "idle",
]


@frozen
class RecordingCommand(MailboxCommand):
    """A command that records one env, and changes nothing in the training."""

    env: int | str = arg(
        "Which of the parallel envs to record. Give its index; `worst` or `best`, which go by the return of each "
        "env's last finished episode; a terrain's name; or level_N for a terrain level.",
        0,
        low=0,
        high=limits.ENVS,
    )


@frozen
class LookResult:
    """A picture, a clip or a browser view of one env."""

    iteration: int = out(iteration_help("when the run took the request"))
    env: int | None = out("The index of the env that is shown.", optional=True)
    picked: str | None = out("Why that env was chosen, if you did not give an index.", optional=True)
    path: str | None = out("The PNG file of a picture, or the GIF file of a clip.", optional=True)
    seconds: float | None = out("The length of the clip, in seconds.", optional=True)
    view_url: str | None = out("The address of the browser view.", optional=True)
    progress_clips: list[str] | None = out("The paths of the last five clips that `every` made.", optional=True)
    notes: list[str] | None = out(optional=True)
    png_base64: str | None = out(
        "The picture, or six frames of the clip. An MCP client gets an image instead.", optional=True
    )


@frozen
class Look(RecordingCommand, tool="live_look", host=True, result=LookResult, effect="write", shows="run"):
    """Take a picture or a clip of one env of a run while it trains.

    Use it to see what the robot is really doing. A clip takes as long as the run needs to simulate it. It can also
    record a clip at regular intervals from now on, or open a view in the browser.
    """

    seconds: float = arg(
        "The length of a clip, in simulated seconds. 0 takes a still picture, or with `every` makes clips of 4 s.",
        0,
        low=0,
        high=limits.CLIP_SECONDS,
    )
    every: int | None = arg(
        "Instead of looking now, save a progress clip every this many training iterations. 0 turns that off.",
        None,
        low=0,
        high=limits.ITERATIONS,
    )
    budget_mb: float = arg(
        "The megabytes that the progress clips may take up. Beyond that, those closest together are deleted.",
        100,
        low=0.01,
        high=1e5,
    )
    browser: bool | None = arg(
        "True starts a live 3D view on this machine and gives its address, and false closes it. It needs the 'view' "
        "extra.",
        None,
    )

    def __post_init__(self) -> None:
        if self.every is not None and self.browser is not None:
            raise BadArgumentError("`every` and `browser` cannot be given together", "Make one call for each.")


@frozen
class MotionFinding:
    """One fault in a recorded motion."""

    code: FaultCode
    subjects: list[str] = out("The joints, actions, feet or commands that it concerns; or `base` or `episode`.")
    message: str = out("What was seen, and what to try.")
    hertz: float | None = out("The frequency of a chatter or an oscillation, in Hz.", optional=True)
    knobs: dict[str, Reading] | None = out(
        "The run's knobs whose names suggest that they could help, with their values.", optional=True
    )
    stride_harmonic: int | None = out(
        "`hertz` over the stride's frequency, if that is a whole number. A sound gait has such tones too.",
        optional=True,
    )


@frozen
class JointFigures:
    """How one joint moved in a trace."""

    joint: str
    range: float | None = out("The highest position minus the lowest, in rad or m.")
    jerk: float | None = out("The root mean square of the jerk, in rad/s³ or m/s³.")
    peak_effort: float | None = out("The largest effort, in N·m or N.", optional=True)
    saturated: float | None = out("The fraction of the steps in which the effort was at its limit.", optional=True)
    target_error: float | None = out("The root mean square distance from the target, in rad or m.", optional=True)


@frozen
class CommandTracking:
    """How well one command, such as a forward velocity, was followed."""

    command: str
    asked: float | None = out("The root mean square of the command, in its own units. Null for a distance to a goal.")
    error: float | None = out("The root mean square of the error, in the same units.")


@frozen
class FootContact:
    """How one foot was used."""

    foot: str
    on_ground: float = out("The fraction of the steps in which the foot touched the ground.")
    touchdowns_per_second: float = out("A bounce of up to 40 ms is not counted.")


@frozen
class Diagnosis:
    """The faults and the figures of one trace."""

    verdict: str = out("What was found, and what could not be checked.")
    findings: list[MotionFinding]
    seconds: float = out("The length of the trace, in simulated seconds.")
    trace: str = out("The path of the .npz file with the recorded signals.")
    joints: list[JointFigures] | None = out("The eight joints with the most jerk.", optional=True)
    tracking: list[CommandTracking] | None = out("How well each command was followed.", optional=True)
    posture: dict[str, float | None] | None = out("The base's mean tilt in rad, and mean height in m.", optional=True)
    feet: list[FootContact] | None = out(optional=True)
    reward_shares: dict[str, float] | None = out(
        "Each reward term's mean, with its sign, as a fraction of the sum of all terms' magnitudes.", optional=True
    )
    reward_per_step: dict[str, float | None] | None = out(
        "Each term's weighted reward per step. For a live run, it is the mean over all envs.", optional=True
    )
    absent: list[str] | None = out("The checks that were skipped because the trace lacks the data.", optional=True)
    env: int | None = out("The index of the env that was recorded.", optional=True)
    iteration: int | None = out(iteration_help("when the recording began"), optional=True)
    notes: list[str] | None = out(optional=True)


@frozen
class Diagnose(RecordingCommand, tool="live_diagnose", host=True, result=Diagnosis, effect="read", shows="run"):
    """Record one env of a run for a few seconds, and report what is wrong with its motion.

    It looks for falls, idling, chatter, oscillation, saturated actuators, poor tracking and a poor gait, and names
    knobs that may help. It also shows which reward terms the policy earns most from. It does not measure success at
    the task; train_eval does that.
    """

    seconds: float = arg("How long to record, in simulated seconds.", 4, low=0.1, high=limits.CLIP_SECONDS)
    trace: str | None = arg(
        "Diagnose this saved .npz trace, such as one from sim_trace, instead of recording a run.",
        None,
        fewest=1,
        is_path=True,
    )
