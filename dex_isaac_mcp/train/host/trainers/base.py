"""The base class of trainers, and what their methods take and give."""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.errors import UnsupportedError
from dex_isaac_mcp.train.host.trainers.libraries import Library, StepScale

if TYPE_CHECKING:  # Listing runs needs the trainers, but must not load what starts a job.
    from dex_isaac_mcp.runners.base import Job, Tick
    from dex_isaac_mcp.train.host.runs.saved_config import SavedConfig
    from dex_isaac_mcp.train.host.runs.store import Run
    from dex_isaac_mcp.train.host.trainers.job_environment import Inventory, JobEnvironment
    from dex_isaac_mcp.train.host.worker_requests import ExportedPackage
    from dex_isaac_mcp.train.tools.policies import CheckpointCommand
    from dex_isaac_mcp.train.tools.runs import Start

USE_OWN_EVAL_SCRIPT = "Give train_eval your own `script`, or set ISAAC_MCP_EVAL_SCRIPT."


class TrainingJob(NamedTuple):
    """What a trainer needs to write the command of a training run, or of an audit of its task.

    Attributes:
        folder: The job's own folder.
        robot_file: The robot JSON in that folder, for a built-in robot task.
        task_file: The copy in that folder of the file that defines the task.
        robot_model_files: The files that the robot's model consists of.
        steps_before: For a resumed run, the steps that each env had taken by its checkpoint.
        package: The task, where it has been exported for Isaac Lab.
    """

    request: "Start"
    environment: "JobEnvironment"
    inventory: "Inventory"
    folder: Path
    robot_file: Path | None = None
    task_file: Path | None = None
    robot_model_files: Sequence[Path] = ()
    steps_before: int = 0
    package: "ExportedPackage | None" = None


class ReplayJob(NamedTuple):
    """What a trainer needs to write the command that runs a checkpoint, to score it or to show it.

    Attributes:
        run: The run whose task is used.
        source: The run that trained the checkpoint, if train_start began it.
        checkpoint: The copy that the job will be given of the file `original`.
        folder: The job's own folder, which does not exist yet.
        outputs: The flags of `train.job_outputs`, which say what the job is to make.
        engine: The engine to run it on, if that is not the trainer's own.
        without: The keys of the run's overrides that the env is to be made without.
    """

    request: "CheckpointCommand"
    environment: "JobEnvironment"
    run: "Run"
    source: "Run | None"
    checkpoint: Path
    original: Path
    folder: Path
    outputs: Sequence[str]
    without: Sequence[str]
    episodes: int
    tick: "Tick"
    engine: str | None = None


@frozen
class JobCommand:
    """A command line, with all else that its job needs.

    Attributes:
        files: The files that it reads, for a container to mount.
        code_folders: Where the user's code is, so that the run can record its git commit.
        own_files: Files to write into the job's folder, by their paths from there.
        needs_our_python: It runs under this process's Python, and so never in a container.
        on_cpu: It needs no GPU, whatever the run's device.
        workdir: The working folder that it needs instead of the usual one.
        has_run_name: The trainer is told the run's name, and so puts it in the name of its log folder.
        announces_end: The trainer always prints a line when training is complete.
    """

    words: list[str]
    env: dict[str, str] = field(default_factory=dict)
    files: Sequence[Path] = ()
    code_folders: Sequence[Path] = ()
    own_files: Mapping[str, bytes] = field(default_factory=dict)
    needs_our_python: bool = False
    on_cpu: bool = False
    workdir: Path | None = None
    has_run_name: bool = True
    announces_end: bool = False

    def fitting(self, environment: "JobEnvironment") -> "JobEnvironment":
        """The environment to submit this command to: the given one, or this machine if that cannot run it."""
        if self.needs_our_python and environment.in_container:
            return replace(environment, runner_name="local", sbatch_args=())
        return environment

    def to_job(self, environment: "JobEnvironment", folder: Path, more_files: Sequence[Path] = ()) -> "Job":
        """Make the job that runs this command in an environment, and keeps its records in `folder`."""
        if self.on_cpu:
            environment = replace(environment, device="cpu")
        if self.workdir:
            train = environment.settings.train._replace(workdir=self.workdir)
            environment = replace(environment, settings=replace(environment.settings, train=train))
        return environment.job(folder, self.words, self.env, [*self.files, *more_files])


class Trainer:
    """All that differs between trainers. This class itself stands for the unknown trainer of a run from elsewhere.

    Attributes:
        name: As `profile` gives it, and as launch.json stores it.
        library: The library whose checkpoints it loads. None where it may load any.
        engine: The simulator that it trains in. None where that is not known.
        package: What must be installed in its Python, for a trainer whose tasks an `Inventory` lists.
        default_seed: The seed of a run that is given none, where that is known beforehand.
        takes_robot: Whether `robot` can choose the robot of its tasks.
        is_always_steerable: Whether each of its runs has a live session.
        logs_in_run_folder: Whether it writes its metrics and checkpoints straight into the run's own folder.
        overrides_are_knobs: Whether an override has the name of its live knob, and wins over what a checkpoint holds.
        uses_library_loop: Whether the library's own loop does the training, and so decides when to save.
        uses_eval_script_setting: Whether ISAAC_MCP_EVAL_SCRIPT applies to its runs.
        is_played_by_isaac_lab: Whether its checkpoints are run by Isaac Lab's `play` script for their library.
        is_users_script: Whether it is the user's own script, of which nothing is known but its flags.
        can_evaluate: Whether its checkpoints may be evaluated with no evaluation script of the user's.
        can_audit: Whether `audit_command` is implemented.
        can_distribute: Whether it can be started in several processes through torch.distributed.run.
        can_distribute_on_cpu: Whether those processes can do without GPUs.
    """

    name = ""
    library: Library | None = None
    engine: str | None = None
    package: str | None = None
    default_seed: int | None = None
    takes_robot = False
    is_always_steerable = False
    logs_in_run_folder = False
    overrides_are_knobs = False
    uses_library_loop = True
    uses_eval_script_setting = True
    is_played_by_isaac_lab = True
    is_users_script = False
    can_evaluate = True
    can_audit = False
    can_distribute = False
    can_distribute_on_cpu = False

    def has_user_code(self, task: str) -> bool:
        """Whether a task of this trainer may be defined by code that the user edits."""
        return True

    def with_default_device(self, environment: "JobEnvironment") -> "JobEnvironment":
        """Give the environment with the device that this trainer is to use if the request names none."""
        return environment

    def train_command(self, job: TrainingJob) -> JobCommand:
        """Write the command that trains a policy."""
        raise NotImplementedError

    def audit_command(self, job: TrainingJob, flags: Sequence[str]) -> JobCommand:
        """Write the command that plays untrained policies on a task. `flags` are those of `train.job_outputs`."""
        raise NotImplementedError

    def replay_command(self, job: ReplayJob) -> JobCommand:
        """Write the command that runs a checkpoint."""
        raise cannot_replay(self.name)

    def export_command(self, job: ReplayJob) -> JobCommand:
        """Write the command that exports a checkpoint."""
        return self.replay_command(job)

    def step_scale(self, run: "Run", saved: "SavedConfig") -> StepScale | None:
        """Tell how a run's checkpoint numbers relate to its iterations. None where that is not known."""
        return None

    def resumed_num_envs(self, record: Mapping[str, Any], saved: "SavedConfig") -> int | None:
        """Give the `num_envs` with which to resume a run. None leaves it to the task, as in that run."""
        return record.get("num_envs")


def cannot_replay(maker: str) -> UnsupportedError:
    """Make the error for a checkpoint that none of the trainers can run. `maker` is its trainer or library."""
    return UnsupportedError(f"the workbench has no script that runs a checkpoint of {maker}", USE_OWN_EVAL_SCRIPT)


def flags_with_values(flags: Mapping[str, object]) -> list[str]:
    """Write each flag followed by its value, leaving out those whose value is None."""
    words = []
    for flag, value in flags.items():
        if value is not None:
            words += [flag, str(value)]
    return words


def standard_flags(request: "Start") -> list[str]:
    """Write the flags that the built-in trainer, Isaac Lab's scripts and a user's script all take."""
    names = ("num_envs", "seed", "max_iterations", "checkpoint")
    return flags_with_values({f"--{name}": getattr(request, name) for name in names})
