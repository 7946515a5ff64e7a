"""The building blocks of tests: choosing joints, moving to a pose, coming to rest, and working out the effort."""

import math
from collections.abc import Collection, Mapping, Sequence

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

USUAL_STEP = {"rad": 0.1, "m": 0.01}  # A small test move, by the joint's unit. Tolerances are fractions of it.
WATCH_SECONDS = 0.1  # How long a joint must keep still to count as being at rest.

_AT_REST = 1e-3  # How far a joint at rest may stray in that time, as a fraction of the usual step.
_FIRM_HERTZ = 10.0  # The lowest natural frequency of firm gains.
_FIRM_LAG = 0.06  # Their damping over their stiffness, in seconds.
_FIRM_SAG = 0.05  # The most that they sag under load, as a fraction of the usual step.


def select_joints(rig: Rig, patterns: Sequence[str] | str | None, among: Selector | None = None) -> list[str]:
    """Find the joints that the patterns select, in the model's order. With no patterns, they are all driven joints.

    Args:
        among: The joints that may be chosen. By default, the driven ones.
    """
    if not rig.roles.driven:
        raise WrongStateError("the robot has no driven joint to test", "Set driven_joints in the robot JSON.")
    if not patterns:
        return list(rig.roles.driven)
    selector = among or rig.roles.for_positions()
    if isinstance(patterns, str):
        patterns = [patterns]
    selected = {name for pattern in patterns for name in selector.select(pattern, "joints")}
    return [name for name in rig.roles.names if name in selected]


def distances_by_joint(
    rig: Rig, names: list[str], given: float | Mapping[str, float] | None, part: float, where: str
) -> dict[str, float]:
    """Turn a tool's argument into an angle (rad) or a distance (m) for each of the named joints.

    Args:
        given: One number, or a number by joint pattern. If there are joints of both kinds, one number is in rad, and
            the prismatic joints get a tenth of it in m.
        part: The fraction of `USUAL_STEP` for a joint that is given nothing.
        where: The argument's name, for errors.
    """
    usual = {name: USUAL_STEP[rig.joint(name).unit] for name in names}
    if isinstance(given, int | float):
        return {name: given * step / max(usual.values()) for name, step in usual.items()}
    assigned = rig.roles.for_gains().assign(given or {}, where)
    return {name: assigned.get(name, part * step) for name, step in usual.items()}


def with_fixed_base(rig: Rig) -> Rig:
    """Give the rig itself if its base is fixed, and otherwise a twin with a fixed base, no floor and no props."""
    if not rig.robot.floats:
        return rig
    twin = rig.twin(rig.setup.held_in_the_air())
    if not twin:
        hint = "Set fix_root_link to true in the robot JSON, then call sim_reload."
        raise UnsupportedError("this test needs a fixed base", hint)
    twin.set_targets({name: float(rig.targets[rig.index[name]]) for name in rig.roles.driven})
    return twin


def by_name(rig: Rig, values: Array) -> dict[str, float]:
    """Turn an array by movable joint into a map by joint name."""
    return dict(zip(rig.roles.names, values.tolist(), strict=True))


def ramp_schedule(rig: Rig, goals: Mapping[str, float], steps: int) -> Schedule:
    """Set the targets to `goals` (rad or m), and give a schedule that ramps to them from the old ones in `steps`.

    A ramp is needed because a strong drive whose target jumps can cross an obstacle within one step, and never touch
    it.
    """
    before = rig.targets[rig.driven]
    rig.set_targets(goals)
    change = rig.targets[rig.driven] - before
    return lambda step: before + np.outer(np.minimum(step / max(steps, 1), 1), change)


def move_to(rig: Rig, goals: Mapping[str, float], seconds: float, progress: Progress) -> None:
    """Ramp the targets to `goals` (rad or m) over this simulated time. The joints may still be moving at the end."""
    steps = rig.steps_in(seconds)
    rig.run(steps, progress, ramp_schedule(rig, goals, steps))


def settle(rig: Rig, seconds: float, progress: Progress, scale: float = 1.0) -> bool:
    """Hold the targets until every joint is at rest, or for at most this simulated time. Returns whether they rest.

    Args:
        scale: Multiplies how far a joint may stray and still count as being at rest.
    """
    stride = max(2, rig.steps_in(WATCH_SECONDS))
    allowed_travel = _AT_REST * scale * np.array([USUAL_STEP[joint.unit] for joint in rig.roles.joints])
    allowed_travel += [rig.gains.value("encoder_step", name) for name in rig.roles.names]  # It hunts between counts.
    own_joints = slice(rig.robot.joints.start, rig.robot.joints.stop)
    rig.run(rig.motors.latency, progress)
    for _ in range(math.ceil(rig.steps_in(seconds) / stride)):
        if (np.ptp(rig.record(stride, progress).positions, axis=0) <= allowed_travel)[own_joints].all():
            return True
    return False


def firm_gains(rig: Rig, names: Collection[str]) -> Gains:
    """Give the rig's gains, changed so that the named joints follow closely and do not ring.

    The limits stay. The controller's rate does not, because a slow controller cannot bear such gains.
    """
    model = rig.setup.model
    pose = by_name(rig, rig.setup.start)
    inertias = joint_inertias(model, pose)
    weights = holding_efforts(model, pose, GRAVITY)
    stiffness = {}
    for joint in map(rig.joint, names):
        against_load = (weights[joint.name] + joint.friction) / (_FIRM_SAG * USUAL_STEP[joint.unit])
        against_inertia = inertias[joint.name] * (math.tau * _FIRM_HERTZ) ** 2
        stiffness[joint.name] = max(against_inertia, against_load, *_stiffnesses_against_springs(rig, joint.name))
    damping = {name: k * _FIRM_LAG for name, k in stiffness.items()}
    return rig.gains.with_values(stiffness=stiffness, damping=damping).without(["control_hz"], names)


def _stiffnesses_against_springs(rig: Rig, name: str) -> list[float]:
    """The stiffness that overcomes the joint's own spring and damper, and that for each joint that it drags along."""
    coupled = coupled_joints(rig, name)
    return [
        max(100 * joint.spring, joint.damping / _FIRM_LAG) for joint in rig.setup.model.movable if joint.name in coupled
    ]


def joint_speeds(rig: Rig, motion: Motion) -> Array:
    """Each joint's mean velocity during each step of a motion: (steps, joints), in rad/s or m/s."""
    return np.diff(motion.positions, axis=0) / rig.setup.dt


def drive_efforts(rig: Rig, motion: Motion) -> Array:
    """Each drive's effort during each step of a motion: (steps, joints), in N·m or N.

    With ideal motors, it is computed from the positions and the rig's present gains. Either way it is exact on mujoco,
    and an estimate elsewhere.
    """
    if motion.efforts is not None:
        return motion.efforts
    stiffness, damping, limit, _ = gain_arrays(rig.gains)
    speeds = joint_speeds(rig, motion)
    spring_positions = motion.positions[:-1] + speeds * rig.setup.dt * rig.engine.spring_at
    efforts = stiffness * (motion.targets - spring_positions) - damping * speeds
    if rig.commands:
        efforts += damping * rig.commands.velocities + rig.commands.efforts
    return np.asarray(efforts.clip(-limit, limit))
