"""`sim_sweep`, which repeats a test over the values of a gain or of a coupling's ratio."""

from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.measure.tools.range_test import RangeReport
from dex_isaac_mcp.measure.tools.response import StepMetrics
from dex_isaac_mcp.scene.reports import GainReport, JointStats
from dex_isaac_mcp.sim.tools.motion import Joints, robot_argument
from dex_isaac_mcp.sim.tools.plotted import PlottedResult


@frozen
class WaveOutcome:
    """How closely the joints followed one cycle of the wave."""

    mean_driven_err: float = out("The mean of `mean_err` over the chosen joints. It mixes rad and m if some slide.")
    max_passive_travel: float = out("The largest travel of a joint that is not driven, in rad or m.")
    joints: list[JointStats] = out("Each joint's highest minus lowest position, and its mean error, in rad or m.")


@frozen
class FailedTrial:
    """Stands in for the figures of a row whose test could not be completed."""

    error: str = out("Why this row's test failed, as when the simulation diverged.")


@frozen
class GridSummary:
    """A test's overall figures without those of single joints, which would make a grid too long."""

    figures: dict[str, float | None] = out(inline=True)


@frozen
class SweepRow:
    """The parameters' values, and the outcome of the test with them."""

    value: dict[str, float] = out(inline=True)
    outcome: WaveOutcome | RangeReport | StepMetrics | GridSummary | FailedTrial = out(inline=True)


@frozen
class SweepResult(PlottedResult):
    """The result of `sim_sweep`."""

    param: str = out("The first parameter that was swept.")
    test: str = out("The test that was run.")
    restored_to: GainReport = out("The value that `param` had before the sweep, and has again now.")
    best: dict[str, float] | None = out("The parameter values of the best row. Null if no row could be ranked.")
    verdict: str = out("The best value, and why any rows could not be ranked.")
    results: list[SweepRow] = out("One row for each value or pair. A row has its values under the parameters' names.")
    note: str | None = out("Present if the wave is too fast for a joint's velocity limit.", optional=True)


_VALUE_BOUNDS = {"most": limits.SWEEP_VALUES, "low": -1000, "high": limits.GAIN}


@frozen
class Sweep(Command, tool="sim_sweep", result=SweepResult, effect="read", shows="file"):
    """Run a test once for each value of a parameter, or for each pair of values of two, and name the best value.

    By default the test is a sine wave through the joints' range, and the lowest tracking error is best.
    Use it to see how a gain or a coupling's ratio affects the motion. To find gains that meet a goal, use
    sim_autotune instead. Every run starts from the present state, and the state and gains are restored afterwards.
    """

    param: str = arg(
        "The parameter to vary: any number that sim_set_params takes, such as stiffness or delay, or "
        "coupling:FOLLOWER for the ratio of the coupling that drives that joint.",
        most=300,
    )
    values: tuple[float, ...] = arg("The values of `param` to try, in SI units.", fewest=1, **_VALUE_BOUNDS)
    steps: int = arg(
        "The physics steps for each value: the length of the wave, or the most that a move or a step may take.",
        240,
        low=1,
        high=limits.STEPS,
    )
    test: Literal["wave", "range", "step"] = arg(
        "The test that ranks the values. `wave` prefers the lowest tracking error over one sine cycle, `range` the "
        "largest fraction of the range covered, and `step` the shortest settling time.",
        "wave",
    )
    joints: Joints = arg(
        "The joints whose gain is varied and whose motion is judged, as names or regular expressions. By default the "
        "gain is set on every joint that has a drive, and all driven joints are judged.",
        None,
    )
    param2: str | None = arg(
        "A second parameter, which makes a grid and a heat map. It needs `values2`.", None, most=300
    )
    values2: tuple[float, ...] = arg("The values of `param2` to try.", (), **_VALUE_BOUNDS)
    robot: str | None = robot_argument()
