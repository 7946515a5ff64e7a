"""Follows a training run to its end, and tells a fault of the experiment from a fault of the machine."""

import math
import re
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import count

from dex_isaac_mcp.errors import DockerError, NotFoundError, SlurmError, to_workbench_error
from dex_isaac_mcp.experiments.host.record.records import Cause
from dex_isaac_mcp.experiments.host.workspace import MACHINE_LACKS
from dex_isaac_mcp.experiments.tools.conditions import StopCondition
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.train.host.metrics.history import History
from dex_isaac_mcp.train.host.monitoring import RunSnapshot
from dex_isaac_mcp.train.host.runs.state import JobStatus
from dex_isaac_mcp.train.host.runs.store import Run
from dex_isaac_mcp.train.host.service import Runs

_REWARD_OR_LOSS = re.compile(r"(?i)loss|reward|return")
_POINTS_IN_A_ROW = 3  # One point may be noise, so `stop_if` must hold for this many.
_INFRASTRUCTURE_CODES = (*MACHINE_LACKS, "os_error", "internal")
_LONGEST_STORED_TEXT = 2000


class ExperimentAborted(Exception):
    """A run, or its whole experiment, ends here with no evaluation."""

    def __init__(self, cause: Cause, why: str) -> None:
        super().__init__(why)
        self.cause = cause
        self.why = why

    @property
    def is_about_training(self) -> bool:
        """Whether it is evidence against the settings, which another seed may or may not bear out."""
        return self.cause in ("nan", "falsifier")

    @classmethod
    def of(cls, caught: Exception) -> "ExperimentAborted":
        """The ending that any exception stands for. The traceback of one that was not expected goes to the log."""
        if isinstance(caught, ExperimentAborted):
            return caught
        traceback.print_exception(caught)
        error = to_workbench_error(caught)
        return cls("infrastructure" if error.code in _INFRASTRUCTURE_CODES else "crash", str(error))


def follow_run(name: str, call: Call, watch: Callable[[RunSnapshot], None] = lambda _: None) -> None:
    """Wait until a run has ended, and raise `ExperimentAborted` unless it finished its training.

    Args:
        watch: It sees each poll, the last one too. If it raises `ExperimentAborted`, the run is stopped.
    """
    runs = Runs(call)
    context = Context(call, math.inf)
    last_answer = time.monotonic()
    runner = call.settings.runner or "local"
    while True:
        try:
            snapshot = runs.snapshot(name)
        except (DockerError, SlurmError):  # The runner's controller may only be restarting.
            if time.monotonic() - last_answer > call.settings.train.stall_seconds:
                raise
        else:
            last_answer = time.monotonic()
            runner = snapshot.run.record["runner"]
            if _has_finished(snapshot, runs, watch):
                return
        context.pause("", runner)


def check_stop_if(stop_if: StopCondition | None, snapshot: RunSnapshot) -> None:
    """Raise `ExperimentAborted` if a proposal's `stop_if` has held in a run's log."""
    if evidence := _stop_evidence(stop_if, snapshot.history) if stop_if else None:
        raise ExperimentAborted("falsifier", f"It was stopped early, because its `stop_if` condition held: {evidence}.")


def run_names(stem: str) -> Iterator[str]:
    """The names that a run and its replacements take, without end: STEM, STEM.2, STEM.3 and so on."""
    yield stem
    yield from (f"{stem}.{attempt}" for attempt in count(2))


def stop_runs(names: Sequence[str], runs: Runs) -> None:
    """Stop those of the named runs that exist."""
    for name in names:
        with suppress(NotFoundError):
            runs.stop(name)


def storable(text: str) -> str:
    """The record takes no NUL, no lone surrogate and no long text."""
    return text.replace("\0", "").encode(errors="replace").decode()[:_LONGEST_STORED_TEXT]


def _has_finished(snapshot: RunSnapshot, runs: Runs, watch: Callable[[RunSnapshot], None]) -> bool:
    name, job = snapshot.run.name, snapshot.job
    assert job
    try:
        if divergence := _divergence(snapshot.run, job, snapshot.history):
            raise ExperimentAborted("nan", f"The run {name} diverged. {divergence}")
        watch(snapshot)
    except ExperimentAborted:
        stop_runs([name], runs)
        raise
    if job.hung or job.has_stalled:
        stop_runs([name], runs)
    elif job.is_alive:
        return False
    if fault := _fault(name, job):
        raise fault
    return True


def _stop_evidence(stop_if: StopCondition, history: History) -> str | None:
    """The point of the log at which `stop_if` had held for long enough, in words, or None if there is none."""
    try:
        tag = history.tag(stop_if.test.metric)
        series = history.series(tag)
    except NotFoundError:
        return None
    streak = 0
    for step, value in zip(series.steps, series.values, strict=True):
        streak = streak + 1 if step >= stop_if.after and stop_if.test.holds_for(value) else 0
        if streak == _POINTS_IN_A_ROW:
            return f"{tag} was {value:.4g} at step {step}"
    return None


def _divergence(run: Run, job: JobStatus, history: History) -> str | None:
    """Any NaN, in words. Some libraries log NaN for a mean over no episodes, so only rewards and losses count."""
    if rescues := run.steering().get("rescues"):
        return f"The watchdog rolled it back {rescues} time(s) after a NaN."
    rewards_and_losses = History({tag: pieces for tag, pieces in history.pieces.items() if _REWARD_OR_LOSS.search(tag)})
    if non_finite := rewards_and_losses.non_finite():
        return non_finite
    if job.state == "failed" and re.search(r"(?i)\bnan\b", job.reason or ""):
        return job.reason
    return None


def _fault(name: str, job: JobStatus) -> ExperimentAborted | None:
    """Why an ended run did not finish. This tells a fault of the machine from a fault of the experiment."""
    if job.has_finished:
        return None
    if job.blames_machine or job.has_stalled:
        why = f"The run {name} was killed, lost or stalled, which says nothing about the hypothesis. {job.reason}"
        return ExperimentAborted("infrastructure", why)
    if job.state == "stopped":
        return ExperimentAborted("stopped", f"The run {name} was stopped before its end. {job.reason or ''}".strip())
    return ExperimentAborted("crash", f"The run {name} crashed. {job.reason} Read its output with train_logs.")
