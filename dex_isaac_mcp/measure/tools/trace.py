"""`sim_trace`, which saves a motion step by step."""

from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.command import FILE_NAME
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.sim.tools.motion import Joints
from dex_isaac_mcp.sim.tools.plotted import PlottedResult, PlottingCommand


@frozen
class TraceResult(PlottedResult):
    """The result of `sim_trace`."""

    tracing: bool = out("True while a trace is open, from motion=start until motion=stop.")
    steps: int = out("How many physics steps were saved.")
    seconds: float = out("The simulated time that they cover.")
    path: str | None = out("The file that was written.", optional=True)


@frozen
class Trace(PlottingCommand, tool="sim_trace", result=TraceResult, effect="write", shows="file"):
    """Save every joint's target, position, velocity and effort at each physics step to a CSV or NPZ file. It can
    also hold links, the base, the centre of mass and sensors.

    Use it to study a motion in detail. It either runs a test motion and then restores the simulator's state, or
    records your own calls between motion=start and motion=stop.
    """

    motion: Literal["targets", "wave", "chirp", "random", "start", "stop"] = arg(
        "What to record. `targets` is the move to the present targets, `wave` one sine cycle between the limits, "
        "`chirp` a sine of rising frequency, and `random` steps to random levels. `start` begins to record your own "
        "calls, and `stop` saves them.",
        "targets",
    )
    seconds: float = arg("The length of a test motion, in simulated seconds.", 4, low=0.001, high=100_000)
    joints: Joints = arg(
        "The joints that a test motion moves and that are plotted, as names or regular expressions. By default these "
        "are all driven joints. The file always has every joint.",
        None,
    )
    links: tuple[str, ...] | None = arg(
        "Links, other named frames or props whose pose and velocity to record too, as names or regular expressions. "
        "Their columns are named as in tool0.pos.x. Give `links`, `sensors` and `base` when the trace starts.",
        None,
    )
    sensors: tuple[str, ...] | None = arg(
        'Sensors to record too, as names or regular expressions. [".*"] is all of them.', None
    )
    base: bool = arg("Whether to record each robot's base link and centre of mass too.", False)
    amplitude: float | None = arg(
        "How far `chirp` and `random` go from the present targets, in rad or m. By default it is 0.3 rad or 0.03 m. "
        "If the joints are of both kinds, the number is in rad, and sliding joints get a tenth of it in m.",
        None,
        low=0,
        high=100,
    )
    seed: int = arg("The seed of the `random` motion.", 0, low=0, high=limits.SEED)
    name: str = arg(
        "The name of the file, in the simulator's folder of traces. Its ending, .csv or .npz, chooses the format.",
        "trace.csv",
        **FILE_NAME,
    )
