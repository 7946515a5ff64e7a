"""MuJoCo's actuators, from MJCF or from USD, as drives of joints."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from dex_isaac_mcp.errors import listed
from dex_isaac_mcp.models.model import Joint
from dex_isaac_mcp.robot.findings import Finding, warning
from dex_isaac_mcp.robot.joints import Drive, Mimic

Range = tuple[float, float] | None


class Actuator(NamedTuple):
    """Its force is gain * control + bias[1] * length + bias[2] * speed. Its length is the sum of arm * position."""

    name: str
    arms: dict[str, float]
    gain: float
    bias: Sequence[float]
    controls: Range
    forces: Range

    @property
    def most_force(self) -> float:
        limit = max(map(abs, self.forces)) if self.forces else math.inf
        is_direct = self.controls and not (self.bias[1] or self.bias[2])
        return min(limit, abs(self.gain) * max(map(abs, self.controls or ()))) if is_direct else limit


def with_drives(joints: Iterable[Joint], actuators: Iterable[Actuator], findings: list[Finding]) -> list[Joint]:
    """A joint that has gains of its own keeps them. An equality has no direction, so the joint with the actuator leads.

    An actuator on several joints gives each the share that it has when they all move alike.
    """
    by_name, split = {joint.name: joint for joint in joints}, []
    drives: dict[str, list[float]] = {}
    for actuator in actuators:
        arms: dict[str, float] = {}
        for name, arm in actuator.arms.items():
            if len(actuator.arms) > 1 and (mimic := by_name[name].mimic) and mimic.leader in by_name:
                name, arm = mimic.leader, arm * mimic.multiplier
            arms[name] = arms.get(name, 0.0) + arm
        arms = {name: abs(arm) for name, arm in arms.items() if arm}
        split += list(arms) if len(arms) > 1 else []
        for name, arm in arms.items():
            share = arm * sum(arms.values())
            added = max(0, -actuator.bias[1]) * share, max(0, -actuator.bias[2]) * share, actuator.most_force * arm
            drives[name] = [a + b for a, b in zip(drives.get(name, (0.0, 0.0, 0.0)), added, strict=True)]
    for name, (stiffness, damping, effort) in drives.items():
        own = by_name[name].drive
        if not (own.stiffness or own.damping):
            drive = Drive(stiffness, damping, min(effort, own.effort or math.inf), own.velocity, is_motor=not stiffness)
            by_name[name] = replace(by_name[name], drive=drive)
    for name in drives:
        mimic = by_name[name].mimic
        if (
            mimic
            and mimic.multiplier
            and mimic.leader not in drives
            and (other := by_name.get(mimic.leader))
            and not other.mimic
        ):
            by_name[name] = replace(by_name[name], mimic=None)
            by_name[other.name] = replace(
                other, mimic=Mimic(name, 1 / mimic.multiplier, -mimic.offset / mimic.multiplier)
            )
    if split:
        message = f"An actuator that pulls several joints through a tendon is read as a drive on each: {listed(split)}."
        findings.append(warning("tendon_drive", split, message, "To move them together, add `couplings`."))
    return list(by_name.values())
