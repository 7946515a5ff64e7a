"""Gains, couplings and trials."""

from dex_isaac_mcp.config.robot import Actuator
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.sim.tools.gains import Couplings, ParamsReport, SetCoupling, SetParams
from dex_isaac_mcp.sim.workbench import Workbench


def set_params(command: SetParams, bench: Workbench, progress: Progress) -> ParamsReport:
    rig = bench.rig
    rig.change_gains(Actuator(**vars(command)))
    return ParamsReport(rig.params())


def set_coupling(command: SetCoupling, bench: Workbench, progress: Progress) -> Couplings:
    bench.rig.set_ratios(command.ratios)
    return Couplings(bench.rig.coupling_reports())
