"""`sim_identify`, which fits the joints' parameters to a log of a real robot."""

from typing import Literal

from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.sim.tools.motion import Joints, robot_argument
from dex_isaac_mcp.sim.tools.plotted import PlottedResult, PlottingCommand

Parameter = Literal["stiffness", "damping", "friction", "armature", "delay"]


@frozen
class FittedJoint:
    """One joint's fitted parameters, and how far they can be trusted."""

    joint: str = out("The joint's name.")
    stiffness: float = out("The drive's stiffness, in N·m/rad or N/m.")
    damping: float = out("The drive's damping, in N·m·s/rad or N·s/m.")
    friction: float = out("The joint's dry friction, in N·m or N.")
    armature: float = out("The rotor's inertia as the joint feels it, in kg·m² or kg.")
    uncertainty: dict[str, float] = out(
        "One standard error of each fitted parameter, in its own units. A wrong model makes the true error larger."
    )
    error_before: float = out(
        "The RMS position error on the held-out part of the log with the present parameters, in rad or m."
    )
    error_after: float = out("The same error with the fitted parameters, simulated in continuous time.")
    error_simulated: float = out(
        "The same error with `robot_json` in this simulator, which has a finite time step and no command delay."
    )
    inseparable: list[list[str]] = out(
        "The parameters that this log does not determine, in groups whose members can compensate for each other."
    )


@frozen
class FittedKeys:
    """The fit as keys of the robot JSON."""

    actuator: dict[str, dict[str, float]] = out(
        "The fitted drive gains by joint: `stiffness` in N·m/rad or N/m, and `damping` in N·m·s/rad or N·s/m."
    )
    joint_friction: dict[str, float] = out("The fitted friction of each joint, in N·m or N.")
    joint_armature: dict[str, float] = out("The fitted armature of each joint, in kg·m² or kg.")


@frozen
class IdentifyResult(PlottedResult):
    """The result of `sim_identify`."""

    verdict: str = out("How much the fit lowers the error, and where it should not be trusted.")
    delay: float = out("The time from a command to its effect, in seconds. One delay is fitted for all joints.")
    joints: list[FittedJoint] = out("One row for each fitted joint.")
    rows: int = out("How many rows of the log were read.")
    seconds: float = out("The length of the log, in seconds.")
    held_out_from: float = out("Where the held-out part begins, in seconds from the start of the log.")
    robot_json: FittedKeys = out("Copy these keys into the robot JSON to use the fit.")


@frozen
class Identify(PlottingCommand, tool="sim_identify", result=IdentifyResult, effect="read"):
    """Fit each joint's stiffness, damping, friction and armature, and one command delay, to a log of a real robot.

    Use it to make the loaded robot move as the real one does. It answers with the fitted values, their uncertainty,
    the error on a part of the log that was kept out of the fit, and the parameters that the log does not determine.
    It changes nothing: copy `robot_json` into the robot JSON to use the fit.
    """

    path: str = arg(
        "A CSV log with the column `time` and, for each joint, its commanded and measured positions as `JOINT_cmd` and "
        "`JOINT_pos`. Units are SI unless the header names others. A CSV from sim_trace works too.",
        is_path=True,
    )
    joints: Joints = arg(
        "The joints to fit, as names or regular expressions. "
        "By default every driven joint that the log moves is fitted.",
        None,
    )
    fit: tuple[Parameter, ...] = arg(
        "The parameters to fit. The others keep their present values. By default all five are fitted.", (), most=5
    )
    held_out: float = arg(
        "The fraction of the log, at its end, that is kept out of the fit and used to score it.",
        0.3,
        low=0.05,
        high=0.9,
    )
    robot: str | None = robot_argument()
