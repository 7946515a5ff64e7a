"""The tools that score a checkpoint and record it."""

from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.estimates import Estimate
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.settings import EngineName, RunnerName
from dex_isaac_mcp.train.tools.runs import RunCommand

CHECKPOINT_HELP = (
    "Which checkpoint to use: a `name` or `step` from train_checkpoints, a name given to live_checkpoint, `best`, or a "
    "file. By default, the last one that no rollback undid."
)
_CHECKPOINT = "The checkpoint file that the job runs."
_JOB_DIR = "The job's own folder, with its output and the files that it makes."


@frozen
class CheckpointCommand(RunCommand):
    """The base of a command that runs a checkpoint in a job."""

    checkpoint: str | None = arg(CHECKPOINT_HELP, None, fewest=1, is_path=True)
    seed: int = arg(
        "The random seed of the episodes. Keep it the same to test several policies on the same episodes.",
        limits.EVALUATION_SEED,
        low=0,
        high=limits.SEED,
    )
    extra_args: tuple[str, ...] = arg(
        "Overrides to apply after those that the run was launched with, such as env.tolerance=0.02. Your own "
        "evaluation script gets them as its last arguments.",
        (),
    )
    task: str | None = arg(
        "The Isaac Lab task to run the checkpoint on. Only a run that train_start did not begin may need it.",
        None,
        fewest=1,
    )
    runner: RunnerName | None = arg("Where the job runs. By default, where the run was trained.", None)
    timeout: float = arg(
        "How long to wait for the job, in seconds. The job goes on after that, and the same call again waits for it.",
        600,
        low=0,
        high=limits.WAIT_SECONDS,
    )


@frozen
class Unfinished:
    """A job that was still queued or running when the call's timeout was over."""

    state: Literal["pending", "running"]
    run_name: str
    checkpoint: str = out(_CHECKPOINT)
    job_dir: str = out(_JOB_DIR)
    note: str = out("What the job is doing, and how to wait for it.")


@frozen
class Finished:
    """What the results of all finished jobs share."""

    state: Literal["succeeded"]
    run_name: str
    checkpoint: str = out(_CHECKPOINT)
    job_dir: str = out(_JOB_DIR)
    seed: int
    extra_args: list[str] | None = out(optional=True)
    warnings: list[str] | None = out(optional=True)


@frozen
class Evaluation(Finished):
    """A checkpoint's scores."""

    episodes: int = out("How many episodes were scored.")
    mean_return: float | None = out("The mean of an episode's total reward. Null where it is missing or not finite.")
    mean_length: float | None = out("The mean length of an episode, in steps of the policy.")
    metrics: dict[str, Estimate] = out("The mean of each number that the episodes report, with its 95% interval.")
    success_rate: float | None = out(
        "The share of episodes that succeeded, if the task defines success.", optional=True
    )
    engine: str | None = out("The physics engine, if one was asked for.", optional=True)


@frozen
class Evaluate(
    CheckpointCommand, tool="train_eval", host=True, result=Evaluation | Unfinished, effect="write", shows="run"
):
    """Score a trained policy on fresh episodes: its return, episode length, success rate and other metrics.

    Judge a policy by this, and not by its training curves, which include exploration noise. Each metric has a 95%
    interval, which covers the luck of the episodes but not of the training seed. The env is as it was at the run's
    launch, and `warnings` names the live changes that this leaves out.
    """

    episodes: int = arg("How many episodes to score. More give narrower intervals.", 100, low=1, high=limits.EPISODES)
    script: str | None = arg(
        "Your own evaluation script. It is called with --checkpoint, --seed, --episodes and --out, and must write one "
        "JSON object of numbers per episode to the --out file. Only runs of the built-in trainer, and Isaac Lab's skrl "
        "and rsl_rl checkpoints, can do without one. Except for runs of the built-in trainer, the default is "
        "ISAAC_MCP_EVAL_SCRIPT.",
        None,
        fewest=1,
        is_path=True,
    )
    engine: Literal[EngineName, "batch"] | None = arg(
        "For a task file or a built-in robot task, the physics engine to score it on. By default it is mujoco, with "
        "all the robot's colliders and motors, or isaac for a run that trained there. `batch` is the simplified and "
        "randomised simulator of the built-in trainer.",
        None,
    )


@frozen
class Clip(Finished):
    """A recording of a checkpoint."""

    path: str = out("The GIF file.")
    seconds: float = out("The length of the clip.")
    png_base64: str | None = out("A PNG of six of its frames. An MCP client gets an image instead.", optional=True)


@frozen
class PlayPolicy(
    CheckpointCommand, tool="train_play", host=True, result=Clip | Unfinished, effect="write", shows="file"
):
    """Record a trained policy to a GIF, and show six of its frames, to see how it behaves.

    It works for runs of the built-in trainer, and for Isaac Lab's skrl and rsl_rl checkpoints.
    """

    seconds: float = arg("The length of the clip, in seconds.", 6, low=0.1, high=120)
