"""Scoring and watching a checkpoint."""

from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.estimates import Estimate
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.settings import RunnerName
from dex_isaac_mcp.train.tools.runs import RunCommand


@frozen
class OfCheckpoint(RunCommand):
    checkpoint: str | None = arg("Name, step or file. Default: the last.", None, fewest=1, is_path=True)
    seed: int = arg("Of the episodes.", limits.EVALUATION_SEED, low=0, high=limits.SEED)
    extra_args: tuple[str, ...] = arg("More overrides.", ())
    task: str | None = arg("For a run from elsewhere.", None, fewest=1)
    runner: RunnerName | None = arg("Default: the run's.", None)
    timeout: float = arg("Seconds; then call again to wait on.", 600, low=0, high=limits.WAIT_SECONDS)


@frozen
class Unfinished:
    state: Literal["pending", "running"]
    run_name: str
    checkpoint: str
    job_dir: str
    note: str


@frozen
class Finished:
    state: Literal["succeeded"]
    run_name: str
    checkpoint: str
    job_dir: str
    seed: int
    extra_args: list[str] | None = out(optional=True)
    warnings: list[str] | None = out(optional=True)


@frozen
class Evaluation(Finished):
    episodes: int
    mean_return: float | None
    mean_length: float | None = out("In steps.")
    metrics: dict[str, Estimate]
    success_rate: float | None = out(optional=True)


@frozen
class Evaluate(OfCheckpoint, tool="train_eval", host=True, result=Evaluation | Unfinished, effect="write"):
    """Score a checkpoint on fresh episodes, with 95% intervals."""

    episodes: int = arg("How many.", 100, low=1, high=limits.EPISODES)
    script: str | None = arg("Your own evaluation script.", None, fewest=1, is_path=True)


@frozen
class Clip(Finished):
    path: str = out("The GIF.")
    seconds: float
    png_base64: str | None = out("Six of its frames. An MCP client gets an image instead.", optional=True)


@frozen
class Play(OfCheckpoint, tool="train_play", host=True, result=Clip | Unfinished, effect="write"):
    """Film a checkpoint to a GIF, and show six frames."""

    seconds: float = arg("Of the clip.", 6, low=0.1, high=120)
