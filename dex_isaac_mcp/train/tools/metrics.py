"""The tools that read, plot and compare what runs have logged."""

from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.estimates import TREND_HELP, Trend
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.train.tools.runs import STEP_UNIT, Point, RunCommand


@frozen
class MetricTags:
    """The names of the metrics that a run has logged."""

    run_name: str
    tags: list[str] = out("The name of every metric that the run has logged.")
    warnings: list[str] | None = out(optional=True)


@frozen
class StepRange:
    """A part of a metric's log."""

    first_step: int
    last_step: int
    points: int = out("How many points it has.")


@frozen
class MetricPoints:
    """The curve of one metric."""

    run_name: str
    tag: str = out("The metric's full name.")
    points: list[Point]
    total_points: int = out("How many points the curve has before it is thinned to `max_points`.")
    attempts: list[StepRange] | None = out(
        "Where the logged steps go back, as after a restart: the steps that each attempt covers.", optional=True
    )
    rolled_back: list[StepRange] | None = out("The steps that a rollback undid, which are left out.", optional=True)
    warnings: list[str] | None = out(optional=True)


@frozen
class GetMetrics(RunCommand, tool="train_metrics", host=True, result=MetricTags | MetricPoints, effect="read"):
    """List the metrics that a training run has logged, or give the points of one of them.

    It reads TensorBoard events and offline W&B runs. A `run_name` of the form wandb:ENTITY/PROJECT/ID reads a run from
    W&B's servers. For a picture and trends, use train_plot.
    """

    tag: str | None = arg(
        "The metric to read: a tag, or a short name such as `reward` or `success`. Leave it out to list the tags.", None
    )
    max_points: int = arg(
        "The most points to give. A longer curve is thinned to its ends and to the highest and lowest point of each "
        "part, so spikes are kept, and the points should not be averaged.",
        200,
        low=1,
        high=limits.POINTS,
    )
    attempt: int | None = arg(
        "Read one attempt exactly as it was logged, including what a rollback undid. The first start is 1, and each "
        "restart adds one. By default, later attempts replace the steps that they repeat.",
        None,
        low=1,
        high=10**6,
    )


@frozen
class CurveSummary:
    """The figures of one plotted curve. Points that a rollback undid count in none of them."""

    run_name: str
    tag: str
    points: int = out("How many points the curve has, without those that a rollback undid.")
    last_step: int = out(f"The step of its last point, {STEP_UNIT}.")
    final: float | None = out("The mean of the last tenth of the points. Null if one of those is NaN or infinite.")
    min: float | None = out("The lowest finite value.")
    max: float | None = out("The highest finite value.")
    trend: Trend = out(TREND_HELP)
    recent_trend: Trend = out("The trend of the last third of the points.")


@frozen
class RunPlot:
    """A plot of training curves."""

    path: str = out("The PNG file.")
    curves: list[CurveSummary]
    warnings: list[str] | None = out(optional=True)
    png_base64: str | None = out("The PNG itself. An MCP client gets an image instead.", optional=True)


@frozen
class Plot(RunCommand, tool="train_plot", host=True, result=RunPlot, effect="read", shows="run"):
    """Plot a training run's metrics, with each curve's final value and trend, to see whether it is still learning."""

    tags: tuple[str, ...] = arg(
        "The metrics to plot, one panel each: tags, short names such as `reward`, or patterns such as `Loss*`. By "
        "default, the reward, success rate, episode length, losses and exploration noise, as far as they are logged.",
        (),
        most=limits.PANELS,
    )


@frozen
class Difference:
    """A parameter that is not the same in all the compared runs."""

    key: str
    values: list[str | None] = out(
        "Its value in each run, in the order of `run_names`. Null where a run lacks the key."
    )


@frozen
class SeedGroup:
    """Runs that differ only in their seed, with their values on the compared metric."""

    run_names: list[str]
    values: list[float] = out("Each run's final value, or its mean in evaluation.")
    mean: float
    interval: tuple[float, float] | None = out(
        "The 95% interval of the mean, over the seeds and, in evaluation, the episodes. With one run it has only the "
        "episodes, and a curve has none."
    )


@frozen
class RunComparison(RunPlot):
    """One metric of several runs, and what differs between them."""

    verdict: str = out("The ranking and how far it can be trusted, or why the runs cannot fairly be ranked.")
    differences: list[Difference] = out(
        "What differs in the launch arguments, live changes, git state and saved parameters. Up to 40 are listed."
    )
    groups: list[SeedGroup] | None = out("The runs, grouped by all but their seed, highest first.", optional=True)


@frozen
class CompareRuns(Command, tool="train_compare", host=True, result=RunComparison, effect="write", shows="file"):
    """Compare training runs: plot one metric of each together, rank them, and list the parameters that differ.

    Runs that differ only in their seed are ranked as one group, with an interval. Runs of different tasks are not
    ranked. Nor are the curves of different libraries, or reward curves whose weights differ: rank those by evaluation.
    """

    run_names: tuple[str, ...] = arg(
        "The names of the runs to compare, as train_list gives them.", fewest=2, most=limits.COMPARED_RUNS
    )
    tag: str | None = arg(
        "The metric to compare: a tag, or a short name such as `success`. By default, the episode reward.", None
    )
    by: Literal["curve", "evaluation"] = arg(
        "What ranks the runs. `curve` takes the end of each training curve. `evaluation` runs train_eval on each run's "
        "last checkpoint, and takes the metric `tag`: by default success, or else return.",
        "curve",
    )
    episodes: int = arg("With by=evaluation, how many episodes each run plays.", 50, low=2, high=limits.EPISODES)
    script: str | None = arg(
        "With by=evaluation, your own evaluation script, as train_eval takes it.", None, fewest=1, is_path=True
    )
