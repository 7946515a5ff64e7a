"""Gains, couplings and the trials that judge them."""

from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.commands.base import Command
from dex_isaac_mcp.commands.sim.motion import Joints, JointStats, some_joints
from dex_isaac_mcp.commands.sim.plotted import Plotted
from dex_isaac_mcp.commands.sim.reach import RangeReport
from dex_isaac_mcp.commands.sim.response import Figures
from dex_isaac_mcp.commands.sim.session import CouplingReport, GainReport, Params
from dex_isaac_mcp.frozen import frozen
from dex_isaac_mcp.typed import arg, out

GainArgument = float | dict[str, float | None] | None

_AT_SPAWN = "It is a spawn property: "
_SPAWN_PROPERTIES = {
    **dict.fromkeys(("usd", "robot", "pos_iters", "self_collisions", "ground"), _AT_SPAWN + "pass it to sim_reload."),
    **dict.fromkeys(("vel_iters", "fix_root_link", "spawn_pos"), _AT_SPAWN + "edit the robot JSON, then sim_reload."),
}


@frozen
class ParamsReport:
    params: Params


@frozen
class SetParams(Command, tool="sim_set_params", result=ParamsReport, effect="write", refused=_SPAWN_PROPERTIES):
    """Change drive gains live. Each is a number for all joints, or {joint or regex: number}."""

    stiffness: GainArgument = arg("N·m/rad or N/m.", None, low=0, high=limits.GAIN)
    damping: GainArgument = arg("N·m·s/rad or N·s/m.", None, low=0, high=limits.GAIN)
    effort: GainArgument = arg("Limit, N·m or N.", None, low=0, high=limits.GAIN)
    velocity: GainArgument = arg("Limit, rad/s or m/s.", None, low=1e-6, high=limits.GAIN)


@frozen
class Couplings:
    couplings: list[CouplingReport]


@frozen
class SetCoupling(Command, tool="sim_set_coupling", result=Couplings, effect="write"):
    """Change the ratios of the robot JSON's couplings: follower target = ratio * leader target."""

    ratios: dict[str, float] = arg("{follower: ratio}", fewest=1, low=-1000, high=1000)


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
class SweepReport(Plotted):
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
    joints: Joints = some_joints()
    param2: str | None = arg("For a grid.", None, most=300)
    values2: tuple[float, ...] = arg("Of param2.", (), **_VALUES)
