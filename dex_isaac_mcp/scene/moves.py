"""The pieces that trials are made of: choosing joints, going somewhere, coming to rest, and the effort that it took."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.config.patterns import Selector
from dex_isaac_mcp.engines.base import GRAVITY, gain_arrays
from dex_isaac_mcp.errors import UnsupportedError, WrongStateError
from dex_isaac_mcp.models.checks import holding_efforts
from dex_isaac_mcp.models.kinematics import joint_inertias
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.linkage import coupled_joints
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Motion, Rig, Schedule

USUAL_STEP = {"rad": 0.1, "m": 0.01}
WATCH_SECONDS = 0.1

_AT_REST = 1e-3  # Of the usual step: how far a joint at rest may stray while it is watched.
_FIRM_HERTZ, _FIRM_LAG, _FIRM_SAG = 10.0, 0.06, 0.05  # The lag is in seconds, and the sag a part of the usual step.


def select_joints(rig: Rig, patterns: Sequence[str] | str | None, among: Selector | None = None) -> list[str]:
    """The joints that the patterns select, in the model's order. By default all driven ones."""
    if not rig.roles.driven:
        raise WrongStateError("the robot has no driven joint to test", "Set driven_joints in the robot JSON.")
    if not patterns:
        return list(rig.roles.driven)
    selector = among or rig.roles.for_positions()
    names = {
        n for each in ([patterns] if isinstance(patterns, str) else patterns) for n in selector.select(each, "joints")
    }
    return [name for name in rig.roles.names if name in names]


def distances_by_joint(
    rig: Rig, names: list[str], given: float | Mapping[str, float] | None, part: float, where: str
) -> dict[str, float]:
    """An angle or a distance for each joint: by default this `part` of the usual step.

    Among joints of both kinds a bare number is in rad, and those that slide get a tenth of it in m.
    """
    usual = {name: USUAL_STEP[rig.joint(name).unit] for name in names}
    if isinstance(given, int | float):
        return {name: given * each / max(usual.values()) for name, each in usual.items()}
    assigned = rig.roles.for_gains().assign(given or {}, where)
    return {name: assigned.get(name, part * each) for name, each in usual.items()}


def with_fixed_base(rig: Rig) -> Rig:
    """A robot with a floating base is made again with that fixed, and with no floor and no props."""
    if rig.setup.fix_root_link:
        return rig
    if not (twin := rig.twin(replace(rig.setup, fix_root_link=True, ground=False))):
        raise UnsupportedError("this test needs a fixed base", "Set fix_root_link in the robot JSON, then sim_reload.")
    twin.set_targets({name: float(rig.targets[rig.index[name]]) for name in rig.roles.driven})
    return twin


def by_name(rig: Rig, values: Array) -> dict[str, float]:
    return dict(zip(rig.roles.names, values.tolist(), strict=True))


def ramp_schedule(rig: Rig, goals: Mapping[str, float], steps: int) -> Schedule:
    """Sets the targets, and gives the schedule that takes `steps` to get to them.

    A strong drive whose target jumps can cross an obstacle within one step, and so never touch it.
    """
    before = rig.targets[rig.driven]
    rig.set_targets(goals)
    change = rig.targets[rig.driven] - before
    return lambda at: before + np.outer(np.minimum(at / max(steps, 1), 1), change)


def move_to(rig: Rig, goals: Mapping[str, float], seconds: float, progress: Progress) -> None:
    steps = rig.steps_in(seconds)
    rig.run(steps, progress, ramp_schedule(rig, goals, steps))


def settle(rig: Rig, seconds: float, progress: Progress, scale: float = 1.0) -> bool:
    """Hold the targets until every joint rests, or for this long. `scale` is on how still that is."""
    stride = max(2, rig.steps_in(WATCH_SECONDS))
    still = _AT_REST * scale * np.array([USUAL_STEP[joint.unit] for joint in rig.roles.joints])
    for _ in range(math.ceil(rig.steps_in(seconds) / stride)):
        if (np.ptp(rig.record(stride, progress).positions, axis=0) <= still).all():
            return True
    return False


def firm_gains(rig: Rig, names: Collection[str]) -> Gains:
    """Gains that follow closely and do not ring, whatever the user's are. The limits stay."""
    model, pose = rig.setup.model, by_name(rig, rig.setup.start)
    inertias, weights = joint_inertias(model, pose), holding_efforts(model, pose, GRAVITY)
    stiffness = {}
    for joint in map(rig.joint, names):
        against_load = (weights[joint.name] + joint.friction) / (_FIRM_SAG * USUAL_STEP[joint.unit])
        against_inertia = inertias[joint.name] * (math.tau * _FIRM_HERTZ) ** 2
        stiffness[joint.name] = max(against_inertia, against_load, *_springs(rig, joint.name))
    return rig.gains.with_values(stiffness=stiffness, damping={name: k * _FIRM_LAG for name, k in stiffness.items()})


def _springs(rig: Rig, name: str) -> list[float]:
    """What it takes to overcome the springs and dampers of this joint, and of those that it drags along."""
    tied = coupled_joints(rig, name)
    return [
        max(100 * joint.spring, joint.damping / _FIRM_LAG) for joint in rig.setup.model.movable if joint.name in tied
    ]


def joint_speeds(rig: Rig, motion: Motion) -> Array:
    return np.diff(motion.positions, axis=0) / rig.setup.dt


def drive_efforts(rig: Rig, motion: Motion) -> Array:
    """The drive's law, put to the positions: exact on mujoco, and an estimate elsewhere."""
    stiffness, damping, limit, _ = gain_arrays(rig.gains)
    speeds = joint_speeds(rig, motion)
    seen = motion.positions[:-1] + speeds * rig.setup.dt * rig.engine.spring_at
    asked = stiffness * (motion.targets - seen) - damping * speeds
    return np.asarray(asked.clip(-limit, limit))


def concatenate_motions(motions: Sequence[Motion]) -> Motion:
    positions = [motions[0].positions[:1], *(motion.positions[1:] for motion in motions)]
    return Motion(np.concatenate([motion.targets for motion in motions]), np.concatenate(positions))
