"""Jobs as detached processes of this machine.

A job is running for as long as the lock in its folder is held. A process id could have been reused; a lock cannot.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from dex_isaac_mcp.core.files import is_locked, try_lock
from dex_isaac_mcp.errors import StartError
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.runners.base import Job, Tick, wait_until, write_record

_LOCK = "job.lock"
_SECONDS_FOR_CHILDREN = 1


class LocalRunner:
    """Runs each job as a process group of its own on this machine."""

    name = "local"

    def start(self, job: Job, tick: Tick) -> None:
        job.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (job.folder / _LOCK).open("ab") as lock:
            if not wait_until(lambda: try_lock(lock.fileno()), 3):
                raise StartError(f"a job is still running in {job.folder}", "Stop it first.")
            write_record(job, self.name)
            with (job.folder / supervisor.LOG).open("ab") as log:
                subprocess.run(
                    [sys.executable, "-I", "-S", supervisor.__file__, job.folder, str(lock.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd=job.folder,
                    pass_fds=[lock.fileno()],
                    start_new_session=True,
                    check=False,  # A failure shows as a job that is not running, with the reason in its log.
                )

    def is_running(self, folder: Path) -> bool:
        return is_locked(folder / _LOCK)

    def queued_for(self, folder: Path) -> None:
        return None

    def handle(self, folder: Path) -> str:
        with suppress(FileNotFoundError):
            return f"process group {(folder / supervisor.PID).read_text()}"
        return "no process"

    def stop(self, folder: Path, grace: float) -> None:
        """Stop the whole process group, since a child of the job does not hold the lock, and may outlive it."""
        try:
            group = int((folder / supervisor.PID).read_text())
        except (FileNotFoundError, ValueError):
            return
        if self.is_running(folder):
            _signal(group, signal.SIGTERM)
            if wait_until(lambda: not self.is_running(folder), grace):
                wait_until(lambda: not _signal(group, 0), min(grace, _SECONDS_FOR_CHILDREN))
            _signal(group, signal.SIGKILL)
            wait_until(lambda: not self.is_running(folder), grace)


def _signal(group: int, number: int) -> bool:
    """Send a signal to a process group. Returns False if the group has no process left."""
    try:
        os.killpg(group, number)
    except ProcessLookupError:
        return False
    return True
