"""Sums up a run from its job, its metrics and its checkpoints, and waits for it to change."""

import math
import time
from pathlib import Path
from typing import NamedTuple

from dex_isaac_mcp.errors import BadArgumentError, NotFoundError
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.runners.base import read_exit, read_record
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.train.host.metrics.history import NO_SCALARS, History, point_at, read_history
from dex_isaac_mcp.train.host.runs import output, progress, rollbacks, state
from dex_isaac_mcp.train.host.runs.lineage import undone_checkpoints
from dex_isaac_mcp.train.host.runs.state import JobStatus
from dex_isaac_mcp.train.host.runs.store import Run, Store
from dex_isaac_mcp.train.tools.runs import CheckpointRow, Point, RunStatus, Wait, Waited

_CHECKPOINTS_IN_STATUS = 3
_TAGS_IN_STATUS = 64


class RunSnapshot(NamedTuple):
    """A run at one moment. `job` is None for a run that was started elsewhere, and `status` sums up the rest."""

    status: RunStatus
    run: Run
    job: JobStatus | None
    history: History


def take_snapshot(name: str, context: Context) -> RunSnapshot:
    """Read a run. The job's state is read first, so that all that an ended run wrote is there to be read after it."""
    settings = context.settings
    run = Store(settings).find(name)
    job = state.run_status(run, settings)
    if run.folder and not run.log_dir:  # The trainer may have made its log folder in the meantime.
        run = Store(settings).find(name)
    history = read_history(run, settings.cache, context.run_worker)
    reward_tag = history.reward_tag()
    tags = sorted(history.pieces, key=lambda tag: (tag != reward_tag, tag))[:_TAGS_IN_STATUS]
    reasons = _reasons(run, job, history)
    if len(history.pieces) > len(tags):
        reasons.append(f"The run's status shows {len(tags)} of its {len(history.pieces)} tags. train_metrics has all.")
    status = RunStatus(
        **vars(progress.run_row(run, job)),
        exit_code=job.exit_code if job else None,
        reason=" ".join(reasons) or None,
        checkpoints=_checkpoint_rows(run, history)[-_CHECKPOINTS_IN_STATUS:],
        latest_metrics=_latest_points(history, tags),
        task=run.record.get("task"),
        seed=run.seed(),
        seconds=_seconds_run(run.folder, job.is_alive) if run.folder and job else None,
        run_dir=str(run.folder) if run.folder else None,
    )
    return RunSnapshot(status, run, job, history)


def list_checkpoints(run: Run, context: Context) -> list[CheckpointRow]:
    """List a run's checkpoints. Its metrics are read only if it may have had a rollback."""
    history = read_history(run, context.settings.cache, context.run_worker) if run.session_folder() else History()
    return _checkpoint_rows(run, history)


def wait_for_run(request: Wait, call: Call) -> Waited:
    """Poll a run until it ends or hangs, its metric crosses the request's value, or the timeout is over."""
    context = Context(call, request.timeout)
    stall_seconds = call.settings.train.stall_seconds
    has_threshold = request.above is not None or request.below is not None
    if request.tag and not has_threshold:
        raise BadArgumentError("`tag` is given, but no value for it to cross", "Give `above` or `below` too.")
    while True:
        status, run, job, history = take_snapshot(request.run_name, context)
        if not (job or has_threshold):
            run.require_folder("cannot be waited for until it ends")
        note = None
        if has_threshold:
            try:
                tag = history.tag(request.tag)
            except NotFoundError as error:  # A tag may be logged for the first time late in a run.
                if history.has_misspelt(request.tag):
                    raise
                note = str(error)
            else:
                if crossing := _first_crossing(request, history, tag):
                    return Waited("crossed", status, tag=tag, crossed=crossing)
        if job and (job.hung or not job.is_alive):
            return Waited("hung" if job.hung else "ended", status, note=note)
        if not job and _seconds_since_metrics(run) > stall_seconds:
            note = f"The run has logged nothing for over {stall_seconds:g} s, so it was not waited for."
            return Waited("timeout", status, note=note)
        activity = note or status.reason or (output.tail(run.folder / supervisor.LOG, 1) if run.folder else "")
        if not context.pause(activity, run.record.get("runner", "slurm")):  # Poll a run from elsewhere as seldom.
            return Waited("timeout", status, note=note)


def _first_crossing(request: Wait, history: History, tag: str) -> Point | None:
    series = history.series(tag)
    above = math.inf if request.above is None else request.above
    below = -math.inf if request.below is None else request.below
    for index, value in enumerate(series.values):
        if (value >= above or value <= below) and math.isfinite(value):
            return point_at(series, index)
    return None


def _reasons(run: Run, job: JobStatus | None, history: History) -> list[str]:
    """Say, in sentences, what is wrong with a run or not yet there."""
    has_ended = job is not None and not job.is_alive
    reasons = [job.reason if job else "This run was not started by train_start, so its state is not known."]
    if job and job.state == "failed" and "unrecognized arguments: hydra." in (job.reason or ""):
        reasons.append("To leave those arguments out, set ISAAC_MCP_TRAIN_ARGS and ISAAC_MCP_RUN_NAME_ARG to empty.")
    reasons.append(history.non_finite())
    if not history.pieces:
        reasons.append("The run wrote no scalars." if has_ended else NO_SCALARS)
    if reward_tag := history.reward_tag():
        reasons.append(history.restart_warning(reward_tag))
    if rescues := run.steering().get("rescues"):
        reasons.append(f"The watchdog rolled the run back {rescues} time(s) after a NaN. live_events has the details.")
    reasons += rollbacks.explain(history.undone)
    reasons += history.problems
    if has_ended:
        reasons += [f"{file} was cut off in mid-record." for file in history.cut]
    return [reason for reason in reasons if reason]


def _latest_points(history: History, tags: list[str]) -> dict[str, Point]:
    points = {}
    for tag in tags:
        if series := history.series(tag):
            points[tag] = point_at(series, -1)
    return points


def _seconds_run(folder: Path, is_alive: bool) -> float | None:
    began = read_record(folder, supervisor.BEGUN).get("time")
    ended = time.time() if is_alive else read_exit(folder).get("time")
    return round(ended - began, 1) if began and ended else None


def _seconds_since_metrics(run: Run) -> float:
    """0 for a run that has no metric files."""
    return min((time.time() - path.stat().st_mtime for path in run.metric_files()), default=0.0)


def _checkpoint_rows(run: Run, history: History) -> list[CheckpointRow]:
    undone = undone_checkpoints(run, history)
    checkpoints = run.checkpoints()
    rows = []
    for checkpoint, reached in zip(checkpoints, progress.at_checkpoints(run, checkpoints), strict=True):
        row = CheckpointRow(
            file=str(checkpoint.path),
            name=checkpoint.path.name,
            step=checkpoint.step,
            bytes=checkpoint.size,
            iteration=reached.iteration,
            env_steps=reached.env_steps,
            rolled_back=True if checkpoint.path in undone else None,
        )
        rows.append(row)
    return rows
