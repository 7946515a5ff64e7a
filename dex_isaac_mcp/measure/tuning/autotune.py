"""`sim_autotune` from end to end: from a goal to gains, with the verdict and the chart."""

import math
from collections.abc import Mapping
from dataclasses import replace

from dex_isaac_mcp.errors import DivergedError, join_names
from dex_isaac_mcp.measure.response.step import worst_metrics
from dex_isaac_mcp.measure.response.verdict import panel_title, step_panel
from dex_isaac_mcp.measure.tools.response import Autotune, MeasuredGains, TunedJoint, TuningGoal, TuningResult
from dex_isaac_mcp.measure.tuning.drives import CandidateDrive, JointGoal
from dex_isaac_mcp.measure.tuning.poses import TuningPose, find_poses
from dex_isaac_mcp.measure.tuning.reasons import (
    FEWEST_SETTLING_STEPS,
    explain_failure,
    fail_if_impossible,
    find_binding_limits,
    untestable_row,
)
from dex_isaac_mcp.measure.tuning.search import GainSearch, Responses
from dex_isaac_mcp.measure.wording import count_of, sentence_listing
from dex_isaac_mcp.media.charts import Curves
from dex_isaac_mcp.scene.moves import distances_by_joint, select_joints, with_fixed_base
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.reports import GainReport
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.stats import round_estimate, round_measurement

_DEFAULT_SETTLING_SECONDS = 0.3
_LONGEST_DEFAULT_SECONDS = 10
_DEFAULT_ERROR = 0.1  # As a fraction of the usual step.
_OLD_GAINS_SECONDS = 5.0  # The old gains may be slow, so their steps get at least this long.


def autotune(loaded: Rig, command: Autotune, progress: Progress) -> tuple[TuningResult, Curves | None]:
    """Find the gains, and chart the responses before and after. The caller applies them if the command says so."""
    names = select_joints(loaded, command.joints, loaded.roles.for_gains())
    if not command.joints:
        names += [coupling.follower for coupling in loaded.couplings if coupling.follower in loaded.roles.powered]
    sizes = distances_by_joint(loaded, names, command.step, 1.0, "step")
    max_errors = distances_by_joint(loaded, names, command.max_error, _DEFAULT_ERROR, "max_error")
    progress.expect(10 * command.poses * len(names), "tuning: choosing poses")
    rig = with_fixed_base(loaded)
    poses, overloads = find_poses(rig, sizes, command.poses, progress.uncounted())

    settling_times = {}
    drives = {}
    for name in names:
        settling_times[name] = command.settling_time or _default_settling_time(rig, name, sizes[name], poses)
        if any(name in pose.steps for pose in poses):
            reachable_time = max(settling_times[name], FEWEST_SETTLING_STEPS * rig.setup.dt)
            drives[name] = CandidateDrive(
                joint=rig.setup.model.movable[rig.index[name]],
                goal=JointGoal(reachable_time, command.max_overshoot, max_errors[name]),
                inertia=max(pose.loads[name].inertia for pose in poses),
                weight=max(pose.weight(name) for pose in poses),
                dt=rig.setup.dt,
                is_overloaded=name in overloads and poses[0].weight(name) > rig.gains.effort[name],
            )

    rows: dict[str, TunedJoint] = {}
    chart = None
    if drives:
        search = GainSearch(rig, poses, drives, progress)
        before = search.measure_if_stable(rig.gains, "measuring the present gains", seconds=_OLD_GAINS_SECONDS)
        rows, after = _search_until_all_pass(rig, search, before, settling_times, overloads)
        rows = {name: row if row.met else _with_old_gains(rig, row, after) for name, row in rows.items()}
        chart = _chart(rig, drives, before, after) if after else None
    joints = [rows.get(name) or untestable_row(rig, name, poses[0]) for name in names]

    warnings = []
    if rig is not loaded:
        warnings.append("The floating base was held in the air, so the gains do not allow for carrying the body.")
    if len(poses) < command.poses:
        warnings.append(
            f"Only {len(poses)} of {command.poses} poses were used. In the others that were tried, the robot collides "
            "or cannot hold its weight."
        )
    warnings += sentence_listing(
        "These joints were not tested in every pose, because a contact blocked their step",
        (name for name in drives if not all(name in pose.steps for pose in poses)),
    )
    result = TuningResult(
        met=all(row.met for row in joints),
        applied=command.apply and any(row.met for row in joints),
        verdict=_verdict(joints, len(poses), command.apply, rig.roles.robot),
        goal=TuningGoal(
            _one_or_by_joint(settling_times),
            command.max_overshoot,
            _one_or_by_joint(max_errors),
            _one_or_by_joint(sizes),
        ),
        poses=len(poses),
        joints=joints,
        warnings=warnings,
    )
    return result, chart


def _search_until_all_pass(
    rig: Rig, search: GainSearch, before: Responses, settling_times: Mapping[str, float], overloads: Mapping[str, float]
) -> tuple[dict[str, TunedJoint], Responses]:
    """Search, give up on the joints that fail, and search again, until every remaining joint meets its goal.

    A joint that fails keeps its old gains. That changes what the other joints feel, so they are tuned again.

    Returns:
        Each joint's row with the best gains found for it, and the responses with the gains that the joints end with.
    """
    rows: dict[str, TunedJoint] = {}
    after = search.run()
    while True:
        failed = []
        for row in _judge_active_joints(rig, search, before, after):
            name = row.joint
            rows[name] = fail_if_impossible(rig, row, settling_times[name], overloads.get(name))
            if not rows[name].met:
                failed.append(name)
        if not failed:
            return rows, after
        search.give_up(failed)
        try:
            after = search.run()
        except DivergedError:
            reason = (
                f"The simulation diverges when this joint has new gains while {join_names(failed)}, which cannot meet "
                "the goal, keep their old ones. Fix those joints first."
            )
            for name in search.active_drives:
                rows[name] = replace(rows[name], met=False, reason=reason)
            return rows, before


def _judge_active_joints(rig: Rig, search: GainSearch, before: Responses, after: Responses) -> list[TunedJoint]:
    failing = search.failing_joints(after)
    causes = find_binding_limits(rig, search, failing)
    rows = []
    for name, drive in search.active_drives.items():
        old = None
        if before:
            old = MeasuredGains(rig.gains.stiffness[name], rig.gains.damping[name], worst_metrics(before[name]))
        cause = causes.get(name)
        row = TunedJoint(
            joint=name,
            stiffness=drive.gains.stiffness,
            damping=drive.gains.damping,
            met=name not in failing,
            reason=explain_failure(rig, name, after[name], cause) if name in failing else None,
            before=old,
            after=worst_metrics(after[name]),
            limit=None if cause == "other_joints" else cause,
        )
        rows.append(row)
    return rows


def _with_old_gains(rig: Rig, row: TunedJoint, after: Responses) -> TunedJoint:
    """The row of a joint that fails: it has its old gains, and what the search found becomes `best`."""
    return replace(
        row,
        stiffness=rig.gains.stiffness[row.joint],
        damping=rig.gains.damping[row.joint],
        after=worst_metrics(after[row.joint]) if after else None,
        best=MeasuredGains(row.stiffness, row.damping, row.after) if row.after else None,
    )


def _chart(rig: Rig, drives: Mapping[str, CandidateDrive], before: Responses, after: Responses) -> Curves:
    panels = []
    for name, drive in drives.items():
        ratios = [drive.goal.worst_ratio(response.metrics) for response in after[name]]
        hardest = ratios.index(max(ratios))
        panel = step_panel(rig, name, after[name][hardest], before[name][hardest] if before else None)
        panels.append(replace(panel, title=panel_title(name, worst_metrics(after[name]))))
    return Curves("Before and after tuning: each joint's hardest pose, and its worst figures", "seconds", panels)


def _default_settling_time(rig: Rig, name: str, size: float, poses: list[TuningPose]) -> float:
    """The usual settling time, or twice the shortest time that the joint's limits allow if that is longer."""
    joint = rig.joint(name)
    effort_limit = rig.gains.effort[name]
    acceleration = min((effort_limit - joint.friction - pose.weight(name)) / pose.loads[name].inertia for pose in poses)
    shortest = size / rig.gains.velocity[name]
    if acceleration > 0:
        shortest += size * joint.damping / max(effort_limit, 1e-12)
        shortest += 2 * math.sqrt(size / acceleration)
    seconds = max(_DEFAULT_SETTLING_SECONDS, 2 * shortest, 3 * FEWEST_SETTLING_STEPS * rig.setup.dt)
    return round_estimate(min(seconds, _LONGEST_DEFAULT_SECONDS), 2)


def _one_or_by_joint(values: Mapping[str, float]) -> GainReport:
    """One number if all joints have the same, and otherwise a map by joint."""
    rounded: dict[str, float | None] = {name: round_measurement(value) for name, value in values.items()}
    return rounded if len(set(rounded.values())) > 1 else next(iter(rounded.values()))


def _verdict(joints: list[TunedJoint], pose_count: int, is_applied: bool, robot: str) -> str:
    failing = [row for row in joints if not row.met]
    sentences = [
        f"The goal is met by {len(joints) - len(failing)} of {count_of(len(joints), 'joint')}, tested in "
        f"{count_of(pose_count, 'pose')}."
    ]
    if failing:
        sentences += sentence_listing("These joints miss it, and keep their gains", (row.joint for row in failing))
        sentences.append(f"The reason for {failing[0].joint}: {failing[0].reason}")
    if len(failing) == len(joints):
        return " ".join([*sentences, "No gains were changed."])
    sentences.append(
        "The new gains carry only the robot's own weight and its present payloads. For a load, call sim_set_payload "
        "first. For a firm grip, lower `max_error` to get stiffer ones."
    )
    if is_applied:
        which = f' and added="{robot}"' if robot else ""
        sentences.append(f"The new gains are now set in the simulator. Save them with robot_export{which}.")
    else:
        sentences.append("No gains were changed. To use the new gains, call again with apply=true.")
    return " ".join(sentences)
