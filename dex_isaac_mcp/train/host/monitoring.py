"""Following, waiting for and stopping runs."""

import os
import time
from pathlib import Path
from typing import NamedTuple

from dex_isaac_mcp.errors import BadArgumentError, NotFoundError
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.runners.base import read_exit, read_record
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.train.host.metrics.history import NO_SCALARS, History, point, read_history, restarts
from dex_isaac_mcp.train.host.metrics.series import attempts
from dex_isaac_mcp.train.host.runs import output, rollbacks, state
from dex_isaac_mcp.train.host.runs.lineage import undone_checkpoints
from dex_isaac_mcp.train.host.runs.store import Run, Store
from dex_isaac_mcp.train.tools.runs import (
    CheckpointRow,
    Point,
    RunStatus,
    Wait,
    Waited,
)

_CHECKPOINTS_IN_STATUS = 3
_TAGS_IN_STATUS = 64


class RunSnapshot(NamedTuple):
    """A run at one moment. `job` is None for a run that was started elsewhere, and `status` sums up the rest."""

    status: RunStatus
    run: Run
    job: state.JobStatus | None
    history: History


def history_of(run: Run, context: Context) -> History:
    return read_history(run, context.settings.cache, context.ask)


def list_checkpoints(run: Run, context: Context) -> list[CheckpointRow]:
    return _checkpoint_rows(run, history_of(run, context) if rollbacks.session_of(run) else History())


def wait_for_run(command: Wait, call: Call) -> Waited:
    context, has_goal = Context(call, command.timeout), (command.above, command.below) != (None, None)
    patience = call.settings.train.stall_seconds
    if command.tag and not has_goal:
        raise BadArgumentError("there is a tag, but no value for it to cross", "Give `above` or `below`.")
    while True:
        report, run, now, history = take_snapshot(command.run_name, context)
        if not (now or has_goal):
            run.require_folder("has no end that can be seen from here")
        crossed, note = None, None
        try:
            crossed = _crossing(command, history) if has_goal else None
        except NotFoundError as error:  # A tag may appear late.
            if history.has_misspelt(command.tag):
                raise
            note = str(error)
        if crossed:
            return Waited("crossed", report, tag=history.tag(command.tag), crossed=crossed)
        if now and (now.hung or not now.is_alive):
            return Waited("hung" if now.hung else "ended", report, note=note)
        if not now and max(map(os.path.getmtime, run.metric_files()), default=time.time()) < time.time() - patience:
            return Waited(
                "timeout", report, note=f"It has logged nothing for over {patience:g} s, so it was not waited for."
            )
        doing = note or report.reason or (output.tail(run.folder / supervisor.LOG, 1) if run.folder else "")
        if not context.pause(doing, run.record.get("runner", "slurm")):
            return Waited("timeout", report, note=note)


def _crossing(command: Wait, history: History) -> Point | None:
    series, above, below = history.series(history.tag(command.tag)), command.above, command.below
    for index, value in enumerate(series.values):
        if value - value == 0 and ((above is not None and value >= above) or (below is not None and value <= below)):
            return point(series, index)
    return None


def take_snapshot(name: str, context: Context) -> RunSnapshot:
    """The state comes first: all that an ended run wrote is then there to be read."""
    run = Store(context.settings).find(name)
    now = state.run_status(run, context.settings)
    if run.folder and not run.log_dir:
        run = Store(context.settings).find(name)
    history, is_alive = history_of(run, context), bool(now and now.is_alive)
    reasons = [now.reason if now else "It was not started here, so its state is not known.", history.non_finite()]
    if not history.pieces:
        reasons.append(NO_SCALARS if is_alive or not now else "It wrote no scalars.")
    if (reward := history.reward_tag()) and len(tries := list(attempts(history.pieces[reward]))) > 1:
        reasons.append(restarts(tries))
    if now and now.state == "failed" and "unrecognized arguments: hydra." in (now.reason or ""):
        reasons.insert(1, "Set ISAAC_MCP_TRAIN_ARGS and ISAAC_MCP_RUN_NAME_ARG empty to leave those out.")
    if rescues := run.steering().get("rescues"):
        reasons.append(f"The watchdog rolled it back {rescues} time(s) after a NaN: see live_events.")
    reasons += rollbacks.in_words(history.undone)
    reasons += history.problems + [f"{file} was cut in mid-record." for file in history.cut if now and not is_alive]
    tags = sorted(history.pieces, key=lambda tag: (tag != reward, tag))[:_TAGS_IN_STATUS]
    if len(history.pieces) > len(tags):
        reasons.append(f"{len(tags)} of its {len(history.pieces)} tags are shown: train_metrics has all.")
    report = RunStatus(
        **vars(state.row_of(run, now)),
        exit_code=now.exit_code if now else None,
        reason=" ".join(filter(None, reasons)) or None,
        checkpoints=_checkpoint_rows(run, history)[-_CHECKPOINTS_IN_STATUS:],
        latest_metrics={tag: point(series, -1) for tag in tags if (series := history.series(tag))},
        task=run.record.get("task"),
        seed=run.seed(),
        seconds=_seconds(run.folder, is_alive) if run.folder else None,
        run_dir=str(run.folder) if run.folder else None,
    )
    return RunSnapshot(report, run, now, history)


def _seconds(folder: Path, is_alive: bool) -> float | None:
    began = read_record(folder, supervisor.BEGUN).get("time")
    ended = time.time() if is_alive else read_exit(folder).get("time")
    return round(ended - began, 1) if began and ended else None


def _checkpoint_rows(run: Run, history: History) -> list[CheckpointRow]:
    undone = undone_checkpoints(run, history)
    return [
        CheckpointRow(str(each.path), each.path.name, each.step, each.size, rolled_back=each.path in undone or None)
        for each in run.checkpoints()
    ]
