"""The tools that start, follow and stop training runs."""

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

STEP_UNIT = (
    "in the trainer's own unit: steps of one env for the built-in trainer and skrl, iterations for rsl_rl and mjlab"
)
_JOB_HANDLE = "The container, the Slurm job or the process group that the run's job has."


@frozen
class Resumed:
    """What a resumed run took over from the ended one."""

    run_name: str = out("The ended run that this one continues.")
    checkpoint: str = out("The file that the weights and the optimiser are loaded from.")
    num_envs: int | None = out("Null means the task's default, as in the ended run.")
    seed: int | None = out("Null means the task's default, as in the ended run.")
    max_iterations: int | None = out("How many iterations this run does. Null means the task's default.")
    live_changes: dict[str, Value] = out("The knobs that are set again before the first iteration.")
    stage: str | None = out("The curriculum stage that this run begins in.", optional=True)


@frozen
class Started:
    """A run whose job has been submitted."""

    run_name: str = out("The name that the other train_* and live_* tools take.")
    container: str = out(_JOB_HANDLE)
    task: str
    command: list[str] = out("The command line that the job runs.")
    logs_dir: str = out("The folder that holds all runs.")
    run_dir: str = out("This run's own folder, with its record and its output.")
    runner: str = out("Where the job runs.")
    profile: str = out("The trainer that was chosen.")
    robot: str | None = out("For a built-in robot task, where the robot came from.", optional=True)
    choices: list[str] | None = out(
        "What the task worked out from the robot, such as its feet and gait.", optional=True
    )
    resumed: Resumed | None = out("With `resume`, what was taken over from the ended run.", optional=True)
    warnings: list[str] | None = out(optional=True)


@frozen
class Start(Command, tool="train_start", host=True, uses_daemon=True, result=Started, effect="write", shows="run"):
    """Start training a policy, in a background job that goes on after this server has ended.

    It returns as soon as the job has begun or is queued, with the run's name. Follow the run with train_wait, and score
    the policy with train_eval. It needs no running simulator.
    """

    task: str = arg(
        "The task to train: a name that train_tasks lists, FILE.py:NAME for a task file such as task_init writes, or "
        "MODULE:ID for one that your own module registers. It is required unless `resume` is given.",
        "",
        fewest=1,
    )
    num_envs: int | None = arg(
        "How many environments collect experience side by side. By default, the task's own number.",
        None,
        low=1,
        high=limits.ENVS,
    )
    max_iterations: int | None = arg(
        "How many iterations to train for. An iteration is one rollout in every environment and one update of the "
        "policy. By default, the task's own number; or, with `resume`, the iterations that the ended run had left.",
        None,
        low=1,
        high=limits.ITERATIONS,
    )
    checkpoint: str | None = arg(
        "Begin from these weights and their optimiser: a file, a run's name for its last checkpoint, or RUN/NAME. "
        "That run's arguments and live changes are not taken over; use `resume` for that.",
        None,
        fewest=1,
        is_path=True,
    )
    fine_tune: bool = arg("Load only the weights of `checkpoint`, and begin with a fresh optimiser.", False)
    seed: int | None = arg(
        f"The random seed. By default, {DEFAULT_SEED} for the built-in trainer, and the task's own for other trainers.",
        None,
        low=0,
        high=limits.SEED,
    )
    run_name: str | None = arg(
        "A name that no other run has, of up to 100 letters, digits, `_`, `.` and `-`. By default, one is made from "
        "the task and the time.",
        None,
    )
    extra_args: tuple[str, ...] = arg(
        "More arguments, passed to the trainer exactly as written, such as the override agent.learning_rate=3e-4. "
        "train_tasks lists the overrides of a built-in task.",
        (),
    )
    device: int | str | None = arg(
        'The index of the GPU to train on, or "cpu". By default the built-in trainer uses the CPU, and other trainers '
        "choose for themselves.",
        None,
        low=0,
        high=63,
    )
    robot: str | None = arg(
        "The robot for a task file, or for Velocity, Reach, Lift, CubeHold or CubeReorient: a robot JSON, a model "
        "file, or an example robot's name. By default, the checkpoint's robot; or else the task file's ROBOT; or "
        "else the one in the simulator, with its present gains; or else ISAAC_MCP_ROBOT, or the task's own.",
        None,
        fewest=1,
        is_path=True,
    )
    profile: ProfileName | None = arg(
        "The trainer. `builtin` is this package's PPO, `skrl` and `rsl_rl` are Isaac Lab's scripts, `exported` is a "
        "robot task of this package's on Isaac Lab, `mjlab` is mjlab's, and `script` is your own "
        "ISAAC_MCP_TRAIN_SCRIPT. By default, your script if one is set, and otherwise a trainer that has the task.",
        None,
    )
    engine: EngineName | None = arg(
        "Choose the trainer by its simulator: `isaac` for Isaac Lab, or `mujoco` for the built-in trainer and mjlab. "
        "With `isaac`, a task file or a built-in robot task is exported and trained there, with the same overrides, "
        "and `checkpoint` may be one from the CPU. No trainer runs on `physx`.",
        None,
    )
    runner: RunnerName | None = arg(
        "Where the job runs: `local` on this machine, `compose` in Docker, or `slurm` on a cluster. By default, "
        "ISAAC_MCP_RUNNER; but Isaac Lab runs in Docker instead of locally if ISAAC_MCP_PYTHON is not set.",
        None,
    )
    sbatch_args: tuple[str, ...] = arg(
        "More flags for sbatch, such as --partition=a, --gpus=1 or --time=60. They need the `slurm` runner.", ()
    )
    curriculum: str | None = arg(
        "A curriculum to follow from the first iteration: a JSON file of stages, or `terrain` for the task's own "
        "terrain levels.",
        None,
        fewest=1,
        is_path=True,
    )
    replay: str | None = arg(
        "The name of a run whose live changes this run repeats, each after the same amount of training.", None, fewest=1
    )
    resume: str | None = arg(
        "The name of an ended run to continue under a new name, from its last checkpoint and with its task, arguments, "
        "live changes and curriculum stage. Arguments that you give replace the run's own, and your `extra_args` and "
        "`sbatch_args` are added after them.",
        None,
        fewest=1,
    )
    processes: int | None = arg(
        "How many training processes to start on each node, one for each GPU. Each has `num_envs` environments. Only "
        "Isaac Lab and your own script can have more than the default of one.",
        None,
        low=1,
        high=64,
    )
    nodes: int | None = arg(
        "How many Slurm nodes to train on, each with `processes` processes. By default, one.", None, low=1, high=1024
    )

    @property
    def world_size(self) -> int:
        """How many processes train, on all nodes together."""
        return (self.processes or 1) * (self.nodes or 1)


@frozen
class RunCommand(Command):
    """The base of a command about one run."""

    run_name: str = arg("The run's name, as train_start or train_list gives it.", fewest=1)


@frozen
class RunRow:
    """A run's state and progress."""

    run_name: str
    running: bool = out("Whether the run's job is pending or running.")
    container_status: str | None = out(
        "The job's process: pending, running, exited (CODE), gone, or unknown. Null for a run from elsewhere."
    )
    log_dir: str | None = out("Where the trainer writes its metrics and checkpoints. Null until that folder is found.")
    state: State | None = out(
        "`lost` means that the job vanished with no exit status. Null for a run that train_start did not begin, and "
        "where the job's runner cannot be reached."
    )
    iteration: int | None = out(
        "How many iterations this run has completed, as live_status counts them: from the run's own start, and with "
        "any that a rollback undid. Left out for a run that has no live session.",
        optional=True,
    )
    env_steps: int | None = out(
        "The environment steps in those iterations, summed over all envs of all processes. Left out where that is not "
        "known for sure.",
        optional=True,
    )


@frozen
class RunList:
    """All the runs in the logs folder."""

    runs: list[RunRow] = out("The runs, newest first.")
    warnings: list[str] | None = out(optional=True)


@frozen
class ListRuns(Command, tool="train_list", host=True, result=RunList, effect="read"):
    """List the training runs, newest first, with the state and progress of each.

    Runs that other programs wrote into the logs folder are listed too, and their metrics and checkpoints can be read.
    """


@frozen
class CheckpointRow:
    """One checkpoint that a trainer saved."""

    file: str = out("The file's full path.")
    name: str = out("The file's name, which train_eval and train_play take as `checkpoint`.")
    step: int | None = out(f"The number in the file's name, {STEP_UNIT}. Null where the name has none.")
    bytes: int = out("The file's size.")
    iteration: int | None = out(
        "How many iterations this run had completed when the file was saved, from the run's own start. Left out where "
        "that is not known for sure, as for your own script or a run from elsewhere.",
        optional=True,
    )
    env_steps: int | None = out(
        "The environment steps that this run had taken by then, summed over all envs of all processes. Left out where "
        "that is not known for sure.",
        optional=True,
    )
    rolled_back: bool | None = out("True if it was saved in iterations that a rollback undid.", optional=True)


@frozen
class Point:
    """One logged value of a metric."""

    step: int = out(f"When it was logged, {STEP_UNIT}. live_metrics always gives the iteration.")
    value: float | None = out("Null where the value is NaN or infinite.")
    non_finite: str | None = out("NaN, inf or -inf, where `value` is null.", optional=True)


@frozen
class RunStatus(RunRow):
    """All that is known of how a run is going."""

    exit_code: int | None = out("The job's exit status, once it has one. A negative number is a signal.")
    reason: str | None = out(
        "What is wrong with the run, or not there yet. Read it even if the run succeeded: it names any metric that "
        "became NaN."
    )
    checkpoints: list[CheckpointRow] = out("The last three checkpoints. train_checkpoints lists them all.")
    latest_metrics: dict[str, Point] = out("The last point of each tag, the reward first, for up to 64 tags.")
    task: str | None = out(optional=True)
    seed: int | None = out(optional=True)
    seconds: float | None = out("How long the job has run, in seconds of wall-clock time.", optional=True)
    run_dir: str | None = out("The run's own folder, with its record and its output.", optional=True)


@frozen
class GetRunStatus(RunCommand, tool="train_status", host=True, result=RunStatus, effect="read", shows="run"):
    """Tell how a training run is going: its state and progress, what is wrong, and its latest metrics and checkpoints.

    It returns at once. To wait for the run, use train_wait instead of calling this again and again.
    """


@frozen
class RunOutput:
    """The end of what a run's job printed."""

    run_name: str
    text: str = out("The lines as a terminal would show them, without colour codes.")


@frozen
class GetLogs(RunCommand, tool="train_logs", host=True, result=RunOutput, effect="read"):
    """Read the last lines that a training run printed, such as the whole traceback of a run that failed."""

    tail: int = arg("How many lines to give. Fewer come back if they are very long.", 200, low=1, high=limits.LOG_LINES)


@frozen
class CheckpointList:
    """The checkpoints that a run's trainer saved."""

    run_name: str
    checkpoints: list[CheckpointRow] = out("By step. Those with no step, such as the best one, come first.")


@frozen
class GetCheckpoints(RunCommand, tool="train_checkpoints", host=True, result=CheckpointList, effect="read"):
    """List the checkpoints that a run's trainer has saved, to choose one for train_eval, train_play or train_start."""


@frozen
class Stopped:
    """The outcome of stopping a run."""

    run_name: str
    container: str = out(_JOB_HANDLE)
    stopped: bool = out("False if the run and its evaluations had all ended already.")
    state: State | None = out("The run's state afterwards. Null for a run that train_start did not begin.")


@frozen
class Stop(RunCommand, tool="train_stop", host=True, result=Stopped, effect="destroy"):
    """Stop a training run, and any of its evaluations and clips that are under way. Its files are kept.

    The built-in trainer saves a checkpoint first. Isaac Lab and mjlab do not, and lose what they learnt since their
    last one, so stop those with live_control.
    """


@frozen
class Waited:
    """Why a wait ended, and the run's status at that moment."""

    outcome: Literal["ended", "crossed", "hung", "timeout"] = out(
        "`ended`: the job is over, and `state` says whether it succeeded. `crossed`: the metric reached the value. "
        "`hung`: the job finished or crashed, but its process did not exit. `timeout`: none of these has happened yet."
    )
    status: RunStatus = out(inline=True)
    tag: str | None = out("The full name of the metric that crossed.", optional=True)
    crossed: Point | None = out("The first point that reached the value.", optional=True)
    note: str | None = out("Why the metric could not be watched, or why the run was not waited for.", optional=True)


@frozen
class Wait(RunCommand, tool="train_wait", host=True, result=Waited, effect="read", shows="run"):
    """Wait until a training run ends or hangs, a metric reaches a value, or the timeout is over.

    It returns `outcome`, which says which of these happened, and all that train_status gives. It never stops the run.
    """

    timeout: float = arg("The longest time to wait, in seconds.", 300, low=0, high=limits.WAIT_SECONDS)
    tag: str | None = arg(
        "The metric that `above` or `below` applies to: a tag that train_metrics lists, or a short name such as "
        "`success`. By default, the episode reward.",
        None,
    )
    above: float | None = arg(
        "Return once any point of the metric is at or above this value. Points logged before the call count too.",
        None,
        low=-limits.METRIC,
        high=limits.METRIC,
    )
    below: float | None = arg(
        "Return once any point of the metric is at or below this value. Points logged before the call count too.",
        None,
        low=-limits.METRIC,
        high=limits.METRIC,
    )


@frozen
class TaskList:
    """The tasks that can be trained."""

    tasks: dict[str, list[str]] = out("Task names, by the profile that trains them. Each profile lists up to 60.")
    overrides: dict[str, str] | None = out(
        "For a built-in task that `match` names in full: each override as KEY=DEFAULT, with its meaning.", optional=True
    )
    notes: list[str] | None = out("What the matching robot tasks are, and what could not be listed.", optional=True)


@frozen
class ListTasks(Command, tool="train_tasks", host=True, result=TaskList, effect="read"):
    """List the tasks that train_start can train, by trainer.

    Give a built-in task's full name as `match` to get its reward terms and other overrides, with their defaults.
    """

    match: str = arg("List only the tasks whose names contain this text, in any letter case. By default, all.", "")
    runner: RunnerName | None = arg(
        "List the tasks that are installed where this runner's jobs run. By default, the runner that train_start uses.",
        None,
    )
