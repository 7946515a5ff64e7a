"""`sim_identify`, which fits the joints' parameters to logs of a real robot."""

from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.command import FILE_NAME
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.sim.tools.motion import Joints, robot_argument
from dex_isaac_mcp.sim.tools.plotted import PlottedResult, PlottingCommand

Parameter = Literal[
    "stiffness",
    "damping",
    "friction",
    "armature",
    "delay",
    "joint_damping",
    "effort",
    "stall_torque",
    "no_load_speed",
    "backlash",
    "gravity_compensation",
    "encoder_bias",
    "load_friction",
    "static_friction",
    "friction_slope",
]
FitQuality = Literal["good", "poor"]
Paths = tuple[str, ...] | str | None


@frozen
class FittedJoint:
    """One joint's fitted parameters, and how far they can be trusted."""

    joint: str = out("The joint's name.")
    stiffness: float = out("The drive's stiffness, in N·m/rad or N/m.")
    damping: float = out("The drive's damping, in N·m·s/rad or N·s/m.")
    friction: float = out("The joint's dry friction with no load, in N·m or N.")
    armature: float = out("The rotor's inertia as the joint feels it, in kg·m² or kg.")
    delay: float = out("The time from a command to its effect, in seconds.")
    uncertainty: dict[str, float] = out(
        "One standard error of each fitted parameter, in its own units. It allows for the spread between stretches of "
        "the logs, for other models that fit as well, and for `mass_error`."
    )
    error_before: float = out(
        "The RMS position error on the held-out ends of the logs with the present parameters, in rad or m."
    )
    error_after: float = out("The same error with the fitted parameters, while the other joints move as logged.")
    error_simulated: float | None = out(
        "The same error with `robot_json` in this simulator, where all the joints are simulated together at its time "
        "step. Null on Kit, or if that diverges."
    )
    inseparable: list[list[str]] = out(
        "The parameters that the logs do not determine, in groups whose members can compensate for each other."
    )
    fit_quality: FitQuality = out("`poor` if an error is over a tenth of the joint's motion, and well above its noise.")
    effects: list[str] = out("What the chosen model has beyond a plain drive. Their parameters follow.")
    joint_damping: float | None = out("The joint's own viscous friction, in N·m·s/rad or N·s/m.", optional=True)
    effort: float | None = out("The effort at which the drive saturates, in N·m or N.", optional=True)
    stall_torque: float | None = out("The motor's effort at rest, in N·m or N.", optional=True)
    no_load_speed: float | None = out("The speed at which that has fallen to nothing, in rad/s or m/s.", optional=True)
    backlash: float | None = out("The whole play, in rad or m.", optional=True)
    gravity_compensation: float | None = out("The share of the weight that the controller cancels.", optional=True)
    encoder_bias: float | None = out("The measured position less the true one, in rad or m.", optional=True)
    load_friction: float | None = out(
        "The friction that is added for each unit of the drive's effort plus the load's.", optional=True
    )
    static_friction: float | None = out("How much more friction there is at rest, as a fraction.", optional=True)
    friction_slope: float | None = out(
        "How `friction` grows from the middle of the range, as in a linkage: by the factor exp(slope * distance).",
        optional=True,
    )
    errors_by_log: list[float | None] | None = out(
        "With several logs, `error_after` on each. Null for one that does not move the joint.", optional=True
    )
    error_check: float | None = out("The RMS position error over the whole of the `check` logs.", optional=True)


@frozen
class FittedKeys:
    """The fit as keys of the robot JSON."""

    actuator: dict[str, dict[str, float]] = out("The fitted gains and motors, by parameter and then by joint.")
    joint_friction: dict[str, float] = out(
        "Each joint's friction, in N·m or N. Where it varies with the load or the position, this is its mean."
    )
    joint_armature: dict[str, float] = out("The fitted armature of each joint, in kg·m² or kg.")
    joint_damping: dict[str, float] | None = out("Each joint's own damping, where that was fitted.", optional=True)


@frozen
class IdentifyResult(PlottedResult):
    """The result of a fit."""

    verdict: str = out("How much the fit lowers the error, and where it should not be trusted.")
    fit_quality: FitQuality = out("`poor` if that of any joint is. The verdict then says why.")
    delay: float = out("The mean of the joints' delays, weighted by how well each is known, in seconds.")
    joints: list[FittedJoint] = out("One row for each fitted joint.")
    rows: int = out("How many rows of the logs were read.")
    seconds: float = out("The length of the logs together, in seconds.")
    held_out_from: float = out("Where the held-out part of the first log begins, in seconds from its start.")
    robot_json: FittedKeys = out("Copy these keys into the robot JSON to use the fit.")


@frozen
class ExcitedJoint:
    """What a command file asks of one joint."""

    joint: str = out("The joint's name.")
    start: float = out("The first and the last command, in rad or m.")
    lowest: float = out("The lowest command, in rad or m.")
    highest: float = out("The highest command, in rad or m.")
    peak_speed: float = out("The command's highest speed, in rad/s or m/s.")
    peak_effort: float = out("The drive's largest effort in the simulation, in N·m or N.")


@frozen
class CommandFile(PlottedResult):
    """The result of `write_commands`."""

    path: str = out("The CSV file of position commands.")
    verdict: str = out("How to play it, what was checked, and what was not.")
    seconds: float = out("Its length, in seconds.")
    commands: list[ExcitedJoint] = out("One row for each joint that it moves.")


@frozen
class Identify(PlottingCommand, tool="sim_identify", result=IdentifyResult | CommandFile, effect="read", shows="file"):
    """Fit each joint's gains, friction, armature and delay to logs of a real robot, and its saturation, backlash,
    encoder bias and load-dependent friction where the logs show them.

    Use it to make the loaded robot move as the real one does. It answers with the values, their uncertainty, the error
    on the logs' ends, which are kept out of the fit, and what the logs do not determine. It changes nothing: copy
    `robot_json` into the robot JSON. With no log yet, give `write_commands` to get a motion to record.
    """

    path: Paths = arg(
        "A CSV log, or a list of them, with the column `time` and, for each joint, its commanded and measured "
        "positions as `JOINT_cmd` and `JOINT_pos`. Units are SI unless the header names others. A CSV from sim_trace "
        "works too.",
        None,
        is_path=True,
    )
    joints: Joints = arg(
        "The joints to fit or to move, as names or regular expressions. "
        "By default every driven joint that the logs move is fitted.",
        None,
    )
    fit: tuple[Parameter, ...] = arg(
        "Exactly the parameters to fit. The others keep their present values. By default the first five are fitted, "
        "and each of the motor's and the friction's others is if it lowers the held-out error.",
        (),
        most=20,
    )
    held_out: float = arg(
        "The fraction of each log, at its end, that is kept out of the fit and used to score it.",
        0.3,
        low=0.05,
        high=0.9,
    )
    robot: str | None = robot_argument()
    known: dict[str, float | dict[str, float]] | None = arg(
        'Values that need no fit, such as the gains that the robot was commanded with: {"stiffness": 20}. The keys are '
        "those of `fit`. Each value is a number, or a map from joint names or regular expressions to numbers.",
        None,
        low=-limits.GAIN,
        high=limits.GAIN,
    )
    like: tuple[str, ...] = arg(
        'Regular expressions for joints with the same drive, such as [".*_hip", ".*_knee"]. The joints that one of '
        "them matches share all their values but the encoder's bias.",
        (),
    )
    check: Paths = arg(
        "Further logs, which are used neither to fit nor to choose a model, but only to give `error_check`.",
        None,
        is_path=True,
    )
    mass_error: float = arg(
        "How far off each link's mass and centre of mass may be in the model, as a fraction of its mass and its size. "
        "It widens `uncertainty`. Give 0 if you have weighed and balanced the links.",
        0.1,
        low=0,
        high=0.3,
    )
    write_commands: str | None = arg(
        "In place of a fit, write a CSV of this name with position commands to play on the real robot. They start and "
        "end at the present targets, and are checked for collisions in this scene.",
        None,
        **FILE_NAME,
    )
    seconds: float = arg("The length of those commands.", 30, low=10, high=600)
    amplitude: float | dict[str, float] | None = arg(
        "How far they may go from the present targets, in rad or m, as a number or by joint. By default it is 0.5 rad "
        "or 0.05 m.",
        None,
        low=1e-4,
        high=100,
    )
    speed: float | dict[str, float] | None = arg(
        "Their highest speed, in rad/s or m/s, as a number or by joint. By default it is 2 rad/s or 0.2 m/s. It is "
        "never over half of a joint's velocity limit.",
        None,
        low=1e-4,
        high=limits.SPEED,
    )
