"""What the host asks of the training feature's workers, and what they answer."""

from collections.abc import Sequence
from dataclasses import field
from pathlib import Path

from dex_isaac_mcp.config.task_names import EXPORTED
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.runners.worker_request import WorkerRequest
from dex_isaac_mcp.train.tools.metrics import Difference
from dex_isaac_mcp.train.tools.tasks import InitTask, IsaacLabRelease, TaskFile


@frozen
class ReadParameters(WorkerRequest[dict[str, str]]):
    """Read a run's saved YAML and JSON files into dotted keys, with their values as text."""

    handler = "train.parameters:read_parameters"
    activity = "reading the run's saved parameters"

    files: list[str]


@frozen
class RunParameters:
    """One run of a comparison: what it was launched with, and the files in which its trainer saved the rest."""

    name: str
    launch: dict[str, object]
    files: list[str]


@frozen
class ParameterDifferences:
    """The parameters that are not the same in all runs, and a warning for each file that could not be compared."""

    differences: list[Difference]
    warnings: list[str]


@frozen
class CompareParameters(WorkerRequest[ParameterDifferences]):
    """Find the parameters that differ between runs."""

    handler = "train.parameters:compare_parameters"
    activity = "comparing the runs' parameters"

    runs: list[RunParameters]


@frozen
class PlotLine:
    """One curve of a plot.

    Attributes:
        non_finite: The x of points that are NaN or infinite. They are marked at the top of the panel.
        rolled_back: The parts of the curve that a rollback undid. They are drawn faintly.
    """

    label: str
    x: Sequence[float]
    y: Sequence[float]
    non_finite: Sequence[float] = ()
    rolled_back: Sequence["PlotLine"] = ()


@frozen
class PlotPanel:
    """One pair of axes of a plot.

    Attributes:
        marks: Live changes, each as the x after which it was made and the kind of its event.
        replaced: Curves from before a restart. They are drawn in grey.
    """

    title: str
    lines: Sequence[PlotLine]
    x_label: str = "step"
    marks: Sequence[tuple[float, str]] = ()
    replaced: Sequence[PlotLine] = ()


@frozen
class DrawPlot(WorkerRequest[None]):
    """Draw panels into the PNG file `path`. With an empty title, each panel gets a legend."""

    handler = "train.plot:draw_plot"
    activity = "drawing the plot"

    title: str
    panels: Sequence[PlotPanel]
    path: str


@frozen
class ReadWandbRun(WorkerRequest[None]):
    """Read a W&B run's scalars into the metrics digest at `digest_path`.

    Attributes:
        source: The path of an offline run's .wandb file; or, with `is_online`, ENTITY/PROJECT/RUN_ID.
    """

    handler = "train.wandb_history:read_wandb_run"
    activity = "reading the W&B run"

    source: str
    is_online: bool
    digest_path: str


@frozen
class BuiltInTasks:
    """The built-in trainer's tasks. `overrides` maps KEY=DEFAULT to its meaning, for a task that was named in full."""

    names: list[str]
    overrides: dict[str, str]
    notes: list[str]


@frozen
class ListBuiltInTasks(WorkerRequest[BuiltInTasks]):
    """List every task that the built-in trainer can make, and describe those whose names contain `match`."""

    handler = "train.ppo.list_tasks:list_tasks"
    activity = "listing the built-in trainer's tasks"

    match: str


@frozen
class CheckedTask:
    """What making one env of a task found. For a Gymnasium task, all but `task` are empty.

    Attributes:
        task: The task's name, in its proper letter case.
        files: Those that the robot's model consists of.
        gains: The robot's gains, by name, in the form that the daemon's status gives them.
        metrics: All that an episode gives.
        choices: What the task worked out from the robot.
    """

    task: str
    files: Sequence[str] = ()
    warnings: Sequence[str] = ()
    gains: dict[str, object] = field(default_factory=dict)
    metrics: Sequence[str] = ()
    choices: Sequence[str] = ()


@frozen
class CheckTask(WorkerRequest[CheckedTask]):
    """Make one env of a built-in task as its job would, and raise what the job would raise.

    Attributes:
        task_copy: The file to read in place of a task's own.
        robot: The robot JSON, for a robot task.
        robot_origin: Where a robot that the user did not name came from, to be said in an error.
        device: The device to look for, where the job will run on this machine.
        is_job_python: Whether the job will run under the worker's own Python. Only then are torch, the device and the
            checkpoint checked.
    """

    handler = "train.ppo.check_task:check_task"
    activity = "checking the task"

    task: str
    overrides: Sequence[str]
    robot: dict[str, object] | None
    robot_origin: str | None
    num_envs: int | None
    checkpoint: str | None
    device: str | None
    is_job_python: bool
    task_copy: str | None = None


@frozen
class WriteTaskFile(WorkerRequest[TaskFile]):
    """Run task_init, whose command names a robot and has an absolute path if any."""

    handler = "train.task_file:write_task_file"
    activity = "trying the task on the robot"

    command: InitTask


@frozen
class ExportedPackage:
    """A task as a package for Isaac Lab.

    Attributes:
        checked: What trying the task here found.
        task_id: The id that the package `module` registers. `play_id` is that of the task as a policy is scored on it.
        files: Their content, by their paths from the project's folder.
        checkpoint: The path of the converted checkpoint among those, if there is one.
        terms: For each term, what it has become.
        differences: A sentence for each way in which the task is not the same there.
        settings: The keys of all the task's overrides.
        conditions: For a replay, how the task differs from the one that the checkpoint was trained on.
    """

    checked: CheckedTask
    module: str
    task_id: str
    play_id: str
    files: dict[str, bytes]
    checkpoint: str | None
    terms: dict[str, str]
    differences: list[str]
    settings: list[str]
    conditions: list[str]

    def job_files(self) -> dict[str, bytes]:
        """The files, by their paths from a job's folder."""
        return {f"{EXPORTED}/{name}": content for name, content in self.files.items()}

    def folder_in(self, job_folder: Path) -> Path:
        """The folder from which a job imports the package."""
        return job_folder / EXPORTED

    def checkpoint_in(self, job_folder: Path) -> Path:
        """Where a job finds the converted checkpoint."""
        return self.folder_in(job_folder) / str(self.checkpoint)


@frozen
class Replayed:
    """How a checkpoint is to be run again, as `ReplayConditions` has it."""

    launched: int | None
    without: Sequence[str]


@frozen
class WritePackage(WorkerRequest[ExportedPackage]):
    """Try a robot task, and export it as the package `module`. The fields that `CheckTask` has mean the same.

    Attributes:
        is_for_job: Whether a job is to run it. It then gets a manifest, and all that steering needs.
        replay: Given if `checkpoint` is to be scored or shown, and not trained on.
    """

    handler = "train.isaac_package.worker:write_package"
    activity = "exporting the task"

    task: str
    overrides: Sequence[str]
    robot: dict[str, object] | None
    module: str
    release: IsaacLabRelease
    robot_origin: str | None = None
    task_copy: str | None = None
    checkpoint: str | None = None
    fine_tune: bool = False
    is_for_job: bool = False
    replay: Replayed | None = None
