"""The drive gains of each joint: from the robot JSON, else from the model file, else estimated from the inertia.

Findings call an estimated gain "sized".
"""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.findings import RobotFinding, info, warning
from dex_isaac_mcp.config.joints import JointSpec
from dex_isaac_mcp.config.patterns import Selector
from dex_isaac_mcp.config.robot import Actuator, GainValue
from dex_isaac_mcp.config.roles import Roles
from dex_isaac_mcp.config.servos import find_servo
from dex_isaac_mcp.core.rounding import significant
from dex_isaac_mcp.errors import BadArgumentError, join_names

GAIN_NAMES = ("stiffness", "damping", "effort", "velocity")
MOTOR_NAMES = (
    "stall_torque",
    "no_load_speed",
    "delay",
    "backlash",
    "control_hz",
    "encoder_step",
    "gravity_compensation",
)
DRIVE_PARAMETERS = (*GAIN_NAMES, *MOTOR_NAMES)

# The natural frequency of an estimated drive. At much more, an arm would spend its moves at the effort limit.
SIZED_HERTZ = 10.0
# At 10 Hz a short link would sag: one of 5 cm by 0.07 rad. It is stiffened to sag only this much, up to 30 Hz.
_MAX_SAG = 0.015  # radians
_MAX_HERTZ = 30.0
# An estimated effort limit is what the estimated stiffness gives at this position error.
_ERROR_AT_EFFORT_LIMIT = {"rad": 1.0, "m": 0.1}
_FRICTION_ERROR_SHARE = 0.01  # Friction may leave this share of the error above.
_SLUGGISH_SECONDS = 0.5  # The joint's own damping over the drive's stiffness.


@dataclass(frozen=True)
class Gains:
    """The drives' gains, limits and motors, in SI units. `Actuator` says what each means.

    The first four map every movable joint, in the model's order, to its value. An infinite limit means no limit. The
    others may leave a joint out, which means 0.
    """

    stiffness: dict[str, float]
    damping: dict[str, float]
    effort: dict[str, float]
    velocity: dict[str, float]
    stall_torque: dict[str, float] = field(default_factory=dict)
    no_load_speed: dict[str, float] = field(default_factory=dict)
    delay: dict[str, float] = field(default_factory=dict)
    backlash: dict[str, float] = field(default_factory=dict)
    control_hz: dict[str, float] = field(default_factory=dict)
    encoder_step: dict[str, float] = field(default_factory=dict)
    gravity_compensation: dict[str, float] = field(default_factory=dict)

    def value(self, parameter: str, joint: str) -> float:
        """Return one of `DRIVE_PARAMETERS` for one joint."""
        return float(getattr(self, parameter).get(joint, 0.0))

    def motor_parameters(self) -> list[str]:
        """Return those of `MOTOR_NAMES` in which any joint's motor is not ideal."""
        return [parameter for parameter in MOTOR_NAMES if any(getattr(self, parameter).values())]

    def torque_speed_line(self, joint: str) -> tuple[float, float]:
        """Return a motor's effort at rest, and how much of it is lost for each unit of speed."""
        stall = self.stall_torque.get(joint) or self.effort[joint]
        speed = self.no_load_speed.get(joint)
        return stall, stall / speed if speed and math.isfinite(stall) else 0.0

    def holding_limit(self, joint: str) -> float:
        """Return the most that a drive gives at rest: its effort limit, or its stall torque if that is lower."""
        return min(self.effort[joint], self.torque_speed_line(joint)[0])

    def top_speed(self, joint: str) -> float:
        """Return a joint's velocity limit, or its motor's no-load speed if that is lower."""
        return min(self.velocity[joint], self.no_load_speed.get(joint) or math.inf)

    def play(self, joint: str) -> float:
        """Return how far from its target a joint can rest at any stiffness, through backlash and encoder step."""
        return (self.value("backlash", joint) + self.value("encoder_step", joint)) / 2

    def effort_limit_name(self, joint: str) -> Literal["effort", "stall_torque"]:
        """Return the parameter that sets a joint's `holding_limit`."""
        return "stall_torque" if 0 < self.value("stall_torque", joint) <= self.effort[joint] else "effort"

    def without(self, limits: Collection[str], joints: Collection[str]) -> "Gains":
        """Return these gains with some joints freed of some limits, or ideal in some of `MOTOR_NAMES`.

        Without the effort limit, there is no stall torque or torque-speed curve either.
        """
        lifted = {*limits, "stall_torque"} if "effort" in limits else limits
        return self.with_values(
            **{name: dict.fromkeys(joints, math.inf if name in GAIN_NAMES else 0.0) for name in lifted}
        )

    def changed(self, change: Actuator, roles: Roles) -> "Gains":
        """Return these gains with the numbers, patterns and servos of `change` applied."""
        return self.with_values(**actuator_values(change, roles))

    def with_values(self, **values: Mapping[str, float]) -> "Gains":
        """Return these gains with some replaced by exact joint name, as in `with_values(stiffness={"elbow": 50})`."""
        return Gains(*({**getattr(self, gain), **values.get(gain, {})} for gain in DRIVE_PARAMETERS))

    def of_joints(self, names: Mapping[str, str]) -> dict[str, dict[str, float]]:
        """Return the values of some joints, for `with_values`. `names` maps each joint to its name in the result."""
        return {
            gain: {names[joint]: value for joint, value in getattr(self, gain).items() if joint in names}
            for gain in DRIVE_PARAMETERS
        }

    def summary(self, gain: str, roles: Roles) -> GainValue:
        """Return one gain for a result: a number if all driven joints agree, else a map of every joint with a drive.

        None means no limit.
        """
        values = {name: self.value(gain, name) for name in roles.powered}
        finite = {name: value if math.isfinite(value) else None for name, value in values.items()}
        distinct = {finite[name] for name in roles.driven or roles.powered}
        return finite if len(distinct) > 1 else next(iter(distinct), None)

    def as_actuator(self, roles: Roles) -> Actuator:
        """Return the `actuator` of a robot JSON that gives exactly these gains.

        An infinite limit is left out, because only a model file can give one.
        """
        written: dict[str, Any] = {}
        for gain in (*GAIN_NAMES, *self.motor_parameters()):
            values = {name: self.value(gain, name) for name in roles.powered}
            finite = {name: value for name, value in values.items() if math.isfinite(value)}
            is_uniform = len(finite) == len(roles.powered) and len(set(finite.values())) == 1
            if is_uniform:
                written[gain] = next(iter(finite.values()))
            else:
                written[gain] = finite or None
        return Actuator(**written)


def spawn_gains(
    layers: list[Actuator],
    roles: Roles,
    inertia: Mapping[str, float],
    findings: list[RobotFinding],
    weights: Mapping[str, float] = {},
) -> Gains:
    """Return the gains with which a robot starts.

    Args:
        layers: The user's gains. A later layer overrides an earlier one.
        inertia: The inertia about each joint with the others locked, in kg·m² or kg.
        findings: Gets a finding for the gains that were estimated, and for joints that will barely move.
        weights: The effort with which each joint holds the start pose against gravity, in N·m or N.
    """
    given = Gains({}, {}, {}, {})
    for layer in layers:
        given = given.changed(layer, roles)
    estimated: dict[str, list[str]] = {"stiffness": [], "damping": [], "effort": []}
    stiffened: set[str] = set()

    def choose(gain: str, name: str, in_file: float | None, estimate: float) -> float:
        estimate = significant(estimate, 4)
        stated = getattr(given, gain).get(name)
        if stated is not None:
            if gain == "effort" and stated == estimate and not in_file:  # robot_init wrote it: it is still a guess.
                estimated[gain].append(name)
            return float(stated)
        if in_file:
            return significant(in_file, 7)
        estimated[gain].append(name)
        return estimate

    gains = Gains({}, {}, {}, {}, *(getattr(given, parameter) for parameter in MOTOR_NAMES))
    for joint in roles.joints:
        name, drive = joint.name, joint.drive
        scale = inertia[name] if drive.acceleration else 1.0
        damping = (drive.damping or 0.0) * scale
        if name in roles.passive:
            stiffness = 0.0
            effort = drive.effort or math.inf
        else:
            estimate = _estimate_drive(joint, inertia[name], weights.get(name, 0.0))
            if estimate.is_stiffened:
                stiffened.add(name)
            stiffness = choose("stiffness", name, (drive.stiffness or 0.0) * scale, estimate.stiffness)
            damping = choose("damping", name, damping, 2 * math.sqrt(stiffness * inertia[name]))
            effort = choose("effort", name, drive.effort or given.stall_torque.get(name), estimate.effort)
        gains.stiffness[name] = stiffness
        gains.damping[name] = damping
        gains.effort[name] = effort
        gains.velocity[name] = given.velocity.get(name, drive.velocity or math.inf)
    findings += _report_estimates(estimated, stiffened, roles)
    findings += _check_resistance(gains, roles)
    return gains


class _DriveEstimate(NamedTuple):
    """`is_stiffened` says whether the stiffness is more than the inertia alone calls for."""

    stiffness: float
    effort: float
    is_stiffened: bool


def _estimate_drive(joint: JointSpec, inertia: float, weight: float) -> _DriveEstimate:
    omega = 2 * math.pi * SIZED_HERTZ
    full_error = _ERROR_AT_EFFORT_LIMIT[joint.unit]
    for_inertia = inertia * omega**2
    for_damping = joint.damping * omega / 2  # The joint's own damper slows it too.
    for_friction = joint.friction / (_FRICTION_ERROR_SHARE * full_error)
    for_motion = max(for_inertia, for_damping, for_friction)
    for_weight = weight / _MAX_SAG if joint.kind == "revolute" else 0.0
    stiffness = max(for_motion, min(for_weight, inertia * (2 * math.pi * _MAX_HERTZ) ** 2))
    return _DriveEstimate(stiffness, for_motion * full_error, stiffness > for_inertia)


def _check_resistance(gains: Gains, roles: Roles) -> Iterator[RobotFinding]:
    """Find joints whose own damping or friction is too much for their drive."""
    sluggish = [
        joint.name for joint in roles.joints if joint.damping > _SLUGGISH_SECONDS * gains.stiffness[joint.name] > 0
    ]
    if sluggish:
        message = (
            "These joints' own damping is high for their drive's stiffness, so they take seconds to reach a target: "
            f"{join_names(sluggish, 4)}."
        )
        fix = "If the model's damping is too high, set joint_damping in the robot JSON."
        yield warning("damping_high", sluggish, message, fix)
    powered = [joint for joint in roles.joints if joint.name not in roles.passive]
    stuck = [
        joint.name for joint in powered if joint.friction and joint.friction >= gains.holding_limit(joint.name) / 2
    ]
    if stuck:
        message = (
            "These joints' own friction is half of their effort limit or more, so they may not move: "
            f"{join_names(stuck, 4)}."
        )
        fix = "If the model's friction is too high, set joint_friction in the robot JSON."
        yield warning("friction_high", stuck, message, fix)


def _report_estimates(estimated: dict[str, list[str]], stiffened: set[str], roles: Roles) -> Iterator[RobotFinding]:
    """Say which gains were estimated. That is no fault, as URDF has none, unless an effort limit is written as 0."""
    fix = "To use your own values, set `actuator` in the robot JSON."
    zero_in_file = {joint.name for joint in roles.joints if joint.drive.effort == 0}
    zero_efforts = [name for name in estimated["effort"] if name in zero_in_file]
    if zero_efforts:
        message = (
            f"The model's effort limit is 0 for {join_names(zero_efforts, 4)}, so a guess based on each joint's "
            "inertia is used instead."
        )
        yield warning("effort_zero", zero_efforts, message, f"Grip and contact forces depend on that guess. {fix}")
    gains_by_joints: dict[tuple[str, ...], list[str]] = {}
    for gain, names in estimated.items():
        if joints := tuple(name for name in names if gain != "effort" or name not in zero_in_file):
            gains_by_joints.setdefault(joints, []).append(gain)
    for joints, gains in gains_by_joints.items():
        message = (
            f"The model gives no {' or '.join(gains)} (or gives 0) for {join_names(joints, 4)}, so values were sized "
            f"from each joint's inertia, for a critically damped response at {SIZED_HERTZ:g} Hz."
        )
        count = len(stiffened.intersection(joints))
        if count and gains != ["damping"]:
            message += (
                f" To hold their weight, or overcome their own damping or friction, {count} of them got higher values."
            )
        yield info("gains_sized", joints, message, fix)


def actuator_values(actuator: Actuator, roles: Roles) -> dict[str, dict[str, float]]:
    """Return what an actuator gives, by parameter and then by joint. Its own numbers come before its servos'."""
    selector = roles.for_gains()
    values: dict[str, dict[str, float]] = {parameter: {} for parameter in DRIVE_PARAMETERS}
    motor = actuator.motor or {}
    servos = dict.fromkeys(selector.eligible, motor) if isinstance(motor, str) else selector.assign(motor, "motor")
    for joint, name in servos.items():
        parameters = find_servo(name).parameters
        if roles.joints[roles.names.index(joint)].kind != "revolute":
            hint = "Give `motor` as a map from the turning joints to their servos, and this joint's figures as numbers."
            raise BadArgumentError(f"the servo {name} turns, but the joint {joint} slides", hint)
        for parameter, value in parameters.items():
            values[parameter][joint] = value
    for parameter in DRIVE_PARAMETERS:
        given = values_by_joint(getattr(actuator, parameter), selector, parameter)
        values[parameter] |= {joint: float(value) for joint, value in given.items()}
    stated_efforts = values_by_joint(actuator.effort, selector, "effort")
    for joint in (
        servos.keys() - stated_efforts.keys()
    ):  # A servo's effort limit goes with a stall torque of the user's.
        values["effort"][joint] = values["stall_torque"][joint] or values["effort"][joint]
    if slow := [joint for joint, hertz in values["control_hz"].items() if 0 < hertz < 1 / limits.DELAY_SECONDS]:
        message = f"control_hz is under the limit of {1 / limits.DELAY_SECONDS:g} for {join_names(slow, 4)}"
        raise BadArgumentError(message, "Give the rate in Hz, and not the period in seconds.")
    return values


def values_by_joint(value: GainValue, joints: Selector, where: str) -> dict[str, float]:
    """Return the value that a number, or a {pattern: number}, gives each joint. A null gives nothing.

    Args:
        where: The key or argument that holds the value, for error messages.
    """
    if isinstance(value, dict):
        return {name: number for name, number in joints.assign(value, where).items() if number is not None}
    return {} if value is None else dict.fromkeys(joints.eligible, value)
