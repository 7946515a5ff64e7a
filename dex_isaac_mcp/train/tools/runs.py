"""Starting, following and stopping runs."""

from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.knob_values import Value
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.settings import EngineName, ProfileName, RunnerName

State = Literal["pending", "running", "succeeded", "failed", "stopped", "lost"]

DEFAULT_SEED = 42
"""The seed of a run of the built-in trainer that is given none."""


@frozen
class Resumed:
    run_name: str
    checkpoint: str
    num_envs: int | None = out("Null for the task's default, as in that run.")
    seed: int | None = out("Null for the task's default, as in that run.")
    max_iterations: int | None
    live_changes: dict[str, Value] = out("The knobs that are set again before the first iteration.")
    stage: str | None = out("Of its curriculum.", optional=True)


@frozen
class Started:
    run_name: str
    container: str = out("The container, the Slurm job or the process group.")
    task: str
    command: list[str]
    logs_dir: str
    run_dir: str
    runner: str
    profile: str
    robot: str | None = out(optional=True)
    resumed: Resumed | None = out(optional=True)
    warnings: list[str] | None = out(optional=True)


@frozen
class Start(Command, tool="train_start", host=True, result=Started, effect="write"):
    """Start a training run that outlives this server. Returns at once; follow it with train_wait."""

    task: str = arg(
        "From train_tasks, or MODULE:ID for one that your module registers. Needed unless `resume` is given.",
        "",
        fewest=1,
    )
    num_envs: int | None = arg("Parallel envs.", None, low=1, high=limits.ENVS)
    max_iterations: int | None = arg(
        "To run. With `resume`, by default those that the run had left.", None, low=1, high=limits.ITERATIONS
    )
    checkpoint: str | None = arg(
        "Weights to begin with: a file, or a run's name for its last. Nothing else of that run is taken: see `resume`.",
        None,
        fewest=1,
        is_path=True,
    )
    fine_tune: bool = arg("Drop the checkpoint's optimiser.", False)
    seed: int | None = arg("Random seed.", None, low=0, high=limits.SEED)
    run_name: str | None = arg("New; letters, digits, _ . -", None)
    extra_args: tuple[str, ...] = arg("Passed verbatim, as agent.learning_rate=3e-4.", ())
    device: int | str | None = arg('GPU index or "cpu".', None, low=0, high=63)
    robot: str | None = arg(
        "For Reach, Cube*. Default: the checkpoint's, or as loaded and tuned.", None, fewest=1, is_path=True
    )
    profile: ProfileName | None = arg("Trainer; skrl and rsl_rl are Isaac Lab's.", None)
    engine: EngineName | None = arg("isaac for Isaac Lab.", None)
    runner: RunnerName | None = arg("Where.", None)
    sbatch_args: tuple[str, ...] = arg("As --partition=a, --gpus=1, --time=60.", ())
    curriculum: str | None = arg("A JSON file, or terrain.", None, fewest=1, is_path=True)
    replay: str | None = arg("A run whose live changes to repeat.", None, fewest=1)
    resume: str | None = arg(
        "An ended run to go on with, under a new name: from its last checkpoint, with its task, arguments, live "
        "changes and curriculum stage. Other arguments that you give replace its own.",
        None,
        fewest=1,
    )
    processes: int | None = arg(
        "Training processes on each node, one for each GPU; num_envs is for each. For Isaac Lab and your own script.",
        None,
        low=1,
        high=64,
    )
    nodes: int | None = arg("Slurm nodes to train on, each with `processes`.", None, low=1, high=1024)


@frozen
class RunCommand(Command):
    run_name: str = arg("From train_list.", fewest=1)


@frozen
class RunRow:
    run_name: str
    running: bool
    container_status: str | None = out("As the runner has it.")
    log_dir: str | None = out("Where the trainer writes its metrics and checkpoints.")
    state: State | None = out("Null where it cannot be known, as for a run from elsewhere.")


@frozen
class RunList:
    runs: list[RunRow] = out("Newest first.")
    warnings: list[str] | None = out(optional=True)


@frozen
class ListRuns(Command, tool="train_list", host=True, result=RunList, effect="read"):
    """Runs, newest first, with those in the logs folder from elsewhere."""


@frozen
class CheckpointRow:
    file: str
    name: str
    step: int | None
    bytes: int
    rolled_back: bool | None = out("True where it is from a stretch that a rollback undid.", optional=True)


@frozen
class Point:
    step: int
    value: float | None
    non_finite: str | None = out("NaN, inf or -inf, where the value is null.", optional=True)


@frozen
class RunStatus(RunRow):
    exit_code: int | None
    reason: str | None = out("What is wrong or not yet there.")
    checkpoints: list[CheckpointRow] = out("The last three. train_checkpoints has all.")
    latest_metrics: dict[str, Point]
    task: str | None = out(optional=True)
    seed: int | None = out(optional=True)
    seconds: float | None = out("How long it has run.", optional=True)
    run_dir: str | None = out(optional=True)


@frozen
class GetStatus(RunCommand, tool="train_status", host=True, result=RunStatus, effect="read"):
    """A run's state, what is wrong with it, its checkpoints and latest metrics."""


@frozen
class Logs:
    run_name: str
    text: str


@frozen
class GetLogs(RunCommand, tool="train_logs", host=True, result=Logs, effect="read"):
    """The end of a run's output."""

    tail: int = arg("Lines.", 200, low=1, high=limits.LOG_LINES)


@frozen
class Checkpoints:
    run_name: str
    checkpoints: list[CheckpointRow]


@frozen
class GetCheckpoints(RunCommand, tool="train_checkpoints", host=True, result=Checkpoints, effect="read"):
    """A run's checkpoints, by step."""


@frozen
class Stopped:
    run_name: str
    container: str
    stopped: bool = out("False where it had ended already.")
    state: State | None


@frozen
class Stop(RunCommand, tool="train_stop", host=True, result=Stopped, effect="destroy"):
    """End a run and its evaluations. Its checkpoints stay."""


@frozen
class Waited:
    outcome: Literal["ended", "crossed", "hung", "timeout"]
    status: RunStatus = out(inline=True)
    tag: str | None = out(optional=True)
    crossed: Point | None = out("The first point that crossed.", optional=True)
    note: str | None = out(optional=True)


@frozen
class Wait(RunCommand, tool="train_wait", host=True, result=Waited, effect="read"):
    """Block until a run ends or hangs, a metric crosses a value, or the timeout. Returns its status."""

    timeout: float = arg("Seconds.", 300, low=0, high=limits.WAIT_SECONDS)
    tag: str | None = arg("Default: the reward.", None)
    above: float | None = arg("Any point at or above.", None, low=-limits.METRIC, high=limits.METRIC)
    below: float | None = arg("Any point at or below.", None, low=-limits.METRIC, high=limits.METRIC)


@frozen
class Tasks:
    tasks: dict[str, list[str]] = out("Task names, by the profile that trains them.")
    overrides: dict[str, str] | None = out(
        "KEY=DEFAULT: its meaning. For a built-in task that is named in full.", optional=True
    )
    notes: list[str] | None = out(optional=True)


@frozen
class ListTasks(Command, tool="train_tasks", host=True, result=Tasks, effect="read"):
    """What can be trained here. A built-in task's full name gives its reward terms and overrides."""

    match: str = arg("Part of a name.", "")
    runner: RunnerName | None = arg("Where.", None)
