"""Holding the simulation against something else: a real robot's log, another engine, and a reader."""

from typing import Literal

from dex_isaac_mcp.commands.base import FILE_NAME, Command
from dex_isaac_mcp.commands.sim.motion import Joints, some_joints
from dex_isaac_mcp.commands.sim.plotted import Plots, Plotted
from dex_isaac_mcp.commands.sim.response import Aims
from dex_isaac_mcp.frozen import frozen
from dex_isaac_mcp.settings import EngineName
from dex_isaac_mcp.typed import arg, out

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
class Identified(Plotted):
    verdict: str
    delay: float = out("Seconds from a command to its effect, the same for all joints.")
    joints: list[FittedJoint]
    rows: int
    seconds: float
    held_out_from: float = out("Seconds into the log.")
    robot_json: FittedKeys = out("The keys that give this fit.")


@frozen
class Identify(Plots, tool="sim_identify", result=Identified, effect="read"):
    """Fit joint parameters to a real robot's log. Gives held-out errors, and what it cannot separate."""

    path: str = arg("CSV: time, JOINT_cmd, JOINT_pos.", is_path=True)
    joints: Joints = some_joints()
    fit: tuple[Parameter, ...] = arg("Default all.", (), most=5)
    held_out: float = arg("Part not fitted.", 0.3, low=0.05, high=0.9)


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
    joints: Joints = some_joints()
    tolerance: float = arg("Relative.", 0.25, low=0, high=10)


@frozen
class Page:
    path: str
    bytes: int
    verdict: str


@frozen
class Report(Aims, tool="sim_report", host=True, result=Page, effect="write"):
    """Write an HTML page: check, range test, the last sim_autotune or one to this goal, and a clip."""

    name: str | None = arg("Of the file.", None, **FILE_NAME)
