"""The `Runner` protocol, the `Job` that it runs, and what the runners share."""

import json
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol

from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.runners import supervisor

Tick = Callable[[str], None]
"""Called often during a wait, with words for what is being waited for. It raises an error to cancel the wait."""


@frozen
class Job:
    """A program to run in the background: a daemon, a training run or an evaluation.

    Attributes:
        folder: Where its record, its output and its exit status are written.
        command: Its words, which never go through a shell. `supervisor.PYTHON` stands for the Python where it runs.
        env: Variables to add to the environment where it runs.
        reads: Paths outside ISAAC_MCP_HOME that a container must be able to read.
        writes: Such paths that it must be able to write.
        gpu: Whether to ask the container or the cluster for a GPU.
        display: Whether to give a container this machine's display.
    """

    folder: Path
    command: tuple[str, ...]
    cwd: Path
    env: Mapping[str, str]
    reads: tuple[Path, ...] = ()
    writes: tuple[Path, ...] = ()
    gpu: bool = False
    display: bool = False


class Runner(Protocol):
    """Runs jobs in some place. A job outlives the process that started it, and is found again by its folder."""

    name: str

    def start(self, job: Job, tick: Tick) -> None:
        """Submit the job, and return without waiting for it to begin."""
        ...

    def is_running(self, folder: Path) -> bool:
        """Whether the job is running or queued. Raises an error if the runner cannot be reached."""
        ...

    def queued_for(self, folder: Path) -> str | None:
        """What a queued job is waiting for, or None if it is not queued."""
        ...

    def handle(self, folder: Path) -> str:
        """What the runner's own tools call the job."""
        ...

    def stop(self, folder: Path, grace: float) -> None:
        """Ask the job to end, and kill it if it has not after `grace` seconds."""
        ...


def write_record(job: Job, runner: str, **more: Any) -> None:
    """Clear the folder of the last job's results, and describe this one."""
    job.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for stale in (supervisor.EXIT, supervisor.LOG, supervisor.PID, supervisor.BEGUN):
        (job.folder / stale).unlink(missing_ok=True)
    record = {"runner": runner, "command": job.command, "cwd": str(job.cwd), "env": dict(job.env), **more}
    (job.folder / supervisor.JOB).write_text(json.dumps({"version": supervisor.FORMAT_VERSION, **record}))


def read_record(folder: Path, name: str = supervisor.JOB) -> dict[str, Any]:
    """Read one of the JSON files in a job's folder. The result is empty if the file is missing or damaged."""
    try:
        return dict(json.loads((folder / name).read_text()))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, TypeError, RecursionError):
        return {}


def read_exit(folder: Path) -> dict[str, Any]:
    """How the job ended. Empty where that record is missing or damaged."""
    end = read_record(folder, supervisor.EXIT)
    has_times = all(isinstance(value, int | float) for value in (end.get("time"), end.get("last_output", 0)))
    return end if has_times and isinstance(end.get("exit_code"), int) else {}


def job_id(folder: Path) -> str:
    """A short name for the job in this folder, with which Docker and Slurm label it."""
    import hashlib  # It loads OpenSSL, which a local job has no use for.

    return hashlib.sha256(bytes(folder.resolve())).hexdigest()[:12]


def outermost(paths: Iterable[Path], mounted: list[Path]) -> list[Path]:
    """The paths that need a mount: those inside no other of `paths`, and inside none that is mounted already."""
    kept: list[Path] = []
    for path in sorted(set(paths)):
        if not any(path.is_relative_to(outer) for outer in (*mounted, *kept)):
            kept.append(path)
    return kept


def mount_for(file: Path) -> Path:
    """What to mount so that a container sees a file.

    That is its folder, so that an edit shows inside. But it is the file alone in a folder such as /tmp, which would
    hide the container's own.
    """
    return file.parent if len(file.parent.parts) > 2 and file.parent != Path.home() else file


def wait_until(condition: Callable[[], object], seconds: float, every: float = 0.01) -> bool:
    """Poll until a condition holds. Returns False if it still does not after `seconds`."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(every)
    return True


def poll_delay(waited: float, shortest: float, longest: float) -> float:
    """How many seconds to sleep before the next poll. The longer the wait has been, the rarer the polls."""
    return min(shortest + waited / 50, longest)
