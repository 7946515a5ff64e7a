"""Drive gains by joint: from the robot JSON, else from the model file, else sized from the joint's inertia."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from dex_isaac_mcp.errors import listed
from dex_isaac_mcp.robot.config import Actuator, GainValue
from dex_isaac_mcp.robot.patterns import Selector
from dex_isaac_mcp.robot.roles import Roles

GAIN_NAMES = ("stiffness", "damping", "effort", "velocity")

# At 10 Hz a 5 cm finger link sags about 0.05 rad; much more, and an arm spends its moves at the effort limit.
SIZED_HERTZ = 10.0
# A sized effort limit is what the sized stiffness gives at this error.
_SIZED_ERROR = {"rad": 1.0, "m": 0.1}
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

    def summary(self, gain: str, roles: Roles) -> GainValue:
        """A number where all driven joints agree, else a map of every joint with a drive. None is no limit."""
        values: dict[str, float] = getattr(self, gain)
        finite = {name: values[name] if math.isfinite(values[name]) else None for name in roles.powered}
        distinct = {finite[name] for name in roles.driven or roles.powered}
        return finite if len(distinct) > 1 else next(iter(distinct), None)


def spawn_gains(layers: list[Actuator], roles: Roles, inertia: Mapping[str, float], warnings: list[str]) -> Gains:
    """`layers` are the user's gains, the later over the earlier. `inertia` is about each joint, the others locked."""
    given, gains = Gains({}, {}, {}, {}), Gains({}, {}, {}, {})
    for layer in layers:
        given = given.changed(layer, roles)
    sized: dict[str, list[str]] = {"stiffness": [], "damping": [], "effort": []}

    def pick(gain: str, name: str, in_file: float | None, fallback: float) -> float:
        if name in getattr(given, gain):
            return float(getattr(given, gain)[name])
        if in_file:
            return float(f"{in_file:.7g}")
        sized[gain].append(name)
        return float(f"{fallback:.4g}")

    for joint in roles.joints:
        name, drive = joint.name, joint.drive
        scale = inertia[name] if drive.acceleration else 1.0
        stiffness, damping = (drive.stiffness or 0.0) * scale, (drive.damping or 0.0) * scale
        if name in roles.passive:
            stiffness, effort = 0.0, drive.effort or math.inf
        else:
            omega = 2 * math.pi * SIZED_HERTZ
            natural = max(inertia[name] * omega**2, joint.damping * omega / 2)  # The joint's own damper slows it too.
            stiffness = pick("stiffness", name, stiffness, natural)
            damping = pick("damping", name, damping, 2 * math.sqrt(stiffness * inertia[name]))
            effort = pick("effort", name, drive.effort, natural * _SIZED_ERROR[joint.unit])
        gains.stiffness[name], gains.damping[name], gains.effort[name] = stiffness, damping, effort
        gains.velocity[name] = given.velocity.get(name, drive.velocity or math.inf)
    _disclose(sized, warnings)
    if sluggish := [j.name for j in roles.joints if j.damping > _SLUGGISH_SECONDS * gains.stiffness[j.name] > 0]:
        warnings.append(
            f"The joints' own damping is high for their stiffness, so they take seconds to arrive: "
            f"{listed(sluggish, 4)}. If the model overstates it, set joint_damping in the robot JSON."
        )
    return gains


def _disclose(sized: dict[str, list[str]], warnings: list[str]) -> None:
    gains_by_joints: dict[str, list[str]] = {}
    for gain, names in sized.items():
        if names:
            gains_by_joints.setdefault(listed(names, 4), []).append(gain)
    warnings.extend(
        f"The model gives no {' or '.join(gains)} (or 0) for {names}: sized from each joint's inertia "
        f"({SIZED_HERTZ:g} Hz, critically damped). Set `actuator` in the robot JSON to use your own."
        for names, gains in gains_by_joints.items()
    )


def by_joint(value: GainValue, joints: Selector, where: str) -> dict[str, float]:
    """What a number, or a {pattern: number}, gives each joint. A null gives nothing."""
    if isinstance(value, dict):
        return {name: each for name, each in joints.assign(value, where).items() if each is not None}
    return {} if value is None else dict.fromkeys(joints.eligible, value)
