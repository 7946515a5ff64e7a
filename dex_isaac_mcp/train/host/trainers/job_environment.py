"""Where a training job runs: its runner, its device, its Python, and what is installed there."""

import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field, replace
from pathlib import Path
from typing import Any

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.job_needs import job_env, job_reads
from dex_isaac_mcp.config.task_names import split_task_file
from dex_isaac_mcp.core.cores import usable_cores
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, StartError, short_repr
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.runners.apptainer import inside_image
from dex_isaac_mcp.runners.base import Job, Runner, Tick, read_record
from dex_isaac_mcp.runners.docker import has_image, image_of
from dex_isaac_mcp.runners.registry import get_runner
from dex_isaac_mcp.settings import CONTAINER_WORKDIR, LAUNCH, Settings, SlurmSettings
from dex_isaac_mcp.train.host.runs import output
from dex_isaac_mcp.train.tools.tasks import IsaacLabRelease

_SECONDS_TO_BEGIN = 120
_SECONDS_TO_LIST_TASKS = 600
_LINES_IN_ERRORS = 25
_CORES_PER_JOB = 2


@frozen
class Inventory:
    """The trainers and tasks that a job's Python has, as `train.external.inventory` finds them.

    Attributes:
        isaaclab: Isaac Lab's major version, if it is installed.
        root: Isaac Lab's checkout.
        tasks: The task names, by the name of their trainer.
        modules: For each task of an Isaac Lab extension, the package that registers it.
        flags: By trainer and task, the flags without which Isaac Lab's script cannot start that task.
    """

    isaaclab: int | None = None
    root: str | None = None
    mjlab: bool = False
    tasks: dict[str, list[str]] = field(default_factory=dict)
    modules: dict[str, str] = field(default_factory=dict)
    flags: dict[str, dict[str, list[str]]] = field(default_factory=dict)

    @property
    def release(self) -> IsaacLabRelease:
        """The release of Isaac Lab to export a task for."""
        return "3.0" if self.isaaclab == 3 else "2.3"


@frozen
class JobEnvironment:
    """A runner and a device, with the settings under which jobs are made and submitted there.

    Attributes:
        device: "cpu", "cuda:N", or None for the trainer's own choice.
    """

    settings: Settings
    runner_name: str
    device: str | None = None
    sbatch_args: tuple[str, ...] = ()

    @property
    def runner(self) -> Runner:
        return get_runner(self.runner_name, self.settings, self.settings.train.service, self.sbatch_args)

    @property
    def has_image(self) -> bool:
        """Whether the job runs in an Apptainer image under Slurm."""
        return self.runner_name == "slurm" and bool(self.settings.slurm.image)

    @property
    def in_container(self) -> bool:
        return self.runner_name == "compose" or self.has_image

    @property
    def python(self) -> str:
        """The job's Python: ISAAC_MCP_PYTHON, or a placeholder that the supervisor replaces with its own."""
        python = self.settings.python
        if self.in_container or not python:
            return supervisor.PYTHON
        if not (Path(python).is_file() and os.access(python, os.X_OK)):
            raise BadArgumentError(f"ISAAC_MCP_PYTHON is {python}, which is not a program", "Give its full path.")
        return python

    @property
    def workdir(self) -> Path:
        return self.settings.train.workdir or (CONTAINER_WORKDIR if self.in_container else self.settings.home)

    @property
    def gpu_index(self) -> str:
        """The N of "cuda:N". It is empty for any other device."""
        return (self.device or "").partition(":")[2]

    @property
    def side_by_side(self) -> int:
        """How many training jobs to submit at once. Slurm queues its own, and one job may fill a GPU's memory."""
        if self.runner_name == "slurm":
            return limits.PARALLEL_TRIALS
        may_use_gpu = self.device != "cpu" and (self.device or _has_gpu())
        return 1 if may_use_gpu else max(1, usable_cores() // _CORES_PER_JOB)

    def built_in_python(self, inventory: Inventory) -> str:
        """Choose the built-in trainer's Python. That of Isaac Lab or mjlab has a MuJoCo that is too old for it."""
        if (inventory.isaaclab or inventory.mjlab) and not self.in_container:
            return sys.executable
        return self.python

    def on_cpu_if_no_gpu(self) -> "JobEnvironment":
        """Choose the CPU for a local job on a machine with no GPU, where Isaac Lab's and mjlab's scripts would fail."""
        if self.runner_name == "local" and not (self.device or _has_gpu()):
            return replace(self, device="cpu")
        return self

    def device_variables(self) -> dict[str, str]:
        """Select the device for a script whose flag for it is not known. Under Slurm, the choice of GPU is Slurm's."""
        if self.device is None or (self.runner_name == "slurm" and self.device != "cpu"):
            return {}
        return {"CUDA_VISIBLE_DEVICES": self.gpu_index}

    def import_path_for(self, task: str) -> str:
        """Give the ISAAC_MCP_TRAIN_PATH under which a job can import the module that a task names."""
        return with_task_module(task, self.settings).train.path

    def job(self, folder: Path, command: Sequence[str], env: Mapping[str, str] = {}, files: Sequence[Path] = ()) -> Job:
        """Describe a job for the runner. `files` are those that it reads, for a container to mount."""
        settings = self.settings
        settings.home.mkdir(parents=True, exist_ok=True)
        if not (self.in_container or self.workdir.is_dir()):
            raise NotFoundError(f"the working folder {self.workdir} does not exist", "Check ISAAC_MCP_TRAIN_WORKDIR.")
        variables = job_env(settings)
        if settings.accept_eula:
            variables["OMNI_KIT_ACCEPT_EULA"] = "YES"
        if not settings.telemetry:
            variables["OMNI_TELEMETRY_DISABLE_ANONYMOUS_DATA"] = "1"
        writes = [settings.logs]
        if settings.train.workdir and self.workdir.is_dir() and len(self.workdir.parts) > 2:
            writes.append(self.workdir)
        modules = [path for import_folder in _import_folders(settings) for path in _modules_in(import_folder)]
        job = Job(
            folder=folder,
            command=tuple(command),
            cwd=self.workdir,
            env={**variables, "ISAAC_MCP_RUN_DIR": str(folder), **env},
            reads=job_reads([*files, *modules]),
            writes=tuple(writes),
            gpu=self.device != "cpu",
        )
        return inside_image(job, settings) if self.has_image else job

    def submit(self, job: Job, tick: Tick) -> None:
        """Return once the job has begun or is in Slurm's queue. Otherwise raise, and leave nothing running."""
        runner = self.runner
        deadline = time.monotonic() + _SECONDS_TO_BEGIN
        begun = job.folder / supervisor.BEGUN
        runner.start(job, tick)
        try:
            while runner.name != "slurm" and not begun.exists():
                has_failed = time.monotonic() > deadline or not runner.is_running(job.folder)
                if has_failed and not begun.exists():  # A short job may have begun and ended since the last check.
                    details = output.tail(job.folder / supervisor.LOG, _LINES_IN_ERRORS)
                    hint = 'The job\'s output is below. On a machine with no GPU, give device="cpu".'
                    raise StartError(f"the {runner.name} runner could not start the job", hint, details)
                time.sleep(0.02)
        except BaseException:
            runner.stop(job.folder, 1)
            raise

    def inventory(self, tick: Tick, thorough: bool = False) -> Inventory | None:
        """List what the job's Python has. None for an Apptainer image that cannot be run on this machine.

        Args:
            thorough: Import the task packages instead of reading their source, which takes seconds.
        """
        if self.has_image and not shutil.which("apptainer"):
            return None
        environment = replace(self, device="cpu")
        self.settings.cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="inventory-", dir=self.settings.cache) as name:
            folder = Path(name)
            deadline = time.monotonic() + _SECONDS_TO_LIST_TASKS
            command = [self.python, str(LAUNCH), "train.external.inventory", name]
            if thorough:
                command.append("--thorough")
            job = environment.job(folder, command)
            if self.runner_name == "slurm":  # It runs on the login node, and does not wait in the queue.
                environment = replace(environment, runner_name="local")
            environment.submit(job, tick)
            try:
                while environment.runner.is_running(folder) and time.monotonic() < deadline:
                    tick("looking at what is installed")
                    time.sleep(0.03)
            finally:
                environment.runner.stop(folder, 1)
            listing = read_record(folder, "inventory.json")
            if not listing:
                details = output.tail(folder / supervisor.LOG, _LINES_IN_ERRORS)
                raise StartError("the trainer's Python could not list its tasks", "Its output is below.", details)
        return Inventory(**listing)

    def isaac_lab_inventory(self, tick: Tick) -> Inventory:
        """List what the job's Python has. An image that cannot be inspected is taken to hold Isaac Lab 2."""
        self.require_image()
        return self.inventory(tick) or Inventory(isaaclab=2)

    def require_image(self) -> None:
        """Refuse an Apptainer image that is missing, and a build of the compose image without the user's consent.

        That build fetches NVIDIA's image.
        """
        settings = self.settings
        if self.runner_name == "compose" and not has_image(image_of(settings, settings.train.service)):
            settings.require_licence()
        if self.has_image and "://" not in settings.slurm.image and not Path(settings.slurm.image).exists():
            raise NotFoundError(f"the image {settings.slurm.image} does not exist", "Check ISAAC_MCP_SLURM_IMAGE.")

    def script(self, path: str) -> tuple[str, list[Path]]:
        """Find a user's script: its name for the job, and its file here, which a script in a container may lack."""
        candidates = [self.workdir / Path(path).expanduser()]
        if not self.in_container:
            candidates.append(Path(path).absolute())
        if file := next(filter(os.path.isfile, candidates), None):
            return str(file), [file]
        if not self.in_container:
            hint = f"Give its full path, or a path relative to {self.workdir}."
            raise NotFoundError(f"the script {path} does not exist", hint)
        return path, []


def choose_environment(
    settings: Settings,
    runner: str | None,
    wants_isaac: bool,
    device: int | str | None,
    sbatch_args: tuple[str, ...] = (),
) -> JobEnvironment:
    """Check a request's runner and device. With no runner given, Isaac without ISAAC_MCP_PYTHON means the container."""
    if not runner:
        needs_container = wants_isaac and settings.runner == "local" and not settings.python
        runner = "compose" if needs_container else settings.runner
    if sbatch_args and runner != "slurm":
        message = f"sbatch_args mean nothing to the {runner} runner"
        raise BadArgumentError(message, 'Give runner="slurm", or leave them out.')
    return JobEnvironment(settings, runner, _device_name(device), sbatch_args)


def recorded_environment(record: Mapping[str, Any], runner: str | None, settings: Settings) -> JobEnvironment:
    """Give the runner and the Python that a run was trained with, whatever the settings are now.

    Args:
        record: The run's launch.json. A run from elsewhere has none, and gets today's settings.
        runner: Another runner to use instead. The run's device and sbatch_args are then dropped.
    """
    recorded = record.get("settings")
    if not recorded:
        return choose_environment(settings, runner, settings.engine == "isaac", None)
    recorded_train = recorded["train"]
    train = settings.train._replace(path=recorded_train.get("path", ""))
    slurm = SlurmSettings(**recorded["slurm"])
    if runner is not None and runner != record["runner"]:
        python = settings.python or recorded["python"]
        return JobEnvironment(replace(settings, python=python, train=train, slurm=slurm), runner)
    workdir = Path(recorded_train["workdir"]) if recorded_train["workdir"] else None
    train = train._replace(service=recorded_train["service"], workdir=workdir)
    settings = replace(settings, python=recorded["python"], train=train, slurm=slurm)
    return JobEnvironment(settings, record["runner"], record["device"], tuple(record["sbatch_args"]))


def with_task_module(task: str, settings: Settings) -> Settings:
    """Add the current folder to the job's import path, if the module of a task `MODULE:ID` is found only there.

    A run records its settings, so its evaluations find the module from any folder.
    """
    package = "" if split_task_file(task) else task.rpartition(":")[0].partition(".")[0]
    folders = _import_folders(settings)
    if not package.isidentifier() or _has_package(folders, package) or not _has_package([Path.cwd()], package):
        return settings
    path = os.pathsep.join(map(str, [*folders, Path.cwd()]))
    return replace(settings, train=settings.train._replace(path=path))


def _device_name(device: int | str | None) -> str | None:
    text = "" if device is None else str(device).strip().lower()
    if text in ("", "cpu"):
        return text or None
    if match := re.fullmatch(r"(?:cuda:)?(\d\d?)", text):
        return f"cuda:{int(match[1])}"
    raise BadArgumentError(f"{short_repr(device)} is not a device", 'Give the index of a GPU, or "cpu".')


def _import_folders(settings: Settings) -> list[Path]:
    return [Path(entry) for entry in settings.train.path.split(os.pathsep) if entry]


def _has_package(folders: Iterable[Path], package: str) -> bool:
    paths = (folder / name for folder in folders for name in (package, f"{package}.py"))
    return any(map(os.path.exists, paths))  # Path.exists raises on a name that is too long.


def _modules_in(folder: Path) -> list[Path]:
    if not folder.is_absolute():
        return []
    return [*folder.glob("*.py"), *(path.parent for path in folder.glob("*/__init__.py"))]


def _has_gpu() -> bool:
    return any(Path("/dev", name).exists() for name in ("nvidiactl", "dxg"))
