"""Works out what the drives applied in a step, on an engine whose solver does not say.

An iterative solver leaves a joint off the position that the drive's law gives, so that law can be far from what was
applied. Each effort therefore comes from the first of these that holds:

1. The drive's law, for a joint at its position or velocity limit. The other two would include what the limit bears.
2. Inverse dynamics from the observed motion, where no contact, loop or joint friction takes an unknown share.
3. The part of the engine's joint wrench that is along the joint's axis.
"""

from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.engines.base import gain_arrays
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.step import Step

_AT_LIMIT = 1e-4  # In rad or m.
_NEARLY = 0.98  # From this share of its velocity limit, a joint counts as held by it.
_ORIGIN = np.zeros(3)


class Efforts(NamedTuple):
    """By joint: what each drive applied, in N·m or N, and whether that figure is only an estimate."""

    values: Array
    is_estimate: Array


def needs_a_step(rig: Rig) -> bool:
    """Whether `applied_efforts` gives more than the drive's law does from the positions alone."""
    return "joint_wrenches" in rig.engine.capabilities


def applied_efforts(step: Step) -> Efforts:
    """Give the efforts of a step that has just been taken."""
    rig = step.rig
    reported = rig.engine.drive_efforts()
    if not needs_a_step(rig):
        return Efforts(reported, np.zeros(len(reported), bool))
    model = rig.setup.model
    joints = model.movable
    links = range(len(model.links))
    is_shared = np.array([bool(joint.friction) or joint.name in model.in_loops for joint in joints])
    for contact in step.contacts:
        is_shared |= step.start.joints_moving(contact.first) != step.start.joints_moving(contact.second)
    loads = np.array([step.own_load(body, _ORIGIN) - step.compensated_weight(body, _ORIGIN) for body in links])
    passed_on = np.array([step.joint_wrench(index, _ORIGIN) for index in range(len(joints))])
    axes = step.start.joint_twists
    values = np.where(is_shared, (axes * passed_on).sum(axis=1), -(axes * step.start.carried(loads)).sum(axis=1))

    positions, speeds = rig.engine.joint_state()
    accelerations = (speeds - step.start.joint_speeds) / rig.setup.dt
    for index, joint in enumerate(joints):
        passive = joint.spring * (joint.spring_rest - positions[index]) - joint.damping * speeds[index]
        values[index] += joint.armature * accelerations[index] - passive
    own = values.copy()
    for index, joint in enumerate(joints):  # A leader also drives whatever mimics it.
        ratio = 1.0
        while joint.mimic:
            ratio *= joint.mimic.multiplier
            leader = rig.index[joint.mimic.leader]
            values[leader] += ratio * own[index]
            is_shared[leader] |= is_shared[index]
            joint = joints[leader]

    _, _, effort_limits, speed_limits = gain_arrays(rig.gains)
    bias = np.array([joint.bias for joint in joints])
    is_at_limit = np.minimum(positions - rig.lower, rig.upper - positions) < _AT_LIMIT
    is_at_limit |= np.abs(speeds) > _NEARLY * speed_limits
    values = np.where(is_at_limit, reported, values.clip(bias - effort_limits, bias + effort_limits))
    return Efforts(values, is_shared | is_at_limit)


def estimate_warning(rig: Rig, joints: str) -> str:
    """Say that the efforts of these joints, given as text, are estimates."""
    return (
        f"On {rig.engine.name}, the efforts of {joints} are estimates, because a contact, a closed loop, joint "
        "friction or a limit shares their load. They can be far off in a linkage, or just after a sudden change. To "
        "size a motor, check them on mujoco."
    )
