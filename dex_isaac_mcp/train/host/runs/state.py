"""How a job stands, from its folder and its runner."""

import re
import signal
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dex_isaac_mcp.core.files import is_locked
from dex_isaac_mcp.errors import JobFailedError
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.runners import slurm, supervisor
from dex_isaac_mcp.runners.base import read_exit, read_record, wait_until
from dex_isaac_mcp.runners.registry import runner_of
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.train.host.runs.output import Ending
from dex_isaac_mcp.train.host.runs.store import Run
from dex_isaac_mcp.train.host.trainers.distributed import LAUNCHER
from dex_isaac_mcp.train.tools.runs import RunRow, State

STOP, START_LOCK = "stop.json", "start.lock"

_SECONDS_TO_EXIT = 30
_SECONDS_TO_STOP = 15
_SECONDS_TO_STOP_WORKERS = 45  # They are outside the job's process group, and their launcher kills them after 30 s.
_BY_SLURM = re.compile(r"\*\*\* JOB \d+ ON .* CANCELLED AT .* DUE TO ")
_INTERRUPTED = re.compile(r"KeyboardInterrupt|elastic\S*SignalException")
_DISK_FAILED = re.compile(r"No space left on device|Disk quota exceeded|Stale file handle")


class MachineFailedError(JobFailedError):
    """The job was killed, or its machine was lost."""


class JobStatus(NamedTuple):
    """`hung` is a job whose work is over, well or badly, and whose process is still there.

    `quiet` is for how many seconds it has then written nothing. `has_finished` is that its work is done, even if it had
    to be ended, and `blames_machine` that it ended for a cause outside its own code.
    """

    state: State
    reason: str | None = None
    exit_code: int | None = None
    hung: bool = False
    quiet: float = 0.0
    has_finished: bool = False
    has_stalled: bool = False
    blames_machine: bool = False

    @property
    def is_alive(self) -> bool:
        return self.state in ("pending", "running")

    @property
    def container_status(self) -> str:
        return self.state if self.is_alive else "gone" if self.exit_code is None else f"exited ({self.exit_code})"


def run_status(run: Run, settings: Settings) -> JobStatus | None:
    if not run.folder:
        return None
    return standing(run.folder, settings, run.products(), run.record.get("announces_end", False))


def row_of(run: Run, now: JobStatus | None) -> RunRow:
    log_dir = str(run.log_dir) if run.log_dir else None
    if not now:
        return RunRow(run.name, False, "unknown" if run.folder else None, log_dir, None)
    return RunRow(run.name, now.is_alive, now.container_status, log_dir, now.state)


def standing(folder: Path, settings: Settings, products: Sequence[Path] = (), announces_end: bool = False) -> JobStatus:
    """`products` are the files that the job writes as it works. Raises where the runner cannot be asked."""
    if is_locked(folder / START_LOCK):
        return JobStatus("pending", "It is being submitted.")
    runner, worked = runner_of(folder, settings), _last_change(products)
    metrics = [path for path in products if "tfevents" in path.name]
    is_running = runner.is_running(folder)
    ending = Ending(folder / supervisor.LOG)
    if end := read_exit(folder):
        if is_running and runner.name == "compose":  # Nobody may ask again, and only asking removes the container.
            wait_until(lambda: not runner.is_running(folder), _SECONDS_TO_STOP)
        return _ended(folder, end, ending, _last_change(metrics), announces_end)._replace(exit_code=end["exit_code"])
    if not is_running:
        return _unrecorded(folder, ending, _last_change(metrics), announces_end)
    if waiting := runner.queued_for(folder):
        return JobStatus("pending", f"It is in Slurm's queue, for the reason: {waiting}.")
    if _live_status(folder).get("state") == "paused":
        return JobStatus("running", "It is paused. live_control resumes it.")
    spoke = _last_change([folder / supervisor.LOG, folder / supervisor.BEGUN])
    quiet, patience = time.time() - (max(worked, spoke) or time.time()), settings.train.stall_seconds
    if quiet > min(patience, _SECONDS_TO_EXIT):
        if worked < spoke + 1 and (error := ending.exception()):
            return JobStatus("running", f"It ended in a traceback but did not exit: {error}", hung=True, quiet=quiet)
        if ending.says_finished():
            reason = "It finished but did not exit. train_stop ends it."
            return JobStatus("running", reason, hung=True, quiet=quiet, has_finished=True)
    if quiet > patience:
        reason = f"It has stalled: no output, scalar or checkpoint for {quiet:.0f} s."
        return JobStatus("running", reason, has_stalled=True)
    return JobStatus("running")


def stop(folder: Path, settings: Settings, was: JobStatus) -> None:
    """The request is noted first, so that the end is never seen without it."""
    supervisor.write_json(folder / STOP, hung=was.reason if was.hung else None)
    try:
        is_spread = LAUNCHER in read_record(folder).get("command", ())
        runner_of(folder, settings).stop(folder, _SECONDS_TO_STOP_WORKERS if is_spread else _SECONDS_TO_STOP)
    except BaseException:
        if not (folder / supervisor.EXIT).exists():
            (folder / STOP).unlink(missing_ok=True)
        raise


def _ended(folder: Path, end: dict[str, Any], ending: Ending, logged: float, announces: bool) -> JobStatus:
    code, request = end["exit_code"], read_record(folder, STOP)
    if request and end.get("signalled", True):
        if not request.get("hung"):
            return JobStatus("stopped")
        if error := ending.exception():
            return _failed(f"It ended in a traceback, and was stopped when it did not exit: {error}")
        return JobStatus("stopped", "It finished but did not exit, and was stopped.", has_finished=True)
    if _live_status(folder).get("by_request"):
        return JobStatus("stopped", "live_control stopped it.")
    is_killed = code in (-signal.SIGKILL, 128 + signal.SIGKILL)
    is_unhandled = is_killed or code == -signal.SIGTERM  # No code of its own ran, so the signal made no traceback.
    logged_on = end.get("last_output", 0) + 1 < logged < end["time"] + 1  # Later still, the files were copied.
    error = None if logged_on and (is_unhandled or not code) else ending.exception()
    is_interrupt = bool(_INTERRUPTED.search(error or ""))
    quote = f" Its output ends in a traceback: {error}" if error and not is_interrupt else ""
    if line := ending.last_with(_BY_SLURM):
        cause = line.partition(" DUE TO ")[2].rstrip("* ").lower()
        return _from_outside("failed", f"Slurm ended it, due to {cause}.{quote}")
    memory = ending.out_of_memory() if code or error else None
    if memory or end.get("out_of_memory"):
        return _out_of_memory(memory)
    if is_unhandled and error and not is_interrupt:
        return _failed(f"It ended in a traceback: {error} A signal then ended its process.")
    if end.get("signalled") or code in (-signal.SIGTERM, -signal.SIGINT) or is_interrupt:
        return _from_outside("stopped", f"A signal from outside stopped it.{quote}")
    if is_killed:
        if "signalled" not in end:  # The supervisor went with it, and this is Docker's account.
            return _from_outside("lost", "Its container was killed.")
        return _from_outside("failed", "It was killed by SIGKILL, which most often means that it ran out of memory.")
    if error:
        return _failed(f"It ended in a traceback{', though its exit status is 0' * (not code)}: {error}")
    if code:
        return _failed(f"It {supervisor.how_it_ended(code)}." + ending.last_words())
    if announces and not ending.says_finished():
        return JobStatus("stopped", "It exited with status 0 before the end of training, as Isaac Lab does on SIGINT.")
    forgiven = ending.traceback()
    reason = f"It logged a traceback on the way, and went on: {forgiven.error}" if forgiven else None
    return JobStatus("succeeded", reason, has_finished=True)


def _failed(reason: str) -> JobStatus:
    return JobStatus("failed", reason, blames_machine=bool(_DISK_FAILED.search(reason)))


def _from_outside(state: State, reason: str) -> JobStatus:
    return JobStatus(state, reason, blames_machine=True)


def _out_of_memory(line: str | None) -> JobStatus:
    return _from_outside("failed", f"It ran out of memory; lower num_envs. {line or ''}".strip())


def _live_status(folder: Path) -> dict[str, Any]:
    return mailbox.read(folder / mailbox.FOLDER / mailbox.STATUS)


def _unrecorded(folder: Path, ending: Ending, logged: float, announces: bool) -> JobStatus:
    """A job that is over, and whose record of that is missing or damaged."""
    path, spoke = folder / supervisor.EXIT, _last_change([folder / supervisor.LOG])
    fault = f"The file {path} is {'damaged' if path.exists() else 'missing'}"
    if (code := ending.exit_code()) is not None:
        end = {"exit_code": code, "time": spoke, "last_output": spoke, "signalled": (folder / STOP).exists()}
        judged = _ended(folder, end, ending, logged, announces)._replace(exit_code=code)
        note = f"{fault}, so the exit status is taken from the last line of its output."
    else:
        judged = _vanished(folder, ending, None if logged > spoke + 1 else ending.exception())
        note = f"{fault}." if path.exists() else ""
    return judged._replace(reason=" ".join(filter(None, [judged.reason, note])) or None)


def _vanished(folder: Path, ending: Ending, error: str | None) -> JobStatus:
    """`error` is that of a traceback after which it did no more work."""
    if (folder / STOP).exists():
        return JobStatus("stopped")
    said = slurm.last_state(folder)
    if said == "CANCELLED":
        return _from_outside("stopped", "It was cancelled in Slurm.")
    if (memory := ending.out_of_memory()) or said == "OUT_OF_MEMORY":
        return _out_of_memory(memory)
    if said in ("TIMEOUT", "DEADLINE") or (said == "FAILED" and not (folder / supervisor.BEGUN).exists()):
        return _from_outside("failed", f"Slurm gives its state as {said}.{ending.last_words()}")
    if error and not _INTERRUPTED.search(error):
        by_slurm = f" Slurm gives its state as {said}." if said else ""
        return _failed(f"It ended in a traceback, and its exit status is not known: {error}{by_slurm}")
    if (folder / supervisor.EXIT).exists():
        return JobStatus("lost", "It has ended, but how is not known.")
    how = f"Slurm gives its state as {said}" if said else "it was killed, or its machine went down"
    return _from_outside("lost", f"It is gone and left no exit status: {how}.")


def _last_change(paths: Iterable[Path]) -> float:
    times = [0.0]
    for path in paths:
        with suppress(OSError):
            times.append(path.stat().st_mtime)
    return max(times)
