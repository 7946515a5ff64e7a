"""The tools that are answered from a session's files, and so also work after the run has ended."""

from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.knob_values import Reading, Value
from dex_isaac_mcp.core.estimates import TREND_HELP, Trend
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.errors import BadArgumentError
from dex_isaac_mcp.live.tools.base import ENV_STEPS_HELP, SessionCommand, iteration_help
from dex_isaac_mcp.protocol.mailbox import State

GuardOutcome = Literal["watching", "kept", "rolled_back", "inconclusive", "cancelled"]


@frozen
class SessionRow:
    """One session in a list of sessions."""

    run_name: str
    state: State = out(
        "`stalled` means that no iteration has ended for far longer than usual. `dead` means that the process "
        "disappeared without closing its session."
    )
    task: str | None
    iteration: int = out(iteration_help("so far"))
    env_steps: int | None = out(ENV_STEPS_HELP, optional=True)
    stage: str | None = out("The current stage of the curriculum.", optional=True)


@frozen
class SessionList:
    """The sessions under one folder."""

    sessions: list[SessionRow] = out("The sessions that were found, newest first.")
    folder: str = out("The folder that was searched.")
    warnings: list[str] | None = out(optional=True)


@frozen
class GuardReport:
    """The progress or the verdict of a guarded change."""

    outcome: GuardOutcome = out(
        "`watching`: there is no verdict yet. `kept`: the metric showed no harm, and could have shown it. "
        "`rolled_back`: the change did harm, and was undone. `inconclusive`: no harm showed, but the evidence is "
        "weak, and the change stays. `cancelled`: the guard ended without judging, and did not undo the change."
    )
    metric: str = out("The metric that is watched.")
    until: int = out("The iteration at which the change is judged.")
    before: float = out("The mean of the metric's last five values before the change.")
    noise: float = out("How much worse than `before` the metric may get without a rollback, in the metric's units.")
    after: float | None = out("The metric's mean over the second half of the guarded iterations.", optional=True)
    verdict: str | None = out(
        "Why the change was kept or rolled back, and what the guard could not judge.", optional=True
    )


@frozen
class LiveStatus(SessionRow):
    """The state of one session in full."""

    reason: str | None = out("Why the run is in this state, where that needs explaining.", optional=True)
    headline: dict[str, float | None] | None = out(
        "The main metrics, each as the mean of its last ten values. Null stands for NaN or infinity.", optional=True
    )
    seconds_per_iteration: float | None = out("The median wall-clock time of recent iterations.", optional=True)
    changed: dict[str, Value] | None = out("The knobs that have been changed, with their values.", optional=True)
    guard: GuardReport | None = out("The progress or the verdict of the latest guarded change.", optional=True)
    commands: dict[str, str] | None = out(
        "The commands that the training script registered for live_control to call, with what each does.", optional=True
    )
    terrains: list[str] | None = out("The names of the terrains, which live_look accepts as `env`.", optional=True)
    absent: dict[str, str] | None = out("The capabilities that this run lacks, each with the reason.", optional=True)
    adapters: list[str] | None = out("The kind of env, and then the RL library if one is attached.", optional=True)
    num_envs: int | None = out("The number of parallel envs in the training process.", optional=True)
    folder: str = out("The folder with the session's files.")
    warnings: list[str] | None = out(optional=True)


@frozen
class GetLiveStatus(
    SessionCommand, tool="live_status", host=True, result=LiveStatus | SessionList, effect="read", shows="run"
):
    """Report how a steerable training run is doing, or list such runs.

    For one run it gives the state, the progress, the main metrics, the changed knobs, the curriculum stage and the
    verdict of the latest guarded change. Without `run_name` it lists the sessions, unless there is exactly one. It
    also works after the run has ended.
    """

    root: str | None = arg(
        "List the sessions under this folder instead of the logs folder. Do not give it with `run_name`.",
        None,
        fewest=1,
    )


@frozen
class MetricSummary:
    """The recent level and direction of one metric."""

    metric: str
    latest: float | None = out("The most recent value. Null stands for NaN or infinity.")
    mean: float | None = out("The mean of the last ten values since the latest change. Null if there are none.")
    trend: Trend = out(f"The direction since the latest change. {TREND_HELP}")


@frozen
class MetricPoint:
    """A metric's value in one iteration."""

    step: int = out("The same number as `iteration`. It is not a count of environment steps.")
    iteration: int = out("The training iteration in which the value was logged, counted from 1 in this process.")
    env_steps: int | None = out(ENV_STEPS_HELP, optional=True)
    value: float | None = out("The mean over that iteration. Null stands for NaN or infinity.")
    non_finite: str | None = out("Always left out: a live session does not tell NaN from infinity.", optional=True)


@frozen
class LiveMetrics:
    """The metrics of a run's recent iterations."""

    run_name: str
    iterations: list[int] = out("The first and the last training iteration that were read.")
    iteration: int | None = out(iteration_help("at the last value that was read"), optional=True)
    env_steps: int | None = out(ENV_STEPS_HELP, optional=True)
    summaries: list[MetricSummary]
    points: list[MetricPoint] | None = out(
        "A sample of the curve. It is given only when exactly one metric is selected.", optional=True
    )
    path: str | None = out("The plot's PNG file.", optional=True)
    warnings: list[str] | None = out(optional=True)
    png_base64: str | None = out("The plot. An MCP client gets an image instead.", optional=True)


@frozen
class GetLiveMetrics(SessionCommand, tool="live_metrics", host=True, result=LiveMetrics, effect="read", shows="run"):
    """Read the metrics that a steerable run logs in each iteration.

    Use it to see the effect of a change: it gives each metric's latest value, and its mean and trend since the
    latest change. Name one metric to get its curve too. Iterations that a rollback undid are left out.
    """

    names: tuple[str, ...] = arg(
        "The metrics to read, as names or as patterns such as Episode_Reward/*. Leave it out for all of them.", ()
    )
    last: int = arg("How many of the most recent training iterations to read.", 500, low=1, high=limits.POINTS)
    plot: bool = arg("Also draw the curves, with a mark at each change that was made to the run.", False)


@frozen
class KnobRow:
    """One knob, as knobs.json stores it."""

    name: str
    value: Reading = out("The current value. A null in a list stands for an infinite bound.")
    takes_effect: str = out("When a change to this knob takes effect.")
    start: Reading = out("The value at the start of training, if it was different.", optional=True)


@frozen
class KnobList:
    """The knobs of one run."""

    run_name: str
    knobs: list[KnobRow]
    warnings: list[str] | None = out(optional=True)


@frozen
class GetKnobs(SessionCommand, tool="live_knobs", host=True, result=KnobList, effect="read"):
    """List a run's knobs, which are the settings that live_set can change while it trains.

    They include reward weights, task parameters and the learning rate. Each comes with its current value, and says
    when a change would take effect.
    """

    match: str = arg(
        "List only the knobs whose name contains this text, or fits it as a pattern such as reward.*.weight. Case "
        "is ignored. A match also shows settings that cannot be changed because they are read only at the start.",
        "",
    )


@frozen
class SessionEvent:
    """One thing that happened to a run."""

    iteration: int = out(iteration_help("when it happened"))
    env_steps: int | None = out(ENV_STEPS_HELP, optional=True)
    time: str = out("The date and time, in UTC.")
    by: str = out(
        "Who caused it: USER@MACHINE, followed by `(dashboard)` if a person did it there; or a part of the run such as "
        "`the guard` or `the watchdog`."
    )
    kind: str = out("The kind of event, such as set, rollback, checkpoint, refused, problem or note.")
    what: str = out("What happened.")
    why: str | None = out("The reason that was given.", optional=True)


@frozen
class EventList:
    """The latest events of one run."""

    run_name: str
    events: list[SessionEvent] = out("The most recent events, oldest first.")
    total: int = out("How many events the session has in all.")


@frozen
class GetEvents(SessionCommand, tool="live_events", host=True, result=EventList, effect="write"):
    """List what has been done to a run, by whom and why, or add a note to that list.

    The events include every change, refused request, checkpoint, rollback and guard verdict. Read them before you
    steer a run that you did not start, or to explain a jump in its metrics.
    """

    note: str | None = arg("Text to record as a new event, such as something that you observed.", None, fewest=1)
    changes: bool = arg(
        "List only the events that changed the training: knobs, added rewards, commands, stages, rollbacks and undos.",
        False,
    )
    last: int = arg("How many of the most recent events to list.", 15, low=1, high=limits.LOG_LINES)

    def __post_init__(self) -> None:
        if self.note is not None and not self.note.strip():
            raise BadArgumentError("the note is blank", "Write some text in `note`, or leave it out.")
