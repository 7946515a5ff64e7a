"""Jobs as Slurm batch jobs. The job's folder, this package and its Python must be on a disk that the nodes share.

Slurm forgets a job minutes after its end, and may reuse its number. So the end is read from the folder, and a job
is known by its comment too.
"""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dex_isaac_mcp.errors import SlurmError
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.runners.base import Job, Tick, job_id, read_record, wait_until, write_record
from dex_isaac_mcp.settings import SlurmSettings, words_of

_SUBMITTED = "slurm.json"
_SCRIPT = '#!/bin/sh\nexec "$@"\n'  # The words arrive as arguments, which the shell does not read.
_QUERY_SECONDS = 45
_KILL_WAIT_SECONDS = 45  # Slurm's own time from TERM to KILL is 30 s by default.
_POLL_SECONDS = 0.25
_QUEUED = ("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD")
_ENDED = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
)


class SlurmRunner:
    """Submits each job with `sbatch`. `sbatch_args` come after the flags from the settings, and so override them."""

    name = "slurm"

    def __init__(self, settings: SlurmSettings, sbatch_args: Sequence[str] = ()) -> None:
        self._settings = settings
        self._sbatch_args = sbatch_args

    def start(self, job: Job, tick: Tick) -> None:
        settings = self._settings
        folder = job.folder
        wanted = {"partition": settings.partition, "gpus": settings.gpus if job.gpu else "", "time": settings.time}
        flags = [f"--job-name={folder.name}", *(f"--{key}={value}" for key, value in wanted.items() if value)]
        flags += [*words_of("SLURM_ARGS", settings.args), *self._sbatch_args]
        flags += [
            "--parsable",
            "--no-requeue",
            f"--comment={job_id(folder)}",
            f"--chdir={folder}",
            "--open-mode=append",
        ]
        flags += [f"--output={str(folder / supervisor.LOG).replace('%', '%%')}"]
        write_record(job, self.name, sbatch=flags)
        script = folder / "job.sh"
        script.write_text(_SCRIPT)
        reply = _slurm("sbatch", *flags, str(script), sys.executable, "-I", "-S", supervisor.__file__, str(folder))
        number, _, cluster = (reply.split() or [""])[-1].partition(";")
        if not number.isdecimal():
            raise SlurmError("sbatch submitted no job", "Check ISAAC_MCP_SLURM_ARGS and `sbatch_args`.", reply)
        supervisor.write_json(folder / _SUBMITTED, job=number, cluster=cluster)

    def is_running(self, folder: Path) -> bool:
        return self._state(folder) is not None

    def queued_for(self, folder: Path) -> str | None:
        if (folder / supervisor.BEGUN).exists():
            return None
        state, reason = self._state(folder) or ("", "")
        return reason if state in _QUEUED else None

    def handle(self, folder: Path) -> str:
        return f"Slurm job {read_record(folder, _SUBMITTED).get('job', 'not submitted')}"

    def stop(self, folder: Path, grace: float) -> None:
        """Cancel the job. `grace` is not used, because the cluster sets its own."""
        if self.is_running(folder):
            submitted = read_record(folder, _SUBMITTED)
            _slurm("scancel", *_cluster(submitted), submitted["job"])
            wait_until(lambda: not self.is_running(folder), _KILL_WAIT_SECONDS, _POLL_SECONDS)

    def _state(self, folder: Path) -> tuple[str, str] | None:
        """Slurm's state and reason, for a job that has not ended."""
        if (folder / supervisor.EXIT).exists():
            return None
        submitted = read_record(folder, _SUBMITTED) or _find_unrecorded(folder)
        if not submitted or submitted.get("end"):
            return None
        query = ["--noheader", "--states=all", "--format=%k|%T|%r", *_cluster(submitted), f"--jobs={submitted['job']}"]
        try:
            rows = [line.split("|", 2) for line in _slurm("squeue", *query).splitlines()]
        except SlurmError as error:
            if "invalid job id" not in error.details.lower():
                raise
            rows = []
        comment = _comment(folder)
        state, reason = next((row[1:] for row in rows if row[0] == comment), ("", ""))
        if state in _ENDED:
            supervisor.write_json(folder / _SUBMITTED, **submitted | {"end": state})
        return (state, reason) if state and state not in _ENDED else None


def last_state(folder: Path) -> str | None:
    """How Slurm says that the job ended. Once the queue has forgotten it, only the cluster's accounting knows."""
    submitted = read_record(folder, _SUBMITTED)
    if not submitted or submitted.get("end"):
        return submitted.get("end")
    query = ["--allocations", "--noheader", "--parsable2", "--duplicates", "--format=State,WorkDir"]
    try:
        rows = _slurm("sacct", *query, *_cluster(submitted), f"--jobs={submitted['job']}").splitlines()
    except SlurmError:  # Many clusters keep no accounts.
        return None
    for row in rows:
        described, _, workdir = row.partition("|")
        state = described.partition(" ")[0]  # As in "CANCELLED by 1000".
        if state in _ENDED and Path(workdir).resolve() == folder.resolve():
            supervisor.write_json(folder / _SUBMITTED, **submitted | {"end": state})
            return state
    return None


def _comment(folder: Path) -> str:
    """The comment that the job was submitted with. It is empty until the submission begins."""
    flags = reversed(read_record(folder).get("sbatch", ()))
    return next((flag.partition("=")[2] for flag in flags if flag.startswith("--comment=")), "")


def _find_unrecorded(folder: Path) -> dict[str, Any]:
    """Find and record a job whose submitter was killed after Slurm took it, and before its number was written down."""
    if comment := _comment(folder):
        for row in _slurm("squeue", "--noheader", f"--user={os.getuid()}", "--format=%A|%k").splitlines():
            number, _, listed_comment = row.partition("|")
            if listed_comment == comment:
                supervisor.write_json(folder / _SUBMITTED, job=number, cluster="")
    return read_record(folder, _SUBMITTED)


def _cluster(submitted: dict[str, str]) -> list[str]:
    return [f"--clusters={submitted['cluster']}"] if submitted["cluster"] else []


def _slurm(*command: str) -> str:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=_QUERY_SECONDS
        )
    except FileNotFoundError:
        raise SlurmError(f"Slurm's {command[0]} is not on PATH", "Run this on the cluster's login node.") from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"Slurm is unreachable: {command[0]} gave no answer", "Check `scontrol ping`.") from None
    if done.returncode:
        complaint = done.stderr.strip()[-1500:]
        if any(words in complaint.lower() for words in ("unable to contact", "configuration source", "timed out")):
            raise SlurmError("Slurm is unreachable", "Check `scontrol ping`.", complaint)
        raise SlurmError(f"{command[0]} failed", "Check the ISAAC_MCP_SLURM_* settings against `sinfo`.", complaint)
    return done.stdout
