"""`sim_compare`, which runs one test on two physics engines."""

from typing import Literal

from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.settings import EngineName
from dex_isaac_mcp.sim.tools.motion import Joints, robot_argument


@frozen
class Disagreement:
    """One figure on which the two engines differ by more than is allowed."""

    subject: str = out("The joint that the figure belongs to, or the prop in a grasp test.")
    figure: str = out("The name of the figure, such as `overshoot`.")
    values: list[float | str | bool | None] = out(
        "Its value on each engine, in the order of `engines`. Null where an engine gave none."
    )


@frozen
class EngineComparison:
    """The result of `sim_compare`."""

    engines: list[str] = out("The engine of the running simulator, and then the other engine.")
    test: str = out("The test that was run.")
    agree: bool = out("True if `disagreements` is empty.")
    verdict: str = out("Whether the engines agree, and the first figure on which they do not.")
    compared: int = out("How many figures were compared.")
    disagreements: list[Disagreement] = out("The figures that differ by more than is allowed.")
    path: str = out("A JSON file with both results in full. The next comparison of the same test replaces it.")
    warnings: list[str] | None = out("Warnings about the robot that only the other engine gave.", optional=True)


@frozen
class CompareEngines(Command, tool="sim_compare", host=True, result=EngineComparison, effect="read", shows="file"):
    """Run one test on the running simulator and again on another physics engine, and list the figures that disagree.

    Use it after tuning, to check that a result does not depend on one engine. The other engine runs in a temporary
    simulator with the same robots, gains, targets, payloads, props and time step. The running one is left unchanged.
    """

    engine: EngineName | None = arg(
        "The engine to compare with. By default it is physx, or mujoco if the simulator is running physx.", None
    )
    test: Literal["step", "sine", "range", "grasp"] = arg(
        "The test to run. `step` and `sine` are those of sim_step_response, `range` is sim_range_test, and `grasp` "
        "is sim_grasp_test with a cube.",
        "step",
    )
    joints: Joints = arg(
        "The joints to test, as names or regular expressions. By default all driven joints are tested. "
        "Leave this out for the grasp test.",
        None,
    )
    robot: str | None = robot_argument()
    tolerance: float = arg(
        "How far two values may differ, as a fraction of the smaller one. Very small differences, such as two time "
        "steps in a settling time, always count as agreement. The range test ignores this and allows 0.05 in `frac`.",
        0.25,
        low=0,
        high=10,
    )
