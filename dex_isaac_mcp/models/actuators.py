"""Turns MuJoCo's actuators, from an MJCF or a USD file, into drives of joints."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.config.findings import RobotFinding, info, not_simulated, warning
from dex_isaac_mcp.config.joints import Drive, Mimic
from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.models.model import Joint
from dex_isaac_mcp.models.transforms import Array

Range = tuple[float, float] | None

_MIN_RANGE_SHARE = 0.95  # A servo that reaches less of its joint's range than this gets a warning.


class MujocoActuator(NamedTuple):
    """An actuator whose force is gain * control + bias[0] + bias[1] * length + bias[2] * speed.

    Attributes:
        arms: The moment arm on each joint. The actuator's length is the sum of arm * position.
        controls: The range of its control, if it has one.
        forces: The range of its force, if it has one.
        is_spatial: Whether it pulls a spatial tendon. Its arms then hold only near the pose in the file.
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
        """The least and the most force that it can give."""
        low, high = self.forces or (-math.inf, math.inf)
        if self.controls and not (self.bias[1] or self.bias[2]):
            low, high = sorted(min(max(self.gain * control + self.bias[0], low), high) for control in self.controls)
        return low, high

    @property
    def max_force(self) -> float:
        """The most force that it can give in either direction."""
        return max(map(abs, self.force_range))

    @property
    def is_asymmetric(self) -> bool:
        """Whether it is weaker in one direction than in the other."""
        low, high = self.force_range
        return not math.isclose(-low, high, rel_tol=0.01)

    @property
    def targets(self) -> Range:
        """The positions to which a servo on one joint can be sent, if its control range bounds them."""
        if not (self.controls and self.bias[1] < 0 and len(self.arms) == 1) or self.is_spatial:
            return None
        (arm,) = self.arms.values()
        stiffness = -self.bias[1] * arm
        low, high = sorted((self.gain * control + self.bias[0]) / stiffness for control in self.controls)
        return low, high


def with_drives(
    joints: Iterable[Joint], actuators: Sequence[MujocoActuator], findings: list[RobotFinding]
) -> list[Joint]:
    """Return the joints with the actuators turned into their drives, and add findings on what that changes.

    A joint that has gains of its own keeps them. An actuator on several joints gives each the share that it takes when
    they all move alike.
    """
    by_name = {joint.name: joint for joint in joints}
    findings += _check_control_ranges(by_name, actuators)
    efforts: dict[str, float] = defaultdict(float)
    biases: dict[str, float] = defaultdict(float)
    gain_rows: dict[str, dict[str, Array]] = defaultdict(dict)  # The rows of the stiffness and damping matrices.
    on_tendons: list[str] = []
    asymmetric: list[str] = []
    for actuator in actuators:
        arms = _arms_on_leaders(actuator, by_name)
        if len(arms) > 1 or actuator.is_spatial:
            on_tendons += arms
        if actuator.is_asymmetric:
            asymmetric += arms
        gains = np.maximum(0, np.negative(actuator.bias[1:3]))
        for name, arm in arms.items():
            efforts[name] += actuator.max_force * abs(arm)
            if not actuator.is_spatial:  # On a spatial tendon, the bias mostly stands for the length at rest.
                biases[name] += actuator.bias[0] * arm
            for other, other_arm in arms.items():
                gain_rows[name][other] = gain_rows[name].get(other, 0) + gains * arm * other_arm
    for name, effort in efforts.items():
        stiffness, damping = np.abs(list(gain_rows[name].values())).sum(axis=0).tolist()
        own = by_name[name].drive
        if not (own.stiffness or own.damping):
            drive = Drive(stiffness, damping, min(effort, own.effort or math.inf), own.velocity, is_motor=not stiffness)
            by_name[name] = replace(by_name[name], drive=drive, bias=biases[name])
    _let_actuated_joints_lead(by_name, efforts)
    findings += _report_drives(by_name.values(), list(dict.fromkeys(asymmetric)), list(dict.fromkeys(on_tendons)))
    return list(by_name.values())


def _arms_on_leaders(actuator: MujocoActuator, joints: Mapping[str, Joint]) -> dict[str, float]:
    """Return the actuator's nonzero moment arms. If it has several, those on mimic joints go to their leaders."""
    arms: dict[str, float] = {}
    for name, arm in actuator.arms.items():
        mimic = joints[name].mimic if len(actuator.arms) > 1 else None
        if mimic and mimic.leader in joints:
            arms[mimic.leader] = arms.get(mimic.leader, 0.0) + arm * mimic.multiplier
        else:
            arms[name] = arms.get(name, 0.0) + arm
    return {name: arm for name, arm in arms.items() if arm}


def _let_actuated_joints_lead(joints: dict[str, Joint], actuated: Collection[str]) -> None:
    """Reverse each mimic in which only the follower has an actuator. MuJoCo's equalities have no direction."""
    for name in actuated:
        mimic = joints[name].mimic
        if not mimic or not mimic.multiplier or mimic.leader in actuated:
            continue
        leader = joints.get(mimic.leader)
        if leader and not leader.mimic:
            reversed_mimic = Mimic(name, 1 / mimic.multiplier, -mimic.offset / mimic.multiplier)
            joints[name] = replace(joints[name], mimic=None)
            joints[leader.name] = replace(leader, mimic=reversed_mimic)


def _report_drives(joints: Iterable[Joint], asymmetric: list[str], on_tendons: list[str]) -> Iterator[RobotFinding]:
    if asymmetric:
        feature = f"the weaker direction of the actuators on {join_names(asymmetric, 4)}"
        yield not_simulated(feature, asymmetric, "These joints get the larger effort limit in both directions.")
    if on_tendons:
        message = (
            "An actuator on a tendon is approximated by a separate drive on each joint that it pulls, with the "
            f"moment arms of the pose in the file: {join_names(on_tendons)}."
        )
        fix = "To make those joints move together, add `couplings` to the robot JSON."
        yield warning("tendon_drive", on_tendons, message, fix)
    if biased := [joint for joint in joints if joint.bias]:
        amounts = join_names((f"{joint.name} {joint.bias:.4g} {joint.effort_unit}" for joint in biased), 4)
        message = (
            "Actuators add a constant effort to these joints, so each rests away from its target even with no load: "
            f"{amounts}."
        )
        fix = "That effort stays the same when you change the gains."
        yield info("actuator_bias", (joint.name for joint in biased), message, fix)


def _check_control_ranges(joints: Mapping[str, Joint], actuators: Iterable[MujocoActuator]) -> Iterator[RobotFinding]:
    narrow = {}
    for actuator in actuators:
        if targets := actuator.targets:
            joint = joints[next(iter(actuator.arms))]
            low, high = targets
            span = min(joint.upper - joint.lower, math.tau)
            if min(high, joint.upper) - max(low, joint.lower) < _MIN_RANGE_SHARE * span:
                narrow[joint.name] = f"{joint.name} only from {low:.4g} to {high:.4g} {joint.unit}"
    if narrow:
        message = (
            "A servo's ctrlrange is narrower than its joint's range. In MuJoCo it can move "
            f"{join_names(narrow.values(), 4)}."
        )
        fix = (
            "Here a target can be anywhere in the joint's range. To match MuJoCo, narrow the joint's range in the file."
        )
        yield warning("ctrlrange_narrow", narrow, message, fix)
