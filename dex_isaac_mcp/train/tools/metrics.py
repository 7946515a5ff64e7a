"""Reading, plotting and comparing what runs have logged."""

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.estimates import TREND_HELP, Trend
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.train.tools.runs import Point, RunCommand


@frozen
class Tags:
    run_name: str
    tags: list[str]
    warnings: list[str] | None = out(optional=True)


@frozen
class Attempt:
    first_step: int
    last_step: int
    points: int


@frozen
class Points:
    run_name: str
    tag: str
    points: list[Point]
    total_points: int
    attempts: list[Attempt] | None = out("Where steps went back, as after a restart.", optional=True)
    rolled_back: list[Attempt] | None = out("Stretches that a rollback undid, which are left out.", optional=True)
    warnings: list[str] | None = out(optional=True)


@frozen
class GetMetrics(RunCommand, tool="train_metrics", host=True, result=Tags | Points, effect="read"):
    """A run's tags, or one tag's points with spikes kept. Also reads wandb:ENTITY/PROJECT/ID."""

    tag: str | None = arg('Or "reward".', None)
    max_points: int = arg("At most.", 200, low=1, high=limits.POINTS)
    attempt: int | None = arg(
        "One restart alone, from 1, as logged: with what was rolled back.", None, low=1, high=10**6
    )


@frozen
class Curve:
    run_name: str
    tag: str
    points: int
    last_step: int
    final: float | None = out("The mean of the last tenth of the points. Those that were rolled back do not count.")
    min: float | None
    max: float | None
    trend: Trend = out(TREND_HELP)
    recent_trend: Trend = out("Of the last third.")


@frozen
class Plotted:
    path: str
    curves: list[Curve]
    warnings: list[str] | None = out(optional=True)
    png_base64: str | None = out("An MCP client gets an image instead.", optional=True)


@frozen
class Plot(RunCommand, tool="train_plot", host=True, result=Plotted, effect="read"):
    """Plot a run's metrics, with their trends."""

    tags: tuple[str, ...] = arg("Tags or patterns such as Loss*. Default: the main ones.", (), most=limits.PANELS)


@frozen
class Difference:
    key: str
    values: list[str | None] = out("By run; null where a run lacks the key.")


@frozen
class Comparison(Plotted):
    verdict: str
    differences: list[Difference] = out("In the launch and in the saved parameters.")


@frozen
class Compare(Command, tool="train_compare", host=True, result=Comparison, effect="read"):
    """Compare runs: curves, trends, and the parameters that differ."""

    run_names: tuple[str, ...] = arg("From train_list.", fewest=2, most=limits.COMPARED_RUNS)
    tag: str | None = arg("Default: the reward.", None)
