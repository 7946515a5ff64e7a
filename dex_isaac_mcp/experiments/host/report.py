"""exp_report."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.metric_names import find_metric
from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.experiments.host.record import journal
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.ledger import Ledger, now, time_text
from dex_isaac_mcp.experiments.host.running import is_driven
from dex_isaac_mcp.experiments.tools.loop import Report
from dex_isaac_mcp.experiments.tools.results import Reported
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.train.host.figures import draw, line_of
from dex_isaac_mcp.train.host.read_metrics import history_of
from dex_isaac_mcp.train.host.runs.store import Run, Store

_SECONDS_TO_FILM = 30


def report(command: Report, call: Call) -> Reported:
    board, context = journal.refresh(Ledger.find(call.settings, command.goal)), Context(call, _SECONDS_TO_FILM)
    ended = [each for each in board.experiments.values() if each.ending]
    while any(is_driven(board.ledger, each) for each in ended) and context.pause("waiting for a clip", "local"):
        pass
    path = board.ledger.folder / "report.html"
    request: dict[str, Any] = {"settings": call.settings.recorded(), "goal": board.name, "path": str(path)}
    runs = _runs(board, Store(call.settings))
    robots = dict.fromkeys(Path(run.record["robot"]).name for run in runs if run.record.get("robot"))
    request |= {"robots": list(robots), **_curves(board, runs, context)}
    return Reported(str(path), **context.ask("experiments.report_page", request))


def _runs(board: GoalState, store: Store) -> list[Run]:
    """The first seed of the latest experiments. Beside a clone of the record there is none, or another of that name."""
    found: list[Run] = []
    for each in reversed(board.experiments.values()):
        if each.progress and each.progress.runs and len(found) < limits.COMPARED_RUNS:
            with suppress(WorkbenchError):
                began = time_text((run := store.find(each.progress.runs[0].name)).record.get("time", 0))
                found += [run] * (each.proposal.time <= began <= (each.ending.time if each.ending else now()))
    return found[::-1]


def _curves(board: GoalState, runs: list[Run], context: Context) -> dict[str, Any]:
    """A PNG of the goal's first metric, where training logs it, and of the reward."""
    lines, unread = defaultdict(list), []
    for run in runs:
        try:
            history = history_of(run, context)
        except WorkbenchError as error:
            context.tick("drawing")  # Unless the call was cancelled.
            unread.append(f"{run.name} has no curve: {error.message}")
            continue
        for tag in dict.fromkeys((find_metric(board.goal.criteria[0].metric, history.pieces), history.reward_tag())):
            if tag:
                lines[tag].append(line_of(run.name, history.series(tag)))
    panels = [{"title": tag, "lines": each} for tag, each in lines.items()]
    return {"curves": draw(context, "", panels)[1] if panels else None, "unread": unread}
