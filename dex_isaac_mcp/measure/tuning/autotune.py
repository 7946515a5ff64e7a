"""From a goal to gains."""

import math
from collections.abc import Mapping
from dataclasses import replace

from dex_isaac_mcp.errors import DivergedError, join_names
from dex_isaac_mcp.measure.response.step import worst
from dex_isaac_mcp.measure.response.survey import panel_title, step_panel
from dex_isaac_mcp.measure.tools.response import Autotune, Before, Goal, TunedJoint, Tuning
from dex_isaac_mcp.measure.tuning.drives import Aim, Drive
from dex_isaac_mcp.measure.tuning.poses import Pose, find_poses
from dex_isaac_mcp.measure.tuning.reasons import FEWEST_STEPS, binding_limits, overruled, reason_for, untestable
from dex_isaac_mcp.measure.tuning.search import Search
from dex_isaac_mcp.media.charts import Curves
from dex_isaac_mcp.scene.moves import distances_by_joint, select_joints, with_fixed_base
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.reports import GainReport
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.stats import round_estimate, round_measurement

_USUAL_SECONDS = 0.3
_USUAL_ERROR = 0.1  # of the usual step
_BEFORE_SECONDS = 5.0


def autotune(loaded: Rig, command: Autotune, progress: Progress) -> tuple[Tuning, Curves | None]:
    """It applies nothing."""
    names = select_joints(loaded, command.joints, loaded.roles.for_gains())
    names += [each.follower for each in loaded.couplings if not command.joints]
    sizes = distances_by_joint(loaded, names, command.step, 1.0, "step")
    errors = distances_by_joint(loaded, names, command.max_error, _USUAL_ERROR, "max_error")
    progress.expect(10 * command.poses * len(names), "tuning: choosing poses")
    rig = with_fixed_base(loaded)
    poses, overloads = find_poses(rig, sizes, command.poses, progress.aside())
    times = {name: command.settling_time or _sensible_time(rig, name, sizes[name], poses) for name in names}
    drives = {
        name: Drive(
            rig.setup.model.movable[rig.index[name]],
            Aim(max(times[name], FEWEST_STEPS * rig.setup.dt), command.max_overshoot, errors[name]),
            max(pose.loads[name].inertia for pose in poses),
            max(pose.weight(name) for pose in poses),
            rig.setup.dt,
            name in overloads and poses[0].weight(name) > rig.gains.effort[name],
        )
        for name in names
        if any(name in pose.steps for pose in poses)
    }
    rows, chart = _tuned(rig, poses, drives, times, overloads, progress) if drives else ({}, None)
    joints = [rows.get(name) or untestable(rig, name, poses[0]) for name in names]
    warnings = []
    if rig is not loaded:
        warnings.append("The base was held in the air, so the gains do not allow for carrying it.")
    if len(poses) < command.poses:
        warnings.append(
            f"Only {len(poses)} of {command.poses} poses were used: the others tried collide, or cannot be held."
        )
    if partly := [name for name in drives if not all(name in pose.steps for pose in poses)]:
        warnings.append(f"A contact kept these from being stepped in some of the poses: {join_names(partly)}.")
    goal = Goal(_summary(times), command.max_overshoot, _summary(errors), _summary(sizes))
    verdict = _verdict(joints, len(poses), command.apply)
    met = [row.met for row in joints]
    return Tuning(all(met), command.apply and any(met), verdict, goal, len(poses), joints, warnings=warnings), chart


def _tuned(
    rig: Rig,
    poses: list[Pose],
    drives: dict[str, Drive],
    times: Mapping[str, float],
    overloads: Mapping[str, float],
    progress: Progress,
) -> tuple[dict[str, TunedJoint], Curves | None]:
    """A joint that fails keeps its gains. That changes what the others feel, so those are tuned again."""
    search = Search(rig, poses, drives, progress)
    before = search.measure_if_stable(rig.gains, "the gains as they are", seconds=_BEFORE_SECONDS)
    after, rows = search.run(), dict[str, TunedJoint]()
    while True:
        failing = search.failing(after)
        limits, judged = binding_limits(rig, search, failing), {}
        for name, drive in search.tuned.items():
            was = Before(rig.gains.stiffness[name], rig.gains.damping[name], worst(before[name])) if before else None
            reason = reason_for(rig, drive, after[name], limits.get(name)) if name in failing else None
            row = TunedJoint(name, *drive.gains, not reason, reason, was, worst(after[name]), limit=limits.get(name))
            judged[name] = overruled(rig, row, times[name], overloads.get(name))
        rows |= judged
        if not (failed := [name for name, row in judged.items() if not row.met]):
            break
        search.give_up(failed)
        try:
            after = search.run()
        except DivergedError:  # The old gains of those do not go with the new ones of the rest.
            why = f"With the present gains of {join_names(failed)}, which fail, the simulation diverges. Mend those first."
            rows |= {name: replace(rows[name], met=False, reason=why) for name in search.tuned}
            after = before
            break
    panels = []
    for name, row in rows.items():
        if not row.met:
            best = Before(row.stiffness, row.damping, row.after) if row.after else None
            row = replace(row, stiffness=rig.gains.stiffness[name], damping=rig.gains.damping[name], best=best)
            rows[name] = replace(row, after=worst(after[name]) if after else None)
        if after:
            hardest = max(range(len(after[name])), key=lambda i: drives[name].aim.miss(after[name][i].figures))
            panel = step_panel(rig, name, after[name][hardest], before[name][hardest] if before else None)
            panels.append(replace(panel, title=panel_title(name, worst(after[name]))))
    title = "Before and after tuning: each joint's hardest pose, and its worst figures"
    return rows, Curves(title, "seconds", panels) if panels else None


def _sensible_time(rig: Rig, name: str, size: float, poses: list[Pose]) -> float:
    """The usual time; or twice the least that the limits allow, where that is more."""
    joint, effort, speed = rig.joint(name), rig.gains.effort[name], rig.gains.velocity[name]
    spare = [(effort - joint.friction - pose.weight(name)) / pose.loads[name].inertia for pose in poses]
    least = size / speed + size * joint.damping / max(effort, 1e-12) * (min(spare) > 0)
    least += 2 * math.sqrt(size / min(spare)) if min(spare) > 0 else 0
    return round_estimate(min(max(_USUAL_SECONDS, 2 * least, 3 * FEWEST_STEPS * rig.setup.dt), 10), 2)


def _summary(values: Mapping[str, float]) -> GainReport:
    tidied: dict[str, float | None] = {name: round_measurement(value) for name, value in values.items()}
    return tidied if len(set(tidied.values())) > 1 else next(iter(tidied.values()))


def _verdict(joints: list[TunedJoint], poses: int, applied: bool) -> str:
    told = [
        f"{sum(row.met for row in joints)} of {len(joints)} joints meet the goal in {poses} pose{'s' * (poses > 1)}."
    ]
    if failing := [row for row in joints if not row.met]:
        told.append(f"These do not, and keep their gains: {join_names(row.joint for row in failing)}.")
        told.append(f"{failing[0].joint}: {failing[0].reason}")
    if len(failing) == len(joints):
        return " ".join([*told, "Nothing is changed."])
    told.append("The new gains allow for no payload or grip: a smaller max_error makes them stiffer.")
    told.append("They are applied; robot_export saves them." if applied else "Nothing is changed: set apply=true.")
    return " ".join(told)
