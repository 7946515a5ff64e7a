"""Holding the simulation against something else: a real robot's log, another engine, and a reader."""

from typing import Literal

from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.sim.tools.motion import Joints, joints_argument
from dex_isaac_mcp.sim.tools.plotted import PlottedResult, PlottingCommand

Parameter = Literal["stiffness", "damping", "friction", "armature", "delay"]


@frozen
class FittedJoint:
    joint: str
    stiffness: float
    damping: float
    friction: float
    armature: float
    uncertainty: dict[str, float] = out("One standard error of each that was fitted. A wrong model adds to it.")
    error_before: float = out("Root mean square over the held-out part, in rad or m.")
    error_after: float
    error_simulated: float = out("With `robot_json` in this simulator, which has a time step and no delay.")
    inseparable: list[list[str]] = out("Groups of parameters that this log cannot tell apart, or alone cannot tell.")


@frozen
class FittedKeys:
    actuator: dict[str, dict[str, float]]
    joint_friction: dict[str, float]
    joint_armature: dict[str, float]


@frozen
class Identified(PlottedResult):
    verdict: str
    delay: float = out("Seconds from a command to its effect, the same for all joints.")
    joints: list[FittedJoint]
    rows: int
    seconds: float
    held_out_from: float = out("Seconds into the log.")
    robot_json: FittedKeys = out("The keys that give this fit.")


@frozen
class Identify(PlottingCommand, tool="sim_identify", result=Identified, effect="read"):
    """Fit joint parameters to a real robot's log. Gives held-out errors, and what it cannot separate."""

    path: str = arg("CSV: time, JOINT_cmd, JOINT_pos.", is_path=True)
    joints: Joints = joints_argument()
    fit: tuple[Parameter, ...] = arg("Default all.", (), most=5)
    held_out: float = arg("Part not fitted.", 0.3, low=0.05, high=0.9)
