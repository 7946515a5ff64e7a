"""What every runner does."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True)
class Job:
    """`command` never goes through a shell. `env` is added to the runner's own environment."""

    folder: Path
    command: tuple[str, ...]
    cwd: Path
    env: Mapping[str, str]


class Runner(Protocol):
    """A job outlives the process that started it, and any later process can find it by its folder."""

    def start(self, job: Job) -> None: ...

    def is_running(self, folder: Path) -> bool: ...

    def stop(self, folder: Path, grace: float) -> None:
        """Ask the job to end, and kill it if it has not after `grace` seconds."""
        ...
