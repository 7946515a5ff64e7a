"""What every runner does."""

import json
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol

from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.runners import supervisor

Tick = Callable[[str], None]
"""Is told what a slow start is doing. It raises to cancel."""


@frozen
class Job:
    """`command` never goes through a shell; `supervisor.PYTHON` in it stands for the Python of where it runs.

    `env` is added to the environment there. The rest matters only in a container: `reads` and `writes` are paths
    outside HOME that the job needs.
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
    """A job outlives the process that started it, and any later process can find it by its folder."""

    name: str

    def start(self, job: Job, tick: Tick) -> None: ...

    def is_running(self, folder: Path) -> bool:
        """A queued job counts. Raises where that cannot be known."""
        ...

    def queued_for(self, folder: Path) -> str | None:
        """What a job that has not begun is waiting for."""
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
    try:
        return dict(json.loads((folder / name).read_text()))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, TypeError, RecursionError):
        return {}


def read_exit(folder: Path) -> dict[str, Any]:
    """How the job ended. Empty where that record is missing or damaged."""
    end = read_record(folder, supervisor.EXIT)
    has_times = all(isinstance(each, int | float) for each in (end.get("time"), end.get("last_output", 0)))
    return end if has_times and isinstance(end.get("exit_code"), int) else {}


def job_id(folder: Path) -> str:
    import hashlib  # It loads OpenSSL, which a local job has no use for.

    return hashlib.sha256(bytes(folder.resolve())).hexdigest()[:12]


def outermost(paths: Iterable[Path], mounted: list[Path]) -> list[Path]:
    """Those that are inside no other, and inside none that is mounted already."""
    kept: list[Path] = []
    for path in sorted(set(paths)):
        if not any(path.is_relative_to(outer) for outer in (*mounted, *kept)):
            kept.append(path)
    return kept


def mount_for(file: Path) -> Path:
    """Its folder, so that an edit shows inside. But a folder such as /tmp would hide the container's own."""
    return file.parent if len(file.parent.parts) > 2 and file.parent != Path.home() else file


def wait_until(condition: Callable[[], object], seconds: float, every: float = 0.01) -> bool:
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(every)
    return bool(met)
