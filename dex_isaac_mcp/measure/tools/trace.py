"""Recording a motion step by step."""

from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.command import FILE_NAME
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.sim.tools.motion import Joints, joints_argument
from dex_isaac_mcp.sim.tools.plotted import PlottedResult, PlottingCommand


@frozen
class Traced(PlottedResult):
    tracing: bool = out("True from motion=start until motion=stop.")
    steps: int
    seconds: float
    path: str | None = out(optional=True)


@frozen
class Trace(PlottingCommand, tool="sim_trace", result=Traced, effect="write"):
    """Save targets, positions, speeds and efforts by step: of a test motion, or of your calls from start to stop."""

    motion: Literal["targets", "wave", "chirp", "random", "start", "stop"] = arg("targets: as set.", "targets")
    seconds: float = arg("Of a test motion.", 4, low=0.001, high=100_000)
    joints: Joints = joints_argument()
    amplitude: float | None = arg("Default 0.3 rad.", None, low=0, high=100)
    seed: int = arg("Of random.", 0, low=0, high=limits.SEED)
    name: str = arg("Ends in .csv or .npz.", "trace.csv", **FILE_NAME)
