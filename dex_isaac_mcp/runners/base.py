"""What every runner does."""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from dex_isaac_mcp.runners import supervisor

Tick = Callable[[str], None]
"""Is told what a slow start is doing. It raises to cancel."""


@dataclass(frozen=True)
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
        """Raises where that cannot be known."""
        ...

    def stop(self, folder: Path, grace: float) -> None:
        """Ask the job to end, and kill it if it has not after `grace` seconds."""
        ...


def write_record(job: Job, runner: str, **more: Any) -> None:
    """Clear the folder of the last job's results, and describe this one."""
    job.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for stale in (supervisor.EXIT, supervisor.LOG, supervisor.PID):
        (job.folder / stale).unlink(missing_ok=True)
    record = {"runner": runner, "command": job.command, "cwd": str(job.cwd), "env": dict(job.env), **more}
    (job.folder / supervisor.JOB).write_text(json.dumps({"version": supervisor.FORMAT_VERSION, **record}))


def read_record(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / supervisor.JOB).read_text()))
    except (FileNotFoundError, ValueError):
        return {}


def wait_until(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return bool(met)
