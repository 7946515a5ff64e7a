"""Where a daemon runs, under which Python, and what it must be able to see."""

import os
from importlib.util import find_spec
from pathlib import Path

from dex_isaac_mcp.config.job_needs import job_env, job_reads
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.errors import (
    BadArgumentError,
    DependencyMissingError,
    UnsupportedError,
)
from dex_isaac_mcp.protocol import address
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.runners.base import Job
from dex_isaac_mcp.runners.worker import Ask
from dex_isaac_mcp.settings import LAUNCH, Settings


@frozen
class Placement:
    settings: Settings
    engine: str
    runner: str

    @classmethod
    def choose(cls, settings: Settings, engine: str | None, runner: str | None) -> "Placement":
        """`isaac` with no PYTHON means the container. The setting RUNNER=slurm is for training alone."""
        engine = engine or settings.engine
        if runner == "slurm":
            raise UnsupportedError(
                "the daemon cannot run under Slurm: its socket is local", "Use 'local' or 'compose'."
            )
        in_container = (engine == "isaac" and not settings.python) or settings.runner == "compose"
        return cls(settings, engine, runner or ("compose" if in_container else "local"))

    @property
    def is_kit_container(self) -> bool:
        return (self.engine, self.runner) == ("isaac", "compose")

    def has_window_by_default(self) -> bool:
        return self.is_kit_container and os.environ.get("DISPLAY", "").startswith(":")

    def files_of(self, flags: list[str], ask: Ask) -> list[Path]:
        """The robot's files on this machine. It is read here first, unless the daemon would read it just as soon."""
        if self.engine != "isaac" and self.runner == "local":
            return []
        self.settings.home.mkdir(parents=True, exist_ok=True)
        request = {
            "flags": [*flags, f"--engine={self.engine}"],
            "in_container": self.runner == "compose",
            "python": self.settings.python,
        }
        return list(map(Path, ask("sim.preflight", request)))

    def job(self, flags: list[str], ask: Ask) -> Job:
        settings = self.settings
        if self.is_kit_container:
            settings.require_licence()
        if (self.engine, self.runner) == ("physx", "local") and not find_spec("sapien"):
            raise DependencyMissingError.of("the physx engine", "physx")
        python = settings.python if (self.engine, self.runner) == ("isaac", "local") else None
        if python and not os.access(python, os.X_OK):
            hint = "Give the full path of the Python that has Isaac Lab."
            raise BadArgumentError(f"ISAAC_MCP_PYTHON is {python}, which is not a program", hint)
        flags = [*flags, f"--engine={self.engine}", f"--socket={settings.socket}", "--supervised"]
        files = self.files_of(flags, ask)
        views = [flag for flag in flags if flag in ("--gui", "--headless")]
        return Job(
            folder=address.run_folder(settings.socket),
            command=(python or supervisor.PYTHON, str(LAUNCH), "daemon", *flags),
            cwd=settings.home,
            env=job_env(settings),
            reads=job_reads(files),
            writes=(settings.socket.parent,),
            gpu=self.is_kit_container,
            display=self.is_kit_container and ("--sliders" in flags or views[-1:] == ["--gui"]),
        )
