"""Handles exp_report. It gathers the learning curves here, and a worker writes the page."""

from collections import defaultdict
from pathlib import Path

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.metric_names import find_metric
from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.experiments.host.record import journal
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.ledger import Ledger, timestamp
from dex_isaac_mcp.experiments.tools.loop import WriteReport
from dex_isaac_mcp.experiments.tools.results import ReportResult
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.runners.worker_request import WorkerRequest
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.train.host.plotting import draw_panels, line_of
from dex_isaac_mcp.train.host.runs.store import Run
from dex_isaac_mcp.train.host.service import Runs
from dex_isaac_mcp.train.host.worker_requests import PlotPanel

_SECONDS_TO_WAIT_FOR_CLIPS = 30


@frozen
class WriteGoalPage(WorkerRequest[ReportResult]):
    """Write report.html in a goal's folder.

    Attributes:
        robots: The names of the robot files that its runs trained on.
        curves: The learning curves as a PNG in base64, if there are any.
        missing_curves: For each run whose log could not be read, a sentence that says why.
    """

    handler = "experiments.report_page:write_page"
    activity = "writing the report"

    settings: Settings
    goal_name: str
    robots: list[str]
    curves: str | None
    missing_curves: list[str]


def report(command: WriteReport, call: Call) -> ReportResult:
    """Write a goal's page, after a short wait for any clips that are still being made."""
    ledger = Ledger.find(call.settings, command.goal)
    state = journal.refresh(ledger)
    context = Context(call, _SECONDS_TO_WAIT_FOR_CLIPS)
    ended = [experiment for experiment in state.experiments.values() if experiment.ending]
    while any(map(ledger.is_driver_alive, ended)) and context.pause("waiting for a clip", "local"):
        pass
    runs = Runs(call)
    plotted = _runs_to_plot(state, runs)
    robots = dict.fromkeys(Path(run.record["robot"]).name for run in plotted if run.record.get("robot"))
    panels, missing_curves = _curve_panels(state.goal.criteria[0].metric, plotted, runs, context)
    curves = draw_panels(context, "", panels).png_base64 if panels else None
    return context.run_worker(WriteGoalPage(call.settings, state.name, list(robots), curves, missing_curves))


def _runs_to_plot(state: GoalState, runs: Runs) -> list[Run]:
    """The first seed's run of each of the latest experiments, oldest first.

    Beside a clone of the record there may be no such run, or an unrelated run of the same name. So a run counts only
    if it started between the experiment's proposal and its ending.
    """
    found: list[Run] = []
    for experiment in reversed(state.experiments.values()):
        if not experiment.full_runs or len(found) >= limits.PLOTTED_RUNS:
            continue
        try:
            run = runs.find(experiment.full_runs[0].name)
            started = timestamp(run.record.get("time", 0))
        except WorkbenchError:
            continue
        if experiment.proposal.time <= started <= (experiment.end_time or timestamp()):
            found.append(run)
    return found[::-1]


def _curve_panels(metric: str, plotted: list[Run], runs: Runs, context: Context) -> tuple[list[PlotPanel], list[str]]:
    """Panels of the goal's first metric, where training logs it, and of the reward; and why any run has no curve."""
    lines = defaultdict(list)
    missing_curves = []
    for run in plotted:
        try:
            history = runs.history(run)
        except WorkbenchError as error:
            context.tick("drawing")  # This raises if the error was that the call is cancelled.
            missing_curves.append(f"{run.name} has no curve: {error.message}")
            continue
        for tag in dict.fromkeys((find_metric(metric, history.pieces), history.reward_tag())):
            if tag:
                lines[tag].append(line_of(run.name, history.series(tag)))
    return [PlotPanel(tag, tag_lines) for tag, tag_lines in lines.items()], missing_curves
