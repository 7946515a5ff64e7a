"""Drive gains by joint: from the robot JSON, else from the model file, else sized from the joint's inertia."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from dex_isaac_mcp.config.findings import Finding, info, warning
from dex_isaac_mcp.config.patterns import Selector
from dex_isaac_mcp.config.robot import Actuator, GainValue
from dex_isaac_mcp.config.roles import Roles
from dex_isaac_mcp.core.rounding import significant
from dex_isaac_mcp.errors import join_names

GAIN_NAMES = ("stiffness", "damping", "effort", "velocity")

# Much more than 10 Hz, and an arm spends its moves at the effort limit.
SIZED_HERTZ = 10.0
# But at that a short link would droop: one of 5 cm by 0.07 rad. It is held to this, as far as 30 Hz can.
_MOST_SAG, _MOST_HERTZ = 0.015, 30.0
# A sized effort limit is what the sized stiffness gives at this error.
_SIZED_ERROR = {"rad": 1.0, "m": 0.1}
_FRICTION_ERROR = 0.01  # Of that error.
_SLUGGISH_SECONDS = 0.5


@dataclass(frozen=True)
class Gains:
    """Each maps every movable joint, in the model's order, to its value. An infinite limit is no limit."""

    stiffness: dict[str, float]
    damping: dict[str, float]
    effort: dict[str, float]
    velocity: dict[str, float]

    def changed(self, change: Actuator, roles: Roles) -> "Gains":
        joints = roles.for_gains()
        return Gains(*(getattr(self, gain) | by_joint(getattr(change, gain), joints, gain) for gain in GAIN_NAMES))

    def with_values(self, **values: Mapping[str, float]) -> "Gains":
        """As in `with_values(stiffness={"elbow": 50})`."""
        return Gains(*({**getattr(self, gain), **values.get(gain, {})} for gain in GAIN_NAMES))

    def summary(self, gain: str, roles: Roles) -> GainValue:
        """A number where all driven joints agree, else a map of every joint with a drive. None is no limit."""
        values: dict[str, float] = getattr(self, gain)
        finite = {name: values[name] if math.isfinite(values[name]) else None for name in roles.powered}
        distinct = {finite[name] for name in roles.driven or roles.powered}
        return finite if len(distinct) > 1 else next(iter(distinct), None)

    def as_actuator(self, roles: Roles) -> Actuator:
        """What gives exactly these gains in a robot JSON. No limit is left out: only a model file can give that."""
        values: list[GainValue] = []
        for gain in GAIN_NAMES:
            each = {name: value for name in roles.powered if math.isfinite(value := getattr(self, gain)[name])}
            is_uniform = len(each) == len(roles.powered) and len(set(each.values())) == 1
            values.append(next(iter(each.values())) if is_uniform else dict(each) or None)
        return Actuator(**dict(zip(GAIN_NAMES, values, strict=True)))


def spawn_gains(
    layers: list[Actuator],
    roles: Roles,
    inertia: Mapping[str, float],
    findings: list[Finding],
    weights: Mapping[str, float] = {},
) -> Gains:
    """The gains with which a robot starts.

    Args:
        layers: The user's gains, the later over the earlier.
        inertia: About each joint, with the others locked.
        weights: The effort with which each joint holds the start pose.
    """
    given, gains = Gains({}, {}, {}, {}), Gains({}, {}, {}, {})
    for layer in layers:
        given = given.changed(layer, roles)
    sized: dict[str, list[str]] = {"stiffness": [], "damping": [], "effort": []}
    resisting: set[str] = set()

    def pick(gain: str, name: str, in_file: float | None, fallback: float) -> float:
        guess = significant(fallback, 4)
        if (stated := getattr(given, gain).get(name)) is not None:
            if gain == "effort" and stated == guess and not in_file:  # robot_init wrote it, and it is a guess still.
                sized[gain].append(name)
            return float(stated)
        if in_file:
            return significant(in_file, 7)
        sized[gain].append(name)
        return guess

    for joint in roles.joints:
        name, drive = joint.name, joint.drive
        scale = inertia[name] if drive.acceleration else 1.0
        stiffness, damping = (drive.stiffness or 0.0) * scale, (drive.damping or 0.0) * scale
        if name in roles.passive:
            stiffness, effort = 0.0, drive.effort or math.inf
        else:
            omega = 2 * math.pi * SIZED_HERTZ
            # The joint's own damper slows it too, and its friction leaves an error.
            against_friction = joint.friction / (_FRICTION_ERROR * _SIZED_ERROR[joint.unit])
            natural = max(inertia[name] * omega**2, joint.damping * omega / 2, against_friction)
            against_sag = weights.get(name, 0.0) / _MOST_SAG if joint.kind == "revolute" else 0.0
            firm = max(natural, min(against_sag, inertia[name] * (2 * math.pi * _MOST_HERTZ) ** 2))
            if firm > inertia[name] * omega**2:
                resisting.add(name)
            stiffness = pick("stiffness", name, stiffness, firm)
            damping = pick("damping", name, damping, 2 * math.sqrt(stiffness * inertia[name]))
            effort = pick("effort", name, drive.effort, natural * _SIZED_ERROR[joint.unit])
        gains.stiffness[name], gains.damping[name], gains.effort[name] = stiffness, damping, effort
        gains.velocity[name] = given.velocity.get(name, drive.velocity or math.inf)
    findings += _disclosed(sized, resisting, roles)
    if sluggish := [j.name for j in roles.joints if j.damping > _SLUGGISH_SECONDS * gains.stiffness[j.name] > 0]:
        message = "The joints' own damping is high for their stiffness, so they take seconds to arrive"
        fix = "If the model overstates it, set joint_damping in the robot JSON."
        findings.append(warning("damping_high", sluggish, f"{message}: {join_names(sluggish, 4)}.", fix))
    powered = [joint for joint in roles.joints if joint.name not in roles.passive]
    if stuck := [joint.name for joint in powered if joint.friction and joint.friction >= gains.effort[joint.name] / 2]:
        message = f"The joints' own friction takes half of their effort or more, so they may not move: {join_names(stuck, 4)}."
        fix = "If the model overstates it, set joint_friction in the robot JSON."
        findings.append(warning("friction_high", stuck, message, fix))
    return gains


def _disclosed(sized: dict[str, list[str]], resisting: set[str], roles: Roles) -> Iterator[Finding]:
    """URDF has no gains, so their absence is no fault. An effort limit that is written as 0 is one."""
    fix = "Set `actuator` in the robot JSON to use your own."
    zeros = {joint.name for joint in roles.joints if joint.drive.effort == 0}.intersection(sized["effort"])
    if powerless := [name for name in sized["effort"] if name in zeros]:
        message = f"The effort limit is 0 for {join_names(powerless, 4)}, so a guess from its inertia stands in."
        yield warning("effort_zero", powerless, message, f"Grip and contact forces follow that guess. {fix}")
    gains_by_joints: dict[tuple[str, ...], list[str]] = {}
    for gain, names in sized.items():
        if kept := tuple(name for name in names if gain != "effort" or name not in zeros):
            gains_by_joints.setdefault(kept, []).append(gain)
    for joints, gains in gains_by_joints.items():
        message = (
            f"The model gives no {' or '.join(gains)} (or 0) for {join_names(joints, 4)}: sized from each joint's inertia "
            f"({SIZED_HERTZ:g} Hz, critically damped)."
        )
        if gains != ["damping"] and (raised := [name for name in joints if name in resisting]):
            message += (
                f" To hold their weight, or overcome their own damping or friction, {len(raised)} of them got more."
            )
        yield info("gains_sized", joints, message, fix)


def by_joint(value: GainValue, joints: Selector, where: str) -> dict[str, float]:
    """What a number, or a {pattern: number}, gives each joint. A null gives nothing."""
    if isinstance(value, dict):
        return {name: each for name, each in joints.assign(value, where).items() if each is not None}
    return {} if value is None else dict.fromkeys(joints.eligible, value)
