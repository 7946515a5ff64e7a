"""Gains, couplings and trials."""

from dex_isaac_mcp.commands.sim.tuning import (
    Couplings,
    ParamsReport,
    RangeReport,
    RangeTest,
    SetCoupling,
    SetParams,
    Sweep,
    SweepReport,
)
from dex_isaac_mcp.daemon.handlers.dispatch import handle
from dex_isaac_mcp.daemon.workbench import Workbench
from dex_isaac_mcp.errors import DivergedError
from dex_isaac_mcp.measure.progress import Progress
from dex_isaac_mcp.measure.range_test import range_test, range_test_steps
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
def run_range_test(command: RangeTest, bench: Workbench, progress: Progress) -> RangeReport:
    bench.rig.require_sane()
    progress.expect(range_test_steps(bench.rig, command.steps, command.reset), "range test")
    try:
        return range_test(bench.rig, command.steps, command.target, command.reset, progress)
    except DivergedError as error:
        hint = "The state is restored. Lower the stiffness or the effort, or raise the damping, and try again."
        raise DivergedError(error.message, hint) from None


@handle.register
def run_sweep(command: Sweep, bench: Workbench, progress: Progress) -> SweepReport:
    return sweep(bench.rig, command, progress)
