"""Where a training job runs: its runner, its Python, and what is installed there."""

import os
import shutil
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from pathlib import Path

from dex_isaac_mcp.config.job_needs import job_env, job_reads
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, StartError
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.runners.apptainer import inside_image
from dex_isaac_mcp.runners.base import Job, Runner, Tick, read_record
from dex_isaac_mcp.runners.docker import has_image, image_of
from dex_isaac_mcp.runners.registry import get_runner
from dex_isaac_mcp.settings import CONTAINER_WORKDIR, LAUNCH, Settings
from dex_isaac_mcp.train.host.runs import output
from dex_isaac_mcp.train.host.trainers.modules import import_folders

_SECONDS_TO_BEGIN = 120
_SECONDS_TO_LOOK = 600


@frozen
class Inventory:
    """`isaaclab` is its major version and `root` its checkout. `tasks` are by profile.

    `modules` has the package that registers each task of an extension. `flags` has, by profile and task, those
    without which the stock script cannot start it.
    """

    isaaclab: int | None = None
    root: str | None = None
    mjlab: bool = False
    tasks: dict[str, list[str]] = field(default_factory=dict)
    modules: dict[str, str] = field(default_factory=dict)
    flags: dict[str, dict[str, list[str]]] = field(default_factory=dict)


@frozen
class JobEnvironment:
    """`device` is "cpu", "cuda:N", or None for the trainer's own choice."""

    settings: Settings
    runner_name: str
    device: str | None = None
    sbatch_args: tuple[str, ...] = ()

    @property
    def runner(self) -> Runner:
        return get_runner(self.runner_name, self.settings, self.settings.train.service, self.sbatch_args)

    @property
    def has_image(self) -> bool:
        return self.runner_name == "slurm" and bool(self.settings.slurm.image)

    @property
    def in_container(self) -> bool:
        return self.runner_name == "compose" or self.has_image

    @property
    def python(self) -> str:
        if self.in_container or not self.settings.python:
            return supervisor.PYTHON
        if not (Path(python := self.settings.python).is_file() and os.access(python, os.X_OK)):
            raise BadArgumentError(f"ISAAC_MCP_PYTHON is {python}, which is not a program", "Give its full path.")
        return python

    @property
    def workdir(self) -> Path:
        return self.settings.train.workdir or (CONTAINER_WORKDIR if self.in_container else self.settings.home)

    def job(self, folder: Path, command: Sequence[str], env: Mapping[str, str] = {}, files: Sequence[Path] = ()) -> Job:
        """`files` are those that it reads, for a container to mount."""
        settings = self.settings
        settings.home.mkdir(parents=True, exist_ok=True)
        if not (self.in_container or self.workdir.is_dir()):
            raise NotFoundError(f"the working folder {self.workdir} does not exist", "Check ISAAC_MCP_TRAIN_WORKDIR.")
        ours = job_env(settings)
        ours |= {"OMNI_KIT_ACCEPT_EULA": "YES"} if settings.accept_eula else {}
        ours |= {} if settings.telemetry else {"OMNI_TELEMETRY_DISABLE_ANONYMOUS_DATA": "1"}
        own_workdir = settings.train.workdir and self.workdir.is_dir() and len(self.workdir.parts) > 2
        imported = [path for folder in import_folders(settings) for path in _modules_in(folder)]
        job = Job(
            folder=folder,
            command=tuple(command),
            cwd=self.workdir,
            env={**ours, "ISAAC_MCP_RUN_DIR": str(folder), **env},
            reads=job_reads([*files, *imported]),
            writes=(settings.logs, *[self.workdir] * bool(own_workdir)),
            gpu=self.device != "cpu",
        )
        return inside_image(job, settings) if self.has_image else job

    def submit(self, job: Job, tick: Tick) -> None:
        """Returns once it has begun, or is in Slurm's queue. Otherwise it raises, and nothing is left running."""
        runner, deadline = self.runner, time.monotonic() + _SECONDS_TO_BEGIN
        runner.start(job, tick)
        try:
            while runner.name != "slurm" and not (job.folder / supervisor.BEGUN).exists():
                is_late = time.monotonic() > deadline
                if (is_late or not runner.is_running(job.folder)) and not (job.folder / supervisor.BEGUN).exists():
                    details = output.tail(job.folder / supervisor.LOG, 25)
                    hint = 'Its output is below. On a machine with no GPU, give device="cpu".'
                    raise StartError(f"the {runner.name} runner could not start the job", hint, details)
                time.sleep(0.02)
        except BaseException:
            runner.stop(job.folder, 1)
            raise

    def inventory(self, tick: Tick, thorough: bool = False) -> Inventory | None:
        """None where it cannot be had from here. A thorough one imports the task packages, which takes seconds."""
        if self.has_image and not shutil.which("apptainer"):
            return None
        here = replace(self, device="cpu")
        self.settings.cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="inventory-", dir=self.settings.cache) as name:
            folder, deadline = Path(name), time.monotonic() + _SECONDS_TO_LOOK
            command = [self.python, str(LAUNCH), "train.external.inventory", name, *["--thorough"] * thorough]
            job = here.job(folder, command)
            here = replace(here, runner_name="local") if self.runner_name == "slurm" else here
            here.submit(job, tick)
            try:
                while here.runner.is_running(folder) and time.monotonic() < deadline:
                    tick("looking at what is installed")
                    time.sleep(0.03)
            finally:
                here.runner.stop(folder, 1)
            if not (found := read_record(folder, "inventory.json")):
                details = output.tail(folder / supervisor.LOG, 25)
                raise StartError("the trainer's Python could not list its tasks", "Its output is below.", details)
        return Inventory(**found)

    def require_image(self) -> None:
        """Building the compose image fetches NVIDIA's, so that needs the user's consent."""
        settings = self.settings
        if self.runner_name == "compose" and not has_image(image_of(settings, settings.train.service)):
            settings.require_licence()
        if self.has_image and "://" not in settings.slurm.image and not Path(settings.slurm.image).exists():
            raise NotFoundError(f"the image {settings.slurm.image} does not exist", "Check ISAAC_MCP_SLURM_IMAGE.")

    def script(self, path: str) -> tuple[str, list[Path]]:
        """A user's script as the job must name it, and its file on this machine. In a container it may have none."""
        candidates = (self.workdir / Path(path).expanduser(), *[Path(path).absolute()] * (not self.in_container))
        if found := next(filter(os.path.isfile, candidates), None):
            return str(found), [found]
        if not self.in_container:
            raise NotFoundError(f"the script {path} does not exist", f"Give its full path, or one from {self.workdir}.")
        return path, []


def _modules_in(folder: Path) -> list[Path]:
    if not folder.is_absolute():
        return []
    return [*folder.glob("*.py"), *(path.parent for path in folder.glob("*/__init__.py"))]
