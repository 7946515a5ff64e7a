"""`sim_autotune` from end to end: from a goal to gains, with the verdict and the chart."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.errors import DivergedError, join_names
from dex_isaac_mcp.measure.response.step import worst_metrics
from dex_isaac_mcp.measure.response.verdict import panel_title, step_panel
from dex_isaac_mcp.measure.tools.response import Autotune, MeasuredGains, TunedJoint, TuningGoal, TuningResult
from dex_isaac_mcp.measure.tuning.conditions import choose_conditions, loaded_rigs
from dex_isaac_mcp.measure.tuning.demands import Demands
from dex_isaac_mcp.measure.tuning.drives import CandidateDrive, JointGoal
from dex_isaac_mcp.measure.tuning.margins import LinearModel
from dex_isaac_mcp.measure.tuning.poses import TuningPose, find_poses
from dex_isaac_mcp.measure.tuning.reasons import (
    FEWEST_SETTLING_STEPS,
    explain_failure,
    fail_if_impossible,
    find_binding_limits,
    slow_controller,
    untestable_row,
)
from dex_isaac_mcp.measure.tuning.search import GainSearch, Responses
from dex_isaac_mcp.measure.tuning.verdict import describe_conditions, robot_shortfalls, tuning_verdict
from dex_isaac_mcp.measure.wording import sentence_listing
from dex_isaac_mcp.media.charts import Curves
from dex_isaac_mcp.scene.hand import NamedPoses
from dex_isaac_mcp.scene.moves import distances_by_joint, select_joints, with_fixed_base
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.reports import GainReport
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.stats import round_estimate, round_measurement

_DEFAULT_SETTLING_SECONDS = 0.3
_LONGEST_DEFAULT_SECONDS = 10
_DEFAULT_ERROR = 0.1  # As a fraction of the usual step.
_DAMPING_HEADROOM = 1.5  # How much more damping than its first guess the search may give a joint with a control_hz.
_HOPELESS_DAMPING_RATIO = 0.3  # With no more than this, a step overshoots by over a third.
_OLD_GAINS_SECONDS = 5.0  # The old gains may be slow, so their steps get at least this long.


def autotune(
    loaded: Rig, command: Autotune, named_poses: NamedPoses, progress: Progress
) -> tuple[TuningResult, Curves | None]:
    """Find the gains, and chart the responses before and after. The caller applies them if the command says so."""
    names = select_joints(loaded, command.joints, loaded.roles.for_gains())
    if not command.joints:
        names += [coupling.follower for coupling in loaded.couplings if coupling.follower in loaded.roles.powered]
    sizes = distances_by_joint(loaded, names, command.step, 1.0, "step")
    max_errors = distances_by_joint(loaded, names, command.max_error, _DEFAULT_ERROR, "max_error")
    if command.max_error is None:
        max_errors = {name: error + loaded.gains.play(name) for name, error in max_errors.items()}
    aside = progress.uncounted()
    conditions = choose_conditions(loaded, command, named_poses, names, aside)
    progress.expect(10 * command.poses * len(names) * len(conditions.payloads), "tuning: working out the loads")
    fixed = with_fixed_base(loaded)
    demands = Demands(loaded, fixed, command, conditions, max_errors, aside)
    rigs = loaded_rigs(fixed, conditions)
    poses_by_rig = [find_poses(rig, sizes, command.poses, aside) for rig in rigs]
    poses = [pose for each in poses_by_rig for pose in each]
    linear = LinearModel(poses)

    settling_times = {
        name: command.settling_time or _default_settling_time(fixed, name, sizes[name], poses) for name in names
    }
    goals = {
        name: JointGoal(
            max(settling_times[name], FEWEST_SETTLING_STEPS * fixed.setup.dt), command.max_overshoot, max_errors[name]
        )
        for name in names
        if any(name in pose.steps for pose in poses)
    }
    drives = _first_guesses(fixed, goals, poses, demands, linear)
    rows: dict[str, TunedJoint] = {}
    chart = None
    if drives:
        search = GainSearch(fixed, poses, drives, progress)
        before = search.measure_if_stable(fixed.gains, "measuring the present gains", seconds=_OLD_GAINS_SECONDS)
        rows, after = _search_until_all_pass(fixed, search, before, settling_times, demands, linear)
        rows = {name: row if row.met else _with_old_gains(fixed, row, after) for name, row in rows.items()}
        chart = _chart(fixed, drives, before, after) if after else None
    joints = [rows.get(name) or untestable_row(fixed, name, poses[0]) for name in names]

    joints = demands.judge(joints, with_tuned_gains(fixed.gains, joints))
    gains = with_tuned_gains(fixed.gains, joints)
    margins = linear.delay_margins(gains)
    joints = [replace(row, delay_margin=_rounded(margins.by_joint[row.joint])) for row in joints]
    has_tip_error = command.max_tip_error and not demands.too_weak_for_tool
    tip_error = round_estimate(demands.statics.tool_error(gains)) if has_tip_error else None
    shortfalls = robot_shortfalls(command, demands, tip_error, margins)
    stance = demands.standing.stance if demands.standing else {}
    result = TuningResult(
        met=all(row.met for row in joints) and not shortfalls,
        applied=command.apply and any(row.met for row in joints),
        verdict="",
        goal=TuningGoal(
            _one_or_by_joint(settling_times),
            command.max_overshoot,
            _one_or_by_joint(max_errors),
            _one_or_by_joint(sizes),
            max_tip_error=command.max_tip_error,
        ),
        poses=min(map(len, poses_by_rig)),
        joints=joints,
        good_for=describe_conditions(command, conditions, demands, has_loaded_copies=rigs[0] is not fixed),
        delay_margin=_rounded(margins.together),
        tip_error=tip_error,
        grip_force=round_estimate(demands.grip_force) or None,
        stance={name: round_measurement(target) for name, target in stance.items()} or None,
        warnings=_warnings(command, poses_by_rig, drives, was_lifted=fixed is not loaded),
    )
    return replace(result, verdict=tuning_verdict(result, command, shortfalls, fixed)), chart


def _first_guesses(
    rig: Rig, goals: Mapping[str, JointGoal], poses: list[TuningPose], demands: Demands, linear: LinearModel
) -> dict[str, CandidateDrive]:
    """A drive for each goal. A joint whose controller is far too slow for its loads joins `demands.obstacles`."""
    drives = {
        name: CandidateDrive(
            joint=rig.setup.model.movable[rig.index[name]],
            goal=goal,
            inertia=max(pose.loads[name].inertia for pose in poses),
            least_stiffness=demands.least_stiffness[name],
            preferred_lag=demands.preferred_lags.get(name),
            dt=rig.setup.dt,
            is_hopeless=name in demands.obstacles
            and any(pose.weight(name) > rig.gains.holding_limit(name) for pose in poses),
        )
        for name, goal in goals.items()
    }
    wanted = {name: _DAMPING_HEADROOM * drive.gains.damping for name, drive in drives.items()}
    most_damping = linear.most_damping(rig.gains, wanted)
    for name in drives.keys() & most_damping.keys():
        drives[name].limit_damping(most_damping[name])
        if drives[name].best_damping_ratio < _HOPELESS_DAMPING_RATIO:
            drives[name].is_hopeless = True
            demands.obstacles.setdefault(name, slow_controller(rig, name))
    return drives


def _warnings(
    command: Autotune, poses_by_rig: list[list[TuningPose]], stepped: Iterable[str], was_lifted: bool
) -> list[str]:
    warnings = ["The floating base was held in the air for the steps."] if was_lifted else []
    if (count := min(map(len, poses_by_rig))) < command.poses:
        warnings.append(
            f"Only {count} of {command.poses} poses were used. In the others that were tried, the robot collides or "
            "cannot hold its weight."
        )
    return warnings + sentence_listing(
        "These joints were not tested in every pose, because a contact blocked their step",
        (name for name in stepped if not all(name in pose.steps for poses in poses_by_rig for pose in poses)),
    )


def with_tuned_gains(gains: Gains, rows: Iterable[TunedJoint]) -> Gains:
    """These gains, with the stiffness and damping of these rows."""
    by_joint = {row.joint: row for row in rows}
    return gains.with_values(
        stiffness={name: row.stiffness for name, row in by_joint.items()},
        damping={name: row.damping for name, row in by_joint.items()},
    )


def _rounded(margin: float) -> float | None:
    return round_estimate(max(margin, 0.0)) if math.isfinite(margin) else None


def _search_until_all_pass(
    rig: Rig,
    search: GainSearch,
    before: Responses,
    settling_times: Mapping[str, float],
    demands: Demands,
    linear: LinearModel,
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
        judged = _judge_active_joints(rig, search, before, after)
        unstable = _unstable_joints(with_tuned_gains(rig.gains, judged), linear)
        for row in judged:
            name = row.joint
            obstacle = demands.obstacles.get(name)
            if row.met and name in unstable:
                obstacle = obstacle or slow_controller(rig, name)
            rows[name] = fail_if_impossible(rig, row, settling_times[name], obstacle)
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


def _unstable_joints(gains: Gains, linear: LinearModel) -> list[str]:
    """The joints whose controllers are too slow for these gains. The physics step may be too coarse to show that."""
    if "control_hz" not in gains.motor_parameters():
        return []
    return [name for name, margin in linear.delay_margins(gains).by_joint.items() if margin <= 0]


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
    effort_limit = rig.gains.holding_limit(name)
    acceleration = min((effort_limit - joint.friction - pose.weight(name)) / pose.loads[name].inertia for pose in poses)
    shortest = size / rig.gains.top_speed(name)
    if acceleration > 0:
        shortest += size * joint.damping / max(effort_limit, 1e-12)
        shortest += 2 * math.sqrt(size / acceleration)
    seconds = max(_DEFAULT_SETTLING_SECONDS, 2 * shortest, 3 * FEWEST_SETTLING_STEPS * rig.setup.dt)
    seconds += rig.gains.value("delay", name)
    return round_estimate(min(seconds, _LONGEST_DEFAULT_SECONDS), 2)


def _one_or_by_joint(values: Mapping[str, float]) -> GainReport:
    """One number if all joints have the same, and otherwise a map by joint."""
    rounded: dict[str, float | None] = {name: round_measurement(value) for name, value in values.items()}
    return rounded if len(set(rounded.values())) > 1 else next(iter(rounded.values()))
