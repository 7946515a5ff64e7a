"""Why a joint fell short: the first change with which it gets further."""

import math
from dataclasses import replace

import numpy as np

from dex_isaac_mcp.engines.base import GRAVITY
from dex_isaac_mcp.errors import DivergedError, join_names
from dex_isaac_mcp.measure.range.attempts import Attempts, Finding
from dex_isaac_mcp.measure.range.obstacles import contact_cause
from dex_isaac_mcp.models.kinematics import joint_loads
from dex_isaac_mcp.scene.moves import by_name, drive_efforts, move_to, ramp_schedule
from dex_isaac_mcp.scene.stats import round_estimate

_AT_LIMIT = 0.01  # of the range
_SLOW_SECONDS = 3.0


def find_cause(move: Attempts) -> Finding:
    contact = contact_cause(move)
    if contact and contact.confirmed:
        return contact
    # Unlimited effort can push through a contact, so one that could not be tested comes before that.
    return _follower(move) or _speed(move) or _gains(move) or contact or _effort(move) or _unexplained(move)


def _follower(move: Attempts) -> Finding | None:
    """A joint that is tied to it has come to its own limit."""
    model, ends = move.rig.setup.model, by_name(move.rig, move.leg.tail[-1])
    stopped = [
        joint
        for joint in model.movable
        if joint.name in move.tied - {move.name}
        and joint.limited
        and min(ends[joint.name] - joint.lower, joint.upper - ends[joint.name])
        <= _AT_LIMIT * (joint.upper - joint.lower)
    ]
    if not stopped:
        return None
    joints = (replace(j, lower=j.lower - math.pi, upper=j.upper + math.pi) if j in stopped else j for j in model.joints)
    twin = move.twin(replace(move.rig.setup, model=replace(model, joints=tuple(joints))))
    if twin and not move.is_further(move.on(twin)):
        return None
    why = f"{join_names((j.name for j in stopped), 4)} is tied to it, and is at its own limit. Make the limits agree."
    return Finding("constraint", why, bool(twin), tuple(joint.child for joint in stopped))


def _speed(move: Attempts) -> Finding | None:
    rig, leg, limits = move.rig, move.leg, move.gains.velocity
    speeds = by_name(rig, np.abs(leg.tail[-1] - leg.tail[-2]) / rig.setup.dt)
    slow = [name for name in sorted(move.tied) if speeds[name] > 0.9 * limits[name]]
    if not (slow and speeds[move.name] and move.is_further(move.with_gains(move.lifted(move.gains, "velocity")))):
        return None
    needed = max(math.ceil(move.distance / speeds[move.name] / rig.setup.dt), leg.steps + 1)
    whose = "its" if slow[0] == move.name else f"{slow[0]}'s"
    limit = f"{limits[slow[0]]:g} {rig.joint(slow[0]).unit}/s"
    return Finding("velocity", f"it is still moving, at {whose} limit of {limit}. It needs {needed:,} steps or more.")


def _gains(move: Attempts) -> Finding | None:
    """Firm gains within the effort limit tell soft gains from a weak motor."""
    firm = move.lifted(move.firm, "velocity")
    stiffer = move.with_gains(firm)
    if not move.is_further(stiffer) or move.is_further(move.with_gains(move.lifted(firm, "effort")), than=stiffer):
        return None
    how = "sluggish" if move.leg.is_moving(move.rig, move.name) else "soft"
    told = f"stiffness {move.gains.stiffness[move.name]:g}, damping {move.gains.damping[move.name]:g}"
    return Finding("stiffness", f"its gains are too {how} ({told}); the effort limit is enough. Use sim_autotune.")


def _effort(move: Attempts) -> Finding | None:
    joint, limit = move.joint, move.gains.effort[move.name]
    if not move.is_further(move.with_gains(move.lifted(move.firm, "effort", "velocity"))):
        return None
    needed, told = _effort_needed(move), f"its effort limit is {limit:g} {joint.effort_unit}"
    if limit and needed is not None and needed <= limit:
        seconds = move.leg.steps * move.rig.setup.dt
        why = (
            f"{told}, which is enough for a slow move, but not for one in {seconds:.3g} s. Raise steps, or that limit."
        )
        return Finding("effort", why, effort_needed=needed)
    told += f", and the move needs {needed:g}" if needed else ""
    told += f", of which its friction is {joint.friction:g}" if needed and joint.friction else ""
    return Finding("effort", f"{told}. More stiffness will not help; raise that limit.", effort_needed=needed)


def _effort_needed(move: Attempts) -> float | None:
    """At rest at the hardest place of a slow move. PhysX reads low there, so the weight is a floor."""
    rig, leg, joint, progress, steps = move.rig, move.leg, move.joint, move.progress, move.rig.steps_in(_SLOW_SECONDS)
    try:
        with rig.trial(leg.start._replace(gains=move.lifted(move.firm, "effort", "velocity"))):
            move_to(rig, {joint.name: joint.clamp(float(leg.origins[move.index]))}, 0.5, progress)
            with rig.trial():
                motion = rig.record(steps, progress, ramp_schedule(rig, leg.goals, steps))
            efforts = drive_efforts(rig, motion)[:, move.index] * move.direction
            hardest = steps // 12 + int(np.argmax(efforts[steps // 12 : -steps // 30]))
            move_to(rig, dict(zip(rig.roles.driven, motion.targets[hardest, rig.driven], strict=True)), 1, progress)
            needed = float(drive_efforts(rig, rig.record(rig.steps_in(0.8), progress))[-1, move.index]) * move.direction
    except DivergedError:
        return None
    if len(move.tied) == 1 and not joint.spring and rig.setup.fix_root_link:
        poses = (by_name(rig, row) for row in motion.positions[:: max(1, steps // 60)])
        lift = max(joint_loads(rig.setup.model, pose)[joint.name].lift * move.direction for pose in poses)
        needed = max(needed, GRAVITY * lift + joint.friction)
    return round_estimate(max(needed, 0.0))


def _unexplained(move: Attempts) -> Finding:
    if others := sorted(move.tied - {move.name}):
        why = f"no gain or limit gets it further, so its linkage with {join_names(others, 4)} may allow no more."
        return Finding("constraint", why, False, (move.joint.child,))
    return Finding("constraint", "no contact, gain or limit explains it. Look at it there with sim_screenshot.", False)
