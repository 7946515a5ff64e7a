"""Gains, couplings and the trials that judge them."""

from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.measure.tools.range_test import RangeReport
from dex_isaac_mcp.measure.tools.response import Figures
from dex_isaac_mcp.scene.reports import GainReport, JointStats
from dex_isaac_mcp.sim.tools.motion import Joints, joints_argument
from dex_isaac_mcp.sim.tools.plotted import PlottedResult


@frozen
class WaveOutcome:
    mean_driven_err: float
    max_passive_travel: float
    joints: list[JointStats]


@frozen
class Failure:
    error: str


@frozen
class Headline:
    figures: dict[str, float | None] = out(inline=True)


@frozen
class SweepRow:
    value: dict[str, float] = out(inline=True)
    outcome: WaveOutcome | RangeReport | Figures | Headline | Failure = out(inline=True)


@frozen
class SweepReport(PlottedResult):
    param: str
    test: str
    restored_to: GainReport
    best: dict[str, float] | None = out("The values of the best row; null if no row has a figure.")
    verdict: str
    results: list[SweepRow] = out("Each row also has its values, under the parameters' names.")
    note: str | None = out(optional=True)


_VALUES = {"most": limits.SWEEP_VALUES, "low": -1000, "high": limits.GAIN}


@frozen
class Sweep(Command, tool="sim_sweep", result=SweepReport, effect="read"):
    """Run a test per value of a parameter, or a grid of two, and name the best. Restores state and gains."""

    param: str = arg("stiffness, damping, effort or coupling:<follower>.", most=300)
    values: tuple[float, ...] = arg("To try.", fewest=1, **_VALUES)
    steps: int = arg("Per value.", 240, low=1, high=limits.STEPS)
    test: Literal["wave", "range", "step"] = arg("Which.", "wave")
    joints: Joints = joints_argument()
    param2: str | None = arg("For a grid.", None, most=300)
    values2: tuple[float, ...] = arg("Of param2.", (), **_VALUES)
