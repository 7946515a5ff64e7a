"""MuJoCo's actuators, from MJCF or from USD, as drives of joints."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.errors import listed
from dex_isaac_mcp.models.model import Joint
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.robot.findings import Finding, not_simulated, warning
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
    def force_range(self) -> tuple[float, float]:
        low, high = self.forces or (-math.inf, math.inf)
        if self.controls and not (self.bias[1] or self.bias[2]):
            low, high = sorted(min(max(self.gain * control, low), high) for control in self.controls)
        return low, high

    @property
    def most_force(self) -> float:
        return max(map(abs, self.force_range))

    @property
    def is_lopsided(self) -> bool:
        low, high = self.force_range
        return not math.isclose(-low, high, rel_tol=0.01)


def with_drives(joints: Iterable[Joint], actuators: Iterable[Actuator], findings: list[Finding]) -> list[Joint]:
    """A joint that has gains of its own keeps them. An equality has no direction, so the joint with the actuator leads.

    An actuator on several joints gives each the share that it has when they all move alike.
    """
    by_name, split, lopsided = {joint.name: joint for joint in joints}, [], []
    efforts: dict[str, float] = defaultdict(float)
    rows: dict[str, dict[str, Array]] = defaultdict(dict)  # Of the stiffness and damping matrices.
    for actuator in actuators:
        arms: dict[str, float] = {}
        for name, arm in actuator.arms.items():
            if len(actuator.arms) > 1 and (mimic := by_name[name].mimic) and mimic.leader in by_name:
                name, arm = mimic.leader, arm * mimic.multiplier
            arms[name] = arms.get(name, 0.0) + arm
        arms = {name: arm for name, arm in arms.items() if arm}
        split += list(arms) if len(arms) > 1 else []
        lopsided += list(arms) if actuator.is_lopsided else []
        gains = np.maximum(0, np.negative(actuator.bias[1:3]))
        for name, arm in arms.items():
            efforts[name] += actuator.most_force * abs(arm)
            for second, second_arm in arms.items():
                rows[name][second] = rows[name].get(second, 0) + gains * arm * second_arm
    for name, effort in efforts.items():
        stiffness, damping = np.abs(list(rows[name].values())).sum(axis=0).tolist()
        own = by_name[name].drive
        if not (own.stiffness or own.damping):
            drive = Drive(stiffness, damping, min(effort, own.effort or math.inf), own.velocity, is_motor=not stiffness)
            by_name[name] = replace(by_name[name], drive=drive)
    for name in efforts:
        mimic = by_name[name].mimic
        if (
            mimic
            and mimic.multiplier
            and mimic.leader not in efforts
            and (other := by_name.get(mimic.leader))
            and not other.mimic
        ):
            by_name[name] = replace(by_name[name], mimic=None)
            by_name[other.name] = replace(
                other, mimic=Mimic(name, 1 / mimic.multiplier, -mimic.offset / mimic.multiplier)
            )
    if lopsided := list(dict.fromkeys(lopsided)):
        what = f"that actuators are weaker one way than the other, on {listed(lopsided, 4)}"
        findings.append(not_simulated(what, lopsided, "Here they have the larger effort both ways."))
    if split := list(dict.fromkeys(split)):
        message = f"An actuator that pulls several joints through a tendon is read as a drive on each: {listed(split)}."
        findings.append(warning("tendon_drive", split, message, "To move them together, add `couplings`."))
    return list(by_name.values())
