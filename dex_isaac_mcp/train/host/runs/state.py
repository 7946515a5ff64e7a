"""Judges the state of a job from its folder, its output and its runner, and stops a job."""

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
from dex_isaac_mcp.train.host.runs.output import OutputEnd
from dex_isaac_mcp.train.host.runs.store import Run
from dex_isaac_mcp.train.tools.runs import State

STOP = "stop.json"
START_LOCK = "start.lock"
TORCH_LAUNCHER = "torch.distributed.run"

_SECONDS_TO_EXIT = 30
_SECONDS_TO_STOP = 15
_SECONDS_TO_STOP_WORKERS = 45  # They are outside the job's process group, and their launcher kills them after 30 s.
_ENDED_BY_SLURM = re.compile(r"\*\*\* JOB \d+ ON .* CANCELLED AT .* DUE TO ")
_INTERRUPTED = re.compile(r"KeyboardInterrupt|elastic\S*SignalException")
_DISK_FAILED = re.compile(r"No space left on device|Disk quota exceeded|Stale file handle")


class MachineFailedError(JobFailedError):
    """The job was killed, or its machine was lost."""


class JobStatus(NamedTuple):
    """The state of a job, and the reason for it in sentences.

    Attributes:
        hung: Its work is over, well or badly, but its process is still there.
        quiet: For a job that hangs, how many seconds ago it last wrote anything.
        has_finished: Its work is complete, even if its process had to be stopped.
        has_stalled: It is running, but has written nothing for longer than ISAAC_MCP_STALL_SECONDS.
        blames_machine: It ended for a cause outside its own code.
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
        """The state in the words that Docker uses for a container."""
        if self.is_alive:
            return self.state
        return "gone" if self.exit_code is None else f"exited ({self.exit_code})"


def run_status(run: Run, settings: Settings) -> JobStatus | None:
    """Judge the state of a run's training job. None for a run that was started elsewhere."""
    if not run.folder:
        return None
    return job_status(run.folder, settings, run.products(), run.record.get("announces_end", False))


def job_status(
    folder: Path, settings: Settings, products: Sequence[Path] = (), announces_end: bool = False
) -> JobStatus:
    """Judge the state of the job in a folder. Raise where its runner cannot be asked.

    Args:
        products: The files that the job writes as it works.
        announces_end: Whether the job always prints a line when its work is complete.
    """
    if is_locked(folder / START_LOCK):
        return JobStatus("pending", "The job is being submitted.")
    runner = runner_of(folder, settings)
    products_time = _last_change(products)
    is_running = runner.is_running(folder)
    output = OutputEnd(folder / supervisor.LOG)
    exit_record = read_exit(folder)
    if exit_record and is_running and runner.name == "compose":
        # Only asking removes the container, and nobody may ask again.
        wait_until(lambda: not runner.is_running(folder), _SECONDS_TO_STOP)
    if exit_record or not is_running:
        metrics_time = _last_change(path for path in products if "tfevents" in path.name)
        if not exit_record:
            return _judge_unrecorded(folder, output, metrics_time, announces_end)
        status = _judge_exit(folder, exit_record, output, metrics_time, announces_end)
        return status._replace(exit_code=exit_record["exit_code"])
    if queue_reason := runner.queued_for(folder):
        return JobStatus("pending", f"The job is in Slurm's queue, for the reason: {queue_reason}.")
    return _judge_running(folder, output, products_time, settings.train.stall_seconds)


def stop(folder: Path, settings: Settings, was: JobStatus) -> None:
    """Stop the job in a folder, whose last status was `was`.

    The request is written down first, so that nobody sees the job's end without it.
    """
    supervisor.write_json(folder / STOP, hung=was.reason if was.hung else None)
    try:
        is_distributed = TORCH_LAUNCHER in read_record(folder).get("command", ())
        runner_of(folder, settings).stop(folder, _SECONDS_TO_STOP_WORKERS if is_distributed else _SECONDS_TO_STOP)
    except BaseException:
        if not (folder / supervisor.EXIT).exists():
            (folder / STOP).unlink(missing_ok=True)
        raise


def _judge_running(folder: Path, output: OutputEnd, products_time: float, stall_seconds: float) -> JobStatus:
    if _session_status(folder).get("state") == "paused":
        return JobStatus("running", "The run is paused. live_control resumes it.")
    output_time = _last_change([folder / supervisor.LOG, folder / supervisor.BEGUN])
    last_activity = max(products_time, output_time)
    quiet = time.time() - last_activity if last_activity else 0.0
    if quiet > min(stall_seconds, _SECONDS_TO_EXIT):
        if products_time < output_time + 1 and (error := output.exception()):
            reason = f"The job ended in a traceback but did not exit: {error}"
            return JobStatus("running", reason, hung=True, quiet=quiet)
        if output.says_finished():
            reason = "The job finished but did not exit. train_stop ends it."
            return JobStatus("running", reason, hung=True, quiet=quiet, has_finished=True)
    if quiet > stall_seconds:
        reason = f"The job has written no output, scalar or checkpoint for {quiet:.0f} s. It has stalled."
        return JobStatus("running", reason, has_stalled=True)
    return JobStatus("running")


def _judge_exit(
    folder: Path, exit_record: dict[str, Any], output: OutputEnd, metrics_time: float, announces_end: bool
) -> JobStatus:
    """Judge a job that has exited. `metrics_time` is when it last wrote to an event file."""
    if stopped := _judge_requested_stop(folder, exit_record, output):
        return stopped
    code = exit_record["exit_code"]
    was_killed = code in (-signal.SIGKILL, 128 + signal.SIGKILL)
    # No code of the job's own ran for such a signal, so the signal cannot have caused a traceback.
    had_unhandled_signal = was_killed or code == -signal.SIGTERM
    # Metrics that are newer than the exit were only copied.
    logged_after_output = exit_record.get("last_output", 0) + 1 < metrics_time < exit_record["time"] + 1
    survived_traceback = logged_after_output and (had_unhandled_signal or not code)
    error = None if survived_traceback else output.exception()
    was_interrupted = bool(_INTERRUPTED.search(error or ""))
    has_crashed = bool(error) and not was_interrupted
    traceback_note = f" Its output ends in a traceback: {error}" if has_crashed else ""

    if slurm_line := output.last_line_with(_ENDED_BY_SLURM):
        cause = slurm_line.partition(" DUE TO ")[2].rstrip("* ").lower()
        return _ended_from_outside("failed", f"Slurm ended the job, due to {cause}.{traceback_note}")
    memory_line = output.out_of_memory() if code or error else None
    if memory_line or exit_record.get("out_of_memory"):
        return _out_of_memory(memory_line)
    if had_unhandled_signal and has_crashed:
        return _failed(f"The job ended in a traceback: {error} A signal then ended its process.")
    if exit_record.get("signalled") or code in (-signal.SIGTERM, -signal.SIGINT) or was_interrupted:
        return _ended_from_outside("stopped", f"A signal from outside stopped the job.{traceback_note}")
    if was_killed and "signalled" not in exit_record:  # The supervisor died too, so Docker gave this record.
        return _ended_from_outside("lost", "The job's container was killed.")
    if was_killed:
        reason = "The job was killed by SIGKILL, which most often means that it ran out of memory."
        return _ended_from_outside("failed", reason)
    if error and code:
        return _failed(f"The job ended in a traceback: {error}")
    if error:
        return _failed(f"The job ended in a traceback, though its exit status is 0: {error}")
    if code:
        return _failed(f"The job {supervisor.how_it_ended(code)}.{output.last_line_note()}")
    if announces_end and not output.says_finished():
        reason = "The job exited with status 0 before the end of training, as Isaac Lab does on SIGINT."
        return JobStatus("stopped", reason)
    traceback = output.traceback()
    note = f"The job logged a traceback on the way, and went on: {traceback.error}" if traceback else None
    return JobStatus("succeeded", note, has_finished=True)


def _judge_requested_stop(folder: Path, exit_record: dict[str, Any], output: OutputEnd) -> JobStatus | None:
    """Judge a job that train_stop or live_control ended. None for any other."""
    request = read_record(folder, STOP)
    if request and exit_record.get("signalled", True):
        if not request.get("hung"):
            return JobStatus("stopped")
        if error := output.exception():
            return _failed(f"The job ended in a traceback, and was stopped when it did not exit: {error}")
        return JobStatus("stopped", "The job finished but did not exit, and was stopped.", has_finished=True)
    if _session_status(folder).get("by_request"):
        return JobStatus("stopped", "live_control stopped the run.")
    return None


def _judge_unrecorded(folder: Path, output: OutputEnd, metrics_time: float, announces_end: bool) -> JobStatus:
    """Judge a job that is over, and whose exit.json is missing or damaged."""
    path = folder / supervisor.EXIT
    output_time = _last_change([folder / supervisor.LOG])
    fault = f"The file {path} is {'damaged' if path.exists() else 'missing'}"
    code = output.exit_code()
    if code is None:
        logged_after_output = metrics_time > output_time + 1
        status = _judge_vanished(folder, output, None if logged_after_output else output.exception())
        note = f"{fault}." if path.exists() else ""
    else:
        was_stopped = (folder / STOP).exists()
        exit_record = {"exit_code": code, "time": output_time, "last_output": output_time, "signalled": was_stopped}
        status = _judge_exit(folder, exit_record, output, metrics_time, announces_end)._replace(exit_code=code)
        note = f"{fault}, so the exit status is taken from the last line of the job's output."
    return status._replace(reason=" ".join(filter(None, [status.reason, note])) or None)


def _judge_vanished(folder: Path, output: OutputEnd, error: str | None) -> JobStatus:
    """Judge a job that left no exit status anywhere. `error` is that of a traceback after which it did no more work."""
    if (folder / STOP).exists():
        return JobStatus("stopped")
    slurm_state = slurm.last_state(folder)
    slurm_note = f"Slurm gives the job's state as {slurm_state}." if slurm_state else ""
    if slurm_state == "CANCELLED":
        return _ended_from_outside("stopped", "The job was cancelled in Slurm.")
    memory_line = output.out_of_memory()
    if memory_line or slurm_state == "OUT_OF_MEMORY":
        return _out_of_memory(memory_line)
    failed_to_begin = slurm_state == "FAILED" and not (folder / supervisor.BEGUN).exists()
    if slurm_state in ("TIMEOUT", "DEADLINE") or failed_to_begin:
        return _ended_from_outside("failed", slurm_note + output.last_line_note())
    if error and not _INTERRUPTED.search(error):
        return _failed(f"The job ended in a traceback, and its exit status is not known: {error} {slurm_note}".strip())
    if (folder / supervisor.EXIT).exists():
        return JobStatus("lost", "The job has ended, but how is not known.")
    cause = slurm_note or "It was killed, or its machine went down."
    return _ended_from_outside("lost", f"The job is gone and left no exit status. {cause}")


def _failed(reason: str) -> JobStatus:
    return JobStatus("failed", reason, blames_machine=bool(_DISK_FAILED.search(reason)))


def _ended_from_outside(state: State, reason: str) -> JobStatus:
    return JobStatus(state, reason, blames_machine=True)


def _out_of_memory(quoted_line: str | None) -> JobStatus:
    return _ended_from_outside(
        "failed", f"The job ran out of memory. Try a lower num_envs. {quoted_line or ''}".strip()
    )


def _session_status(folder: Path) -> dict[str, Any]:
    return mailbox.read(folder / mailbox.FOLDER / mailbox.STATUS)


def _last_change(paths: Iterable[Path]) -> float:
    """Give the latest time at which any of the files was written, or 0 where none exists."""
    times = [0.0]
    for path in paths:
        with suppress(OSError):
            times.append(path.stat().st_mtime)
    return max(times)
