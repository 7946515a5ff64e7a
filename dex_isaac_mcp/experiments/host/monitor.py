"""Follows an experiment's runs to their end, and tells a fault of the machine from one of the hypothesis."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress

from dex_isaac_mcp.errors import DockerError, NotFoundError, SlurmError
from dex_isaac_mcp.experiments.host.record.analysis import tripped
from dex_isaac_mcp.experiments.host.record.records import Cause
from dex_isaac_mcp.experiments.tools.conditions import StopCondition
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.train.host import follow
from dex_isaac_mcp.train.host.metrics.history import History
from dex_isaac_mcp.train.host.runs.state import JobStatus
from dex_isaac_mcp.train.host.runs.store import Run
from dex_isaac_mcp.train.tools.runs import Stop

_VITAL = re.compile(r"(?i)loss|reward|return")


class ExperimentAborted(Exception):
    """The experiment ends here, with no evaluation of a full run."""

    def __init__(self, cause: Cause, why: str) -> None:
        super().__init__(why)
        self.cause, self.why = cause, why


def wait_for_runs(names: Sequence[str], wire: StopCondition | None, call: Call) -> None:
    """A NaN in any run, or the falsifier in all, stops them all. After another fault the others go on to their end."""
    context, heard = Context(call, float("inf")), time.monotonic()
    faults: dict[str, ExperimentAborted | None] = {}
    fired: dict[str, str] = {}
    while waiting := [name for name in names if name not in faults]:
        for name in waiting:
            try:
                _, run, now, history = follow.look(name, context)
            except (DockerError, SlurmError):  # Its controller may be restarting.
                if time.monotonic() - heard > call.settings.train.stall_seconds:
                    raise
                continue
            assert now
            heard = time.monotonic()
            fired |= {name: told} if wire and (told := tripped(wire, history)) else {}
            if nan := _nan(run, now, history):
                stop_runs(names, call)
                raise ExperimentAborted("nan", f"{name} diverged. {nan}")
            if len(fired) == len(names):
                stop_runs(names, call)
                raise ExperimentAborted("falsifier", f"Its falsifier fired: {fired[name]}.")
            if now.hung or now.has_stalled:
                stop_runs([name], call)
            if now.hung or now.has_stalled or not now.is_alive:
                faults[name] = _fault(name, now)
        if len(faults) < len(names):
            context.pause("", "slurm" if call.settings.runner == "slurm" else "local")
    if found := sorted(filter(None, faults.values()), key=lambda fault: fault.cause != "crash"):
        raise found[0]


def _nan(run: Run, now: JobStatus, history: History) -> str | None:
    """Some libraries log NaN for a mean over no episodes, so only rewards and losses count."""
    vital = History({tag: pieces for tag, pieces in history.pieces.items() if _VITAL.search(tag)})
    if rescues := run.steering().get("rescues"):
        return f"The watchdog rolled it back {rescues} time(s) after a NaN."
    return vital.non_finite() or (
        now.reason if now.state == "failed" and re.search(r"(?i)\bnan\b", now.reason or "") else None
    )


def _fault(name: str, now: JobStatus) -> ExperimentAborted | None:
    if now.has_finished:
        return None
    if now.blames_machine or now.has_stalled:
        return ExperimentAborted(
            "infrastructure", f"The machine failed {name}, which says nothing of the hypothesis. {now.reason}"
        )
    if now.state == "stopped":
        return ExperimentAborted("stopped", f"{name} was stopped before its end. {now.reason or ''}".strip())
    return ExperimentAborted("crash", f"{name} crashed. {now.reason} train_logs has its output.")


def stop_runs(names: Sequence[str], call: Call) -> None:
    for name in names:
        with suppress(NotFoundError):
            follow.stop(Stop(run_name=name), call)
