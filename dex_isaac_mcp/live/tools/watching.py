"""Looking at one env of a run, and diagnosing its motion."""

from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.knob_values import Reading
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.errors import BadArgumentError
from dex_isaac_mcp.live.tools.base import MailboxCommand

Code = Literal[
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
class OfEnv(MailboxCommand):
    env: int | str = arg("Index, worst, best or a terrain.", 0, low=0, high=limits.ENVS)


@frozen
class Seen:
    iteration: int
    env: int | None = out(optional=True)
    picked: str | None = out("Why that env.", optional=True)
    path: str | None = out("The PNG or the GIF.", optional=True)
    seconds: float | None = out(optional=True)
    view_url: str | None = out(optional=True)
    progress_clips: list[str] | None = out("The last five.", optional=True)
    notes: list[str] | None = out(optional=True)
    png_base64: str | None = out("Of a clip, six frames. An MCP client gets an image instead.", optional=True)


@frozen
class Look(OfEnv, tool="live_look", host=True, result=Seen, effect="write"):
    """A picture of one env as it trains."""

    seconds: float = arg("Makes a clip.", 0, low=0, high=limits.CLIP_SECONDS)
    every: int | None = arg("Iterations per progress clip; 0 is off.", None, low=0, high=limits.ITERATIONS)
    budget_mb: float = arg("For those.", 100, low=0.01, high=1e5)
    browser: bool | None = arg("A live view.", None)

    def __post_init__(self) -> None:
        if self.every is not None and self.browser is not None:
            raise BadArgumentError("`every` and `browser` are two things to do", "Give one in each call.")


@frozen
class Finding:
    code: Code
    subjects: list[str]
    message: str
    hertz: float | None = out(optional=True)
    knobs: dict[str, Reading] | None = out("Those of the run whose names suggest that they bear on it.", optional=True)


@frozen
class JointFigures:
    joint: str
    range: float | None
    jerk: float | None = out("Root mean square, rad/s³ or m/s³.")
    peak_effort: float | None = out(optional=True)
    saturated: float | None = out("The share of the steps at the effort limit.", optional=True)
    target_error: float | None = out("Root mean square.", optional=True)


@frozen
class Tracking:
    command: str
    asked: float | None = out("Root mean square.")
    error: float | None = out("Root mean square.")


@frozen
class Foot:
    foot: str
    on_ground: float = out("The share of the steps.")
    touchdowns_per_second: float


@frozen
class Diagnosis:
    verdict: str
    findings: list[Finding]
    seconds: float
    trace: str
    joints: list[JointFigures] | None = out("The eight with the most jerk.", optional=True)
    tracking: list[Tracking] | None = out(optional=True)
    posture: dict[str, float | None] | None = out("The base's tilt, rad, and its height.", optional=True)
    feet: list[Foot] | None = out(optional=True)
    reward_shares: dict[str, float] | None = out("Of the sum of the terms' sizes, with their signs.", optional=True)
    reward_per_step: dict[str, float | None] | None = out("Weighted; the mean over all envs.", optional=True)
    absent: list[str] | None = out("What the trace could not be checked for.", optional=True)
    env: int | None = out(optional=True)
    iteration: int | None = out(optional=True)
    notes: list[str] | None = out(optional=True)


@frozen
class Diagnose(OfEnv, tool="live_diagnose", host=True, result=Diagnosis, effect="read"):
    """Find falls, idling, chatter, saturation, poor tracking or gait in one env, and give the reward's shares."""

    seconds: float = arg("Simulated.", 4, low=0.1, high=limits.CLIP_SECONDS)
    trace: str | None = arg("Or read this .npz.", None, fewest=1, is_path=True)
