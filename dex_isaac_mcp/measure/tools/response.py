"""`sim_step_response` and `sim_autotune`: how a joint follows its target, and the gains that make it do so well."""

from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.scene.reports import GainReport
from dex_isaac_mcp.sim.tools.motion import Joints, joints_argument, robot_argument
from dex_isaac_mcp.sim.tools.plotted import PlottedResult, PlottingCommand

Limit = Literal[
    "effort",
    "velocity",
    "effort_and_velocity",
    "time_step",
    "contact",
    "stall_torque",
    "no_load_speed",
    "delay",
    "backlash",
    "control_hz",
    "encoder_step",
    "motor",
]
JointDistances = float | dict[str, float] | None

_HOW_TO_GIVE_DISTANCES = (
    "Give one number, or a map from joint names or regular expressions to numbers. If the joints are of both kinds, "
    "one number is in rad, and sliding joints get a tenth of it in m."
)
APPLIED = "The new gains are now set in the simulator."
NOT_APPLIED = "No gains were changed. To use the new gains, call again with apply=true."


@frozen
class StepMetrics:
    """The standard figures of a step response."""

    rise_time: float | None = out(
        "The seconds from 10% to 90% of the way to the final position. Null if the joint moves less than a tenth of "
        "the step, or is still creeping at the end."
    )
    overshoot: float = out("How far the joint goes past its final position, as a fraction of the step.")
    settling_time: float | None = out(
        "The seconds until the joint stays within 2% of the step around its final position. Null if it does not "
        "settle, or moves less than a tenth of the step."
    )
    steady_error: float = out(
        "The distance from the final position to the target, in rad or m. If the joint is still creeping, this is the "
        "distance when the test ended."
    )


@frozen
class StepRow:
    """One joint's response to a step."""

    joint: str = out("The joint's name.")
    metrics: StepMetrics = out(inline=True)
    step: float = out("The step that was taken, in rad or m. Near a limit it is reversed or shortened.")
    peak_effort: float = out("The drive's largest effort, in N·m or N.")
    saturated: float = out("The seconds spent at the effort limit or on the torque-speed line.")
    speed_limited: float | None = out("The seconds spent at the velocity limit.", optional=True)
    chatter: float | None = out(
        "The peak-to-peak size of a vibration of 8 Hz or more that does not die away, in rad or m.", optional=True
    )
    chatter_hz: float | None = out("The frequency of that vibration, in Hz.", optional=True)
    touches: list[str] | None = out(
        "The bodies that are in contact at the end of the step. The figures include the contact's effect.",
        optional=True,
    )


@frozen
class SineRow:
    """One joint's response to a sine of rising frequency."""

    joint: str = out("The joint's name.")
    bandwidth_hz: float | None = out(
        "The frequency at which the gain first falls to -3 dB. Null if that is outside the sweep, or if the joint "
        "does not come to rest afterwards."
    )
    peak_gain: float = out("The highest ratio of the position's amplitude to the target's.")
    peak_hz: float = out("The frequency of `peak_gain`, in Hz.")
    amplitude: float = out("The target's amplitude at low frequencies, in rad or m.")
    saturated: float = out("The seconds spent at the effort limit or at the velocity limit, whichever is longer.")


@frozen
class ResponseResult(PlottedResult):
    """The result of `sim_step_response`."""

    verdict: str = out("The slowest joint, and each joint that behaves badly.")
    joints: list[StepRow | SineRow] = out("One row for each tested joint. Its keys depend on `signal`.")


@frozen
class StepResponse(PlottingCommand, tool="sim_step_response", result=ResponseResult, effect="read", shows="file"):
    """Measure how each joint follows a step in its target, one joint at a time, with the present gains.

    Use it to judge gains. It answers with each joint's rise time, overshoot, settling time, steady-state error, time
    at its limits and chatter. With signal=sine it measures the bandwidth instead. The simulator's state is restored
    afterwards.
    """

    joints: Joints = joints_argument()
    signal: Literal["step", "sine"] = arg(
        "`step` moves the target at once. `sine` moves it in a sine of rising frequency, with a fifth of the step as "
        "its amplitude.",
        "step",
    )
    step: JointDistances = arg(
        f"The size of the step, in rad or m. By default it is 0.1 rad or 0.01 m. {_HOW_TO_GIVE_DISTANCES}",
        None,
        low=-100,
        high=100,
    )
    seconds: float = arg("The longest simulated time to wait for a joint to come to rest.", 10, low=0.1, high=600)
    robot: str | None = robot_argument()


@frozen
class MeasuredGains:
    """A joint's gains, with the step response that they give."""

    stiffness: float = out("In N·m/rad or N/m.")
    damping: float = out("In N·m·s/rad or N·s/m.")
    metrics: StepMetrics = out(inline=True)


@frozen
class TunedJoint:
    """What tuning did for one joint."""

    joint: str = out("The joint's name.")
    stiffness: float = out("The new stiffness, in N·m/rad or N/m. If the goal is not met, this is the old one.")
    damping: float = out("The new damping, in N·m·s/rad or N·s/m. If the goal is not met, this is the old one.")
    met: bool = out("True if the joint meets the goal in every pose in which it was tested.")
    reason: str | None = out("Why the goal is not met, and what to change. Null if it is met.")
    before: MeasuredGains | None = out(
        "The old gains, with the worst value of each figure over the poses. Null if the simulation diverged with the "
        "old gains, or if the joint could not be stepped."
    )
    after: StepMetrics | None = out("The worst value of each figure over the poses, with the gains of this row.")
    limit: Limit | None = out("What keeps the joint from meeting the goal.", optional=True)
    best: MeasuredGains | None = out(
        "For a joint that misses the goal, the best gains that were found. They are never applied.", optional=True
    )
    worst_load: float | None = out("The largest effort that holds the joint at rest, in N·m or N.", optional=True)
    worst_error: float | None = out(
        "Its largest distance from its target at rest, over all the poses and loads of `good_for` but standing, in rad "
        "or m. It is calculated from the model. Absent if the joint cannot hold that load.",
        optional=True,
    )
    standing_error: float | None = out("That distance in a simulation of the robot standing.", optional=True)
    delay_margin: float | None = out("The result's `delay_margin`, if only this joint had the latency.", optional=True)


@frozen
class TuningGoal:
    """The goal that was used, with the defaults filled in."""

    settling_time: GainReport = out("The longest settling time, in seconds.")
    max_overshoot: float = out("The largest overshoot, as a fraction of the step.")
    max_error: GainReport = out("The largest steady-state error, in rad or m.")
    step: GainReport = out("The size of the test step, in rad or m.")
    max_tip_error: float | None = out("The largest error of the tool at rest, in m.", optional=True)


@frozen
class TuningResult(PlottedResult):
    """The result of `sim_autotune`."""

    met: bool = out(
        "True if every joint meets the goal, the tool meets `max_tip_error`, a legged robot stands, and the gains are "
        "stable."
    )
    applied: bool = out("True if new gains were set in the simulator.")
    verdict: str = out("Which joints meet the goal, why the first of the others does not, and what to do next.")
    goal: TuningGoal = out("The goal. A value is one number if all joints share it, and otherwise a map by joint.")
    poses: int = out("How many poses the joints were stepped in, with each payload.")
    joints: list[TunedJoint] = out("One row for each joint.")
    good_for: str = out("The loads that the joints which meet the goal bear. The verdict has this too.")
    delay_margin: float | None = out(
        "The latency between reading the positions and applying the efforts at which the gains turn unstable, in "
        "seconds, beyond that of `control_hz`. A `delay` of the commands does not count. Null if none does."
    )
    tip_error: float | None = out(
        "With `max_tip_error`, the tool's largest error at rest, in m. Absent if a joint cannot hold the tool.",
        optional=True,
    )
    grip_force: float | None = out("The force that each fingertip was tuned to press with, in N.", optional=True)
    stance: dict[str, float] | None = out("The targets with which the robot stood, in rad or m.", optional=True)


@frozen
class TuningGoalArguments(Command):
    """The arguments that state a tuning goal, which `sim_autotune` and `sim_report` share."""

    settling_time: float | None = arg(
        "The longest time that a step may take to settle, in seconds. By default it is 0.3, or longer for a joint "
        "whose effort or velocity limit makes it slow.",
        None,
        low=0.001,
        high=60,
    )
    max_overshoot: float = arg("The largest overshoot allowed, as a fraction of the step.", 0.05, low=0, high=1)
    max_error: JointDistances = arg(
        "The largest distance from the target at rest, in rad or m. By default it is 0.01 rad or 0.001 m, plus half of "
        "the backlash and the encoder's step. " + _HOW_TO_GIVE_DISTANCES,
        None,
        low=1e-7,
        high=limits.METRES,
    )


@frozen
class Autotune(
    TuningGoalArguments, PlottingCommand, tool="sim_autotune", result=TuningResult, effect="write", shows="robot"
):
    """Find each joint's lowest stiffness, and a damping to match, that meet a step-response goal in several poses.

    Use it instead of guessing gains. For a joint that cannot meet the goal, it names the limit that is in the way.
    The gains bear the loads that you give. By default a hand is turned every way and grips, a legged robot stands, and
    a prop that is held counts. Nothing changes unless `apply` is true.
    """

    joints: Joints = arg(
        "The joints to tune, as names or regular expressions. By default all driven joints and the followers of "
        "couplings are tuned.",
        None,
    )
    apply: bool = arg(
        "If true, set the new gains in the simulator for the joints that meet the goal. robot_export then saves them.",
        False,
    )
    step: JointDistances = arg(
        f"The size of the test step, in rad or m. By default it is 0.1 rad or 0.01 m. {_HOW_TO_GIVE_DISTANCES}",
        None,
        low=1e-5,
        high=100,
    )
    poses: int = arg(
        "How many poses to step in. The first is the present pose, and the others are chosen to load the joints "
        "most. The error at rest is checked over the whole range, unless this is 1.",
        3,
        low=1,
        high=12,
    )
    robot: str | None = robot_argument()
    payloads: tuple[float, ...] = arg(
        "The masses that the tool may carry, in kg, such as [0, 2]. The gains are for the whole span between them.",
        (),
        low=0,
        high=1e4,
    )
    payload_offset: float = arg(
        "How far the centre of those masses may be from the tool, in m. That loads a joint in line with the tool.",
        0.05,
        low=0,
        high=10,
    )
    gravity: Literal["spawned", "any"] | None = arg(
        "`spawned` is as the robot is mounted now, and `any` is from every direction. By default it is `any` for "
        "fingers, and `spawned` for the other joints.",
        None,
    )
    stance: bool | str | None = arg(
        "The named pose for a legged robot to stand in. By default one with a free base stands in its present targets, "
        "and another in a stance that is found for it. False tunes the legs for the air.",
        None,
        most=200,
    )
    grip_force: float | None = arg(
        "The force that each fingertip must press with once its targets are 0.1 rad or 1 cm past an object, in N. By "
        "default it is 2, which holds 100 g, or twice the weight of a held prop, as far as the effort limits allow.",
        None,
        low=0,
        high=limits.FORCE,
    )
    max_tip_error: float | None = arg(
        "The largest distance of the tool from its place at rest, in m.", None, low=1e-7, high=limits.METRES
    )
    tool: str | None = arg(
        "The link or frame for `payloads` and `max_tip_error`. By default it is the end of an arm, or the body of a "
        "legged robot.",
        None,
        most=500,
    )
