"""Where a daemon runs, under which Python, and which files it must be able to see."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

from dex_isaac_mcp.config.job_needs import job_env, job_reads
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.errors import BadArgumentError, DependencyMissingError, UnsupportedError
from dex_isaac_mcp.protocol import address
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.runners.base import Job
from dex_isaac_mcp.runners.worker import RunWorker
from dex_isaac_mcp.runners.worker_request import WorkerRequest
from dex_isaac_mcp.settings import LAUNCH, PLANNER_PYTHON, Settings


@frozen
class PreflightRequest(WorkerRequest[list[str]]):
    """Asks a worker to read a robot as a daemon would, and to give the paths of the robot's files.

    Attributes:
        flags: The flags that the daemon will get.
        in_container: Whether the daemon will run in a container, which may have files that this machine lacks.
        python: The user's own Isaac Lab Python, if one is set.
    """

    handler = "sim.preflight:files_of"
    activity = "checking the robot"

    flags: tuple[str, ...]
    in_container: bool
    python: str | None


@frozen
class Placement:
    """The engine of a daemon, and the runner that starts it: `local` or `compose`."""

    settings: Settings
    engine: str
    runner: str

    @classmethod
    def choose(cls, settings: Settings, engine: str | None, runner: str | None) -> "Placement":
        """Fill in from the settings whatever the caller did not name.

        `isaac` runs in the container unless ISAAC_MCP_PYTHON is set. ISAAC_MCP_RUNNER=slurm applies only to training.
        """
        engine = engine or settings.engine
        if runner == "slurm":
            message = "the daemon cannot run under Slurm, because its socket must be on this machine"
            raise UnsupportedError(message, "Use the runner 'local' or 'compose'.")
        if not runner:
            in_container = (engine == "isaac" and not settings.python) or settings.runner == "compose"
            runner = "compose" if in_container else "local"
        return cls(settings, engine, runner)

    @property
    def is_kit_container(self) -> bool:
        """Whether this is Isaac in the container, which has Kit and needs a GPU."""
        return self.engine == "isaac" and self.runner == "compose"

    def has_window_by_default(self) -> bool:
        """Whether Kit opens its window when `gui` is not given. It does in the container, on a local display."""
        return self.is_kit_container and os.environ.get("DISPLAY", "").startswith(":")

    def files_of(self, flags: list[str], run_worker: RunWorker) -> list[Path]:
        """Read the robot in a worker, which raises any error in it, and give its files on this machine.

        A local `mujoco` or `physx` daemon would find an error just as soon and needs no mounts, so it gets no check.
        """
        if self.engine != "isaac" and self.runner == "local":
            return []
        self.settings.home.mkdir(parents=True, exist_ok=True)
        request = PreflightRequest(
            flags=(*flags, f"--engine={self.engine}"),
            in_container=self.runner == "compose",
            python=self.settings.python,
        )
        return [Path(file) for file in run_worker(request)]

    def job(self, flags: list[str], run_worker: RunWorker) -> Job:
        """Check that a daemon with these flags can start here, and describe the job that runs it."""
        settings = self.settings
        is_local = self.runner == "local"
        if self.is_kit_container:
            settings.require_licence()
        if self.engine == "physx" and is_local and not find_spec("sapien"):
            raise DependencyMissingError.of("the physx engine", "physx")
        python = settings.python if self.engine == "isaac" and is_local else None
        if python and not os.access(python, os.X_OK):
            hint = "Set it to the full path of the Python that has Isaac Lab."
            raise BadArgumentError(f"ISAAC_MCP_PYTHON is {python}, which is not a program", hint)
        flags = [*flags, f"--engine={self.engine}", f"--socket={settings.socket}", "--supervised"]
        if settings.sim:
            flags.append(f"--sim={settings.sim}")
        files = self.files_of(flags, run_worker)
        return Job(
            folder=address.run_folder(settings.socket),
            command=(python or supervisor.PYTHON, str(LAUNCH), "daemon", *flags),
            cwd=settings.home,
            env=job_env(settings) | ({PLANNER_PYTHON: sys.executable} if python else {}),
            reads=job_reads(files),
            writes=(settings.socket.parent,),
            gpu=self.is_kit_container,
            display=self.is_kit_container and _asks_for_view(flags),
        )


def _asks_for_view(flags: list[str]) -> bool:
    """Whether the flags turn the live view on. Of `--gui` and `--headless`, the last one counts."""
    switches = [flag for flag in flags if flag in ("--gui", "--headless")]
    return "--sliders" in flags or switches[-1:] == ["--gui"]
