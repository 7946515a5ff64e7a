"""Gains, couplings and trials."""

from dex_isaac_mcp.commands.sim.tuning import (
    Couplings,
    ParamsReport,
    SetCoupling,
    SetParams,
    Sweep,
    SweepReport,
)
from dex_isaac_mcp.daemon.handlers.dispatch import handle
from dex_isaac_mcp.daemon.plotting import plotted
from dex_isaac_mcp.daemon.workbench import Workbench
from dex_isaac_mcp.measure.progress import Progress
from dex_isaac_mcp.measure.sweep import sweep
from dex_isaac_mcp.robot.config import Actuator


@handle.register
def set_params(command: SetParams, bench: Workbench, progress: Progress) -> ParamsReport:
    rig = bench.rig
    rig.change_gains(Actuator(**vars(command)))
    return ParamsReport(rig.params())


@handle.register
def set_coupling(command: SetCoupling, bench: Workbench, progress: Progress) -> Couplings:
    bench.rig.set_ratios(command.ratios)
    return Couplings(bench.rig.coupling_reports())


@handle.register
def run_sweep(command: Sweep, bench: Workbench, progress: Progress) -> SweepReport:
    return plotted(*sweep(bench.rig, command, progress), command, bench)
