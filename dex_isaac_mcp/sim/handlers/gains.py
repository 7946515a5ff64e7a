"""The handlers of the tools that change gains and couplings."""

from dex_isaac_mcp.scene.motors import time_step_warnings
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.sim.tools.gains import Couplings, ParamsReport, SetCoupling, SetParams
from dex_isaac_mcp.sim.workbench import Workbench


def set_params(command: SetParams, bench: Workbench, progress: Progress) -> ParamsReport:
    """Change the given gains, and report all of them."""
    rig = bench.rig
    rig.change_gains(command)
    return ParamsReport(rig.params(), warnings=time_step_warnings(rig.gains, rig.setup.dt) or None)


def set_coupling(command: SetCoupling, bench: Workbench, progress: Progress) -> Couplings:
    """Change the given coupling ratios, and report all of them."""
    bench.rig.set_ratios(command.ratios)
    return Couplings(bench.rig.coupling_reports())
