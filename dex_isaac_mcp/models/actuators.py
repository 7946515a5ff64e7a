"""MuJoCo's actuators, from MJCF or from USD, as drives of joints."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.config.findings import Finding, info, not_simulated, warning
from dex_isaac_mcp.config.joints import Drive, Mimic
from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.models.model import Joint
from dex_isaac_mcp.models.transforms import Array

Range = tuple[float, float] | None

_MOST_OF_THE_RANGE = 0.95


class Actuator(NamedTuple):
    """Its force is gain * control + bias[0] + bias[1] * length + bias[2] * speed.

    Its length is the sum of arm * position. On a spatial tendon that holds only near the pose that the file draws.
    """

    name: str
    arms: dict[str, float]
    gain: float
    bias: Sequence[float]
    controls: Range
    forces: Range
    is_spatial: bool = False

    @property
    def force_range(self) -> tuple[float, float]:
        low, high = self.forces or (-math.inf, math.inf)
        if self.controls and not (self.bias[1] or self.bias[2]):
            low, high = sorted(min(max(self.gain * control + self.bias[0], low), high) for control in self.controls)
        return low, high

    @property
    def most_force(self) -> float:
        return max(map(abs, self.force_range))

    @property
    def is_lopsided(self) -> bool:
        low, high = self.force_range
        return not math.isclose(-low, high, rel_tol=0.01)

    @property
    def targets(self) -> Range:
        """The positions to which a servo on one joint can be sent, if its control range bounds them."""
        if not (self.controls and self.bias[1] < 0 and len(self.arms) == 1) or self.is_spatial:
            return None
        (arm,) = self.arms.values()
        low, high = sorted((self.gain * each + self.bias[0]) / (-self.bias[1] * arm) for each in self.controls)
        return low, high


def with_drives(joints: Iterable[Joint], actuators: Sequence[Actuator], findings: list[Finding]) -> list[Joint]:
    """A joint that has gains of its own keeps them. An equality has no direction, so the joint with the actuator leads.

    An actuator on several joints gives each the share that it has when they all move alike.
    """
    by_name, split, lopsided = {joint.name: joint for joint in joints}, [], []
    efforts: dict[str, float] = defaultdict(float)
    biases: dict[str, float] = defaultdict(float)
    findings += _narrow_controls(by_name, actuators)
    rows: dict[str, dict[str, Array]] = defaultdict(dict)  # Of the stiffness and damping matrices.
    for actuator in actuators:
        arms: dict[str, float] = {}
        for name, arm in actuator.arms.items():
            if len(actuator.arms) > 1 and (mimic := by_name[name].mimic) and mimic.leader in by_name:
                name, arm = mimic.leader, arm * mimic.multiplier
            arms[name] = arms.get(name, 0.0) + arm
        arms = {name: arm for name, arm in arms.items() if arm}
        split += list(arms) if len(arms) > 1 or actuator.is_spatial else []
        lopsided += list(arms) if actuator.is_lopsided else []
        gains = np.maximum(0, np.negative(actuator.bias[1:3]))
        for name, arm in arms.items():
            efforts[name] += actuator.most_force * abs(arm)
            if not actuator.is_spatial:  # There it mostly stands for the tendon's length at rest.
                biases[name] += actuator.bias[0] * arm
            for second, second_arm in arms.items():
                rows[name][second] = rows[name].get(second, 0) + gains * arm * second_arm
    for name, effort in efforts.items():
        stiffness, damping = np.abs(list(rows[name].values())).sum(axis=0).tolist()
        own = by_name[name].drive
        if not (own.stiffness or own.damping):
            drive = Drive(stiffness, damping, min(effort, own.effort or math.inf), own.velocity, is_motor=not stiffness)
            by_name[name] = replace(by_name[name], drive=drive, bias=biases[name])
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
        what = f"that actuators are weaker one way than the other, on {join_names(lopsided, 4)}"
        findings.append(not_simulated(what, lopsided, "Here they have the larger effort both ways."))
    if split := list(dict.fromkeys(split)):
        message = (
            "An actuator on a tendon is read as a drive on each joint that it pulls, "
            f"with the moment arm of the file's pose: {join_names(split)}."
        )
        findings.append(warning("tendon_drive", split, message, "To move them together, add `couplings`."))
    if biased := [joint for joint in by_name.values() if joint.bias]:
        told = join_names((f"{joint.name} {joint.bias:.4g} {joint.effort_unit}" for joint in biased), 4)
        message = f"Actuators add a constant effort, so with no load a joint rests off its target: {told}."
        findings.append(info("actuator_bias", (j.name for j in biased), message, "It stays when the gains change."))
    return list(by_name.values())


def _narrow_controls(joints: Mapping[str, Joint], actuators: Iterable[Actuator]) -> Iterator[Finding]:
    narrow = {}
    for actuator in actuators:
        if targets := actuator.targets:
            joint, (low, high) = joints[next(iter(actuator.arms))], targets
            span = min(joint.upper - joint.lower, math.tau)
            if min(high, joint.upper) - max(low, joint.lower) < _MOST_OF_THE_RANGE * span:
                narrow[joint.name] = f"{joint.name} only from {low:.4g} to {high:.4g} {joint.unit}"
    if narrow:
        message = (
            f"The ctrlrange of a servo is narrower than its joint's range. It sends {join_names(narrow.values(), 4)}."
        )
        fix = "Here a target can be anywhere in the joint's range. To match, give the joint that range."
        yield warning("ctrlrange_narrow", narrow, message, fix)
