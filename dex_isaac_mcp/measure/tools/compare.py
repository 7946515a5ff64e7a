"""Running one test on two engines."""

from typing import Literal

from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.settings import EngineName
from dex_isaac_mcp.sim.tools.motion import Joints, joints_argument


@frozen
class Difference:
    subject: str = out("A joint, or the prop.")
    figure: str
    values: list[float | str | bool | None] = out("In the order of `engines`.")


@frozen
class Comparison:
    engines: list[str]
    test: str
    agree: bool
    verdict: str
    compared: int = out("How many figures.")
    disagreements: list[Difference]
    path: str = out("A JSON file with both results in full.")
    warnings: list[str] | None = out("What only the other engine says of the robot.", optional=True)


@frozen
class Compare(Command, tool="sim_compare", host=True, result=Comparison, effect="read"):
    """Run a test here and on another engine, and list where they disagree."""

    engine: EngineName | None = arg("The other (physx).", None)
    test: Literal["step", "sine", "range", "grasp"] = arg("Which.", "step")
    joints: Joints = joints_argument()
    tolerance: float = arg("Relative.", 0.25, low=0, high=10)
