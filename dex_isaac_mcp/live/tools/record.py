"""What is read from a session's files, whether or not it still runs."""

from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.knob_values import Reading, Value
from dex_isaac_mcp.core.estimates import TREND_HELP, Trend
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.errors import BadArgumentError
from dex_isaac_mcp.live.tools.base import SessionCommand
from dex_isaac_mcp.protocol.mailbox import State
from dex_isaac_mcp.train.tools.runs import Point


@frozen
class SessionRow:
    run_name: str
    state: State
    task: str | None
    iteration: int = out("How many this process has done.")
    stage: str | None = out(optional=True)


@frozen
class Sessions:
    sessions: list[SessionRow] = out("Newest first.")
    folder: str
    warnings: list[str] | None = out(optional=True)


@frozen
class Guard:
    outcome: Literal["watching", "kept", "rolled_back", "inconclusive", "cancelled"] = out(
        "`inconclusive`: too little evidence either way. The change stays, as it does after `cancelled`."
    )
    metric: str
    until: int = out("The iteration at which it is judged.")
    before: float
    noise: float
    after: float | None = out(optional=True)
    verdict: str | None = out(optional=True)


@frozen
class Status(SessionRow):
    reason: str | None = out("What is wrong.", optional=True)
    headline: dict[str, float | None] | None = out("Means of the last ten values; null is NaN.", optional=True)
    seconds_per_iteration: float | None = out(optional=True)
    changed: dict[str, Value] | None = out("The knobs that have been set.", optional=True)
    guard: Guard | None = out("The latest guarded change.", optional=True)
    commands: dict[str, str] | None = out("Those that the env has registered.", optional=True)
    terrains: list[str] | None = out(optional=True)
    absent: dict[str, str] | None = out("What this run cannot answer, and why.", optional=True)
    adapters: list[str] | None = out(optional=True)
    num_envs: int | None = out(optional=True)
    folder: str
    warnings: list[str] | None = out(optional=True)


@frozen
class GetStatus(SessionCommand, tool="live_status", host=True, result=Status | Sessions, effect="read"):
    """A run's state, stage, headline metrics and guard. Lists the sessions unless one is meant."""

    root: str | None = arg("To list; default the logs.", None, fewest=1)


@frozen
class Summary:
    metric: str
    latest: float | None
    mean: float | None = out("Of the last ten values.")
    trend: Trend = out(TREND_HELP)


@frozen
class Metrics:
    run_name: str
    iterations: list[int] = out("The first and the last that were read.")
    summaries: list[Summary]
    points: list[Point] | None = out("Where one metric is named. `step` is the iteration.", optional=True)
    path: str | None = out(optional=True)
    warnings: list[str] | None = out(optional=True)
    png_base64: str | None = out("An MCP client gets an image instead.", optional=True)


@frozen
class GetMetrics(SessionCommand, tool="live_metrics", host=True, result=Metrics, effect="read"):
    """Metrics by iteration, with trends."""

    names: tuple[str, ...] = arg("Or patterns. Default: all.", ())
    last: int = arg("Iterations.", 500, low=1, high=limits.POINTS)
    plot: bool = arg("With changes marked.", False)


@frozen
class KnobRow:
    name: str
    value: Reading
    takes_effect: str
    start: Reading = out("Where it differs.", optional=True)


@frozen
class Knobs:
    run_name: str
    knobs: list[KnobRow]
    warnings: list[str] | None = out(optional=True)


@frozen
class GetKnobs(SessionCommand, tool="live_knobs", host=True, result=Knobs, effect="read"):
    """What can be changed in a run, and its value."""

    match: str = arg("Part of a name.", "")


@frozen
class Event:
    iteration: int
    time: str = out("UTC.")
    by: str
    kind: str
    what: str
    why: str | None = out(optional=True)


@frozen
class Events:
    run_name: str
    events: list[Event] = out("Oldest first.")
    total: int


@frozen
class GetEvents(SessionCommand, tool="live_events", host=True, result=Events, effect="write"):
    """What was done to a run, by whom and why."""

    note: str | None = arg("Adds one.", None, fewest=1)
    last: int = arg("Events.", 15, low=1, high=limits.LOG_LINES)

    def __post_init__(self) -> None:
        if self.note is not None and not self.note.strip():
            raise BadArgumentError("the note is blank", "Write one, or leave `note` out.")
