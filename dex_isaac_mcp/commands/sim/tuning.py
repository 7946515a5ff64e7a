"""Gains, couplings and the trials that judge them."""

from dataclasses import dataclass
from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.commands.base import Command
from dex_isaac_mcp.commands.sim.motion import JointStats
from dex_isaac_mcp.commands.sim.session import CouplingReport, GainReport, Params
from dex_isaac_mcp.typed import arg, out

GainArgument = float | dict[str, float | None] | None

_AT_SPAWN = "It is a spawn property: "
_SPAWN_PROPERTIES = {
    **dict.fromkeys(("usd", "robot", "pos_iters", "self_collisions", "ground"), _AT_SPAWN + "pass it to sim_reload."),
    **dict.fromkeys(("vel_iters", "fix_root_link", "spawn_pos"), _AT_SPAWN + "edit the robot JSON, then sim_reload."),
}


@dataclass(frozen=True)
class RangeRow:
    joint: str
    start: float
    final: float
    target: float
    frac: float = out("The part of the commanded travel that the joint covered.")
    status: Literal["ok", "short", "jammed"]
    moving: bool | None = out("It fell short, and was still moving at the end.", optional=True)
    frac_together: float | None = out("Where this row is from a test of the joint alone.", optional=True)


@dataclass(frozen=True)
class RangeOutcome:
    arrived: int = out("How many joints are ok.")
    n: int = out("How many joints were tested.")
    mean_frac: float
    worst_joint: str
    worst_frac: float
    verdict: str
    joints: list[RangeRow]
    skipped: dict[str, str] | None = out("Driven joints that were not tested, and why.", optional=True)


@dataclass(frozen=True)
class RangeReport:
    outcome: RangeOutcome = out(inline=True)
    params: Params


@dataclass(frozen=True)
class RangeTest(Command, tool="sim_range_test", result=RangeReport, effect="read"):
    """Drive all joints together from the lower limit towards target. A joint is ok from 0.9 of the way, short
    from 0.5, else jammed. Restores the state."""

    steps: int = arg("Steps allowed for the move.", 400, low=1, high=limits.STEPS // 2)
    target: float = arg("Goal between the limits; 0 starts at the upper.", 1, low=0, high=1)
    reset: bool = arg("False starts from where the joints are now.", True)


@dataclass(frozen=True)
class ParamsReport:
    params: Params


@dataclass(frozen=True)
class SetParams(Command, tool="sim_set_params", result=ParamsReport, effect="write", refused=_SPAWN_PROPERTIES):
    """Change drive gains live. Each is a number for all joints, or {joint or regex: number}."""

    stiffness: GainArgument = arg("N·m/rad or N/m.", None, low=0, high=limits.GAIN)
    damping: GainArgument = arg("N·m·s/rad or N·s/m.", None, low=0, high=limits.GAIN)
    effort: GainArgument = arg("Limit, N·m or N.", None, low=0, high=limits.GAIN)
    velocity: GainArgument = arg("Limit, rad/s or m/s.", None, low=1e-6, high=limits.GAIN)


@dataclass(frozen=True)
class Couplings:
    couplings: list[CouplingReport]


@dataclass(frozen=True)
class SetCoupling(Command, tool="sim_set_coupling", result=Couplings, effect="write"):
    """Change the ratios of the robot JSON's couplings: follower target = ratio * leader target."""

    ratios: dict[str, float] = arg("{follower: ratio}", fewest=1, low=-1000, high=1000)


@dataclass(frozen=True)
class WaveOutcome:
    mean_driven_err: float
    max_passive_travel: float
    joints: list[JointStats]


@dataclass(frozen=True)
class Failure:
    error: str


@dataclass(frozen=True)
class SweepRow:
    value: dict[str, float] = out(inline=True)
    outcome: WaveOutcome | RangeReport | Failure = out(inline=True)


@dataclass(frozen=True)
class SweepReport:
    param: str
    test: str
    restored_to: GainReport
    results: list[SweepRow] = out("Each row also has the value, under the parameter's name.")
    note: str | None = out(optional=True)


@dataclass(frozen=True)
class Sweep(Command, tool="sim_sweep", result=SweepReport, effect="read"):
    """Run a test once per value of a parameter, each from the same state. Restores the state and gains."""

    param: str = arg("stiffness, damping, effort or coupling:<follower>.", most=300)
    values: tuple[float, ...] = arg("To try.", fewest=1, most=limits.SWEEP_VALUES, low=-1000, high=limits.GAIN)
    steps: int = arg("Per value.", 240, low=1, high=limits.STEPS)
    test: Literal["wave", "range"] = arg("As sim_wave or sim_range_test.", "wave")
