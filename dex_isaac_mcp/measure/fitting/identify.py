"""`sim_identify` from end to end: from a log to the joints' parameters."""

import math
from pathlib import Path
from typing import get_args

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import BadFileError, LimitError, join_names
from dex_isaac_mcp.measure.fitting.fit import Fit, Fitter
from dex_isaac_mcp.measure.fitting.log import RobotLog, read_log
from dex_isaac_mcp.measure.fitting.replay import DELAY, FINE_DT, LogReplay, ParameterKey, ParameterValues
from dex_isaac_mcp.measure.fitting.uncertainty import UNDETERMINED_ERROR, fit_verdict, inseparable_groups
from dex_isaac_mcp.measure.tools.identify import FittedJoint, FittedKeys, Identify, IdentifyResult, Parameter
from dex_isaac_mcp.measure.wording import sentence_listing
from dex_isaac_mcp.media.charts import Curves, Line, Panel, Span
from dex_isaac_mcp.models.kinematics import joint_inertias
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.moves import USUAL_STEP, by_name, select_joints
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.stats import round_estimate

_LEAST_COMMAND_CHANGE = 0.01  # As a fraction of the usual step. A command that changes less does not move its joint.
_MOST_CORRECTIONS = 4
_CONVERGED_CHANGE = 0.01  # As a fraction of a parameter's scale.
_GUESS_HERTZ = (1.0, 2.5, 6.0, 15.0)


def identify(rig: Rig, command: Identify, path: Path, progress: Progress) -> tuple[IdentifyResult, Curves]:
    """Fit the start of the log, score the fit on the held-out end, and chart both."""
    wanted = select_joints(rig, command.joints)
    log = read_log(path, [rig.joint(name) for name in rig.roles.driven], wanted[0] if len(wanted) == 1 else None)
    held_out_from = (1 - command.held_out) * log.seconds
    names, warnings = _joints_to_fit(rig, log, wanted, held_out_from, must_be_logged=bool(command.joints))
    warnings += log.warnings
    replay = LogReplay(rig, log)
    if log.seconds / FINE_DT * len(rig.index) > limits.TRACE_VALUES:
        message = f"replaying {path} would go over the limit of {limits.TRACE_VALUES:,} joint positions"
        raise LimitError(message, "Give a shorter log.")

    present = _present_values(rig, names)
    mean_pose = {name: float(series.values.mean()) for name, series in log.measured.items()}
    inertias = joint_inertias(rig.setup.model, by_name(rig, rig.positions()) | mean_pose)
    link_inertias = {name: inertias[name] - present[ParameterKey(name, "armature")] for name in names}
    fitter = Fitter(rig, replay, log, link_inertias, held_out_from, progress)
    free = [key for key in present if key.parameter in (command.fit or get_args(Parameter))]
    progress.expect(20 * len(free), "fitting")
    start = _first_guess(fitter, names, present, free, inertias, progress.uncounted())
    fit, all_free_fit = _run_fits(fitter, start, free)

    before = replay.continuous_positions(present, log.seconds, progress.uncounted())
    after = replay.continuous_positions(fit.values, log.seconds, progress.uncounted())
    simulated = replay.positions(
        fit.values | {DELAY: 0.0}, log.seconds, progress.uncounted(), max(rig.setup.dt, FINE_DT)
    )
    rows = []
    for name in names:
        uncertainty = {
            key.parameter: round_estimate(fit.standard_error(key), 2) for key in fit.free if key.joint == name
        }
        row = FittedJoint(
            joint=name,
            stiffness=_reported_value(fit, name, "stiffness", uncertainty),
            damping=_reported_value(fit, name, "damping", uncertainty),
            friction=_reported_value(fit, name, "friction", uncertainty),
            armature=_reported_value(fit, name, "armature", uncertainty),
            uncertainty=uncertainty,
            error_before=_held_out_error(log, name, before[name], held_out_from),
            error_after=_held_out_error(log, name, after[name], held_out_from),
            error_simulated=_held_out_error(log, name, simulated[name], held_out_from),
            inseparable=inseparable_groups(name, all_free_fit),
        )
        rows.append(row)
    result = IdentifyResult(
        verdict=fit_verdict(rig, log, rows, fit),
        delay=round(fit.values[DELAY], 4) + 0.0,
        joints=rows,
        rows=log.rows,
        seconds=round_estimate(log.seconds, 5),
        held_out_from=round_estimate(held_out_from, 5),
        robot_json=_robot_json_keys(rows),
        warnings=warnings,
    )
    panels = [_panel(rig, log, name, before[name], after[name], held_out_from) for name in names]
    return result, Curves("The log and the simulation", "seconds", panels, wide_panels=True)


def _joints_to_fit(
    rig: Rig, log: RobotLog, wanted: list[str], held_out_from: float, must_be_logged: bool
) -> tuple[list[str], list[str]]:
    """Return the wanted joints that the log moves, and warnings about the other joints."""
    complete = [name for name in log.commanded if name in log.measured]
    logged = [name for name in wanted if name in complete]
    absent = [name for name in wanted if name not in complete]
    if must_be_logged and absent:
        message = f"the log lacks a commanded or a measured column for {join_names(absent)}"
        raise BadFileError(message, f"It has both columns for these joints: {join_names(complete)}.")

    def is_moved(name: str) -> bool:
        commanded, measured = log.commanded[name], log.measured[name]
        if (measured.times <= held_out_from).sum() <= 10 or not (measured.times > held_out_from).any():
            return False
        fitted_commands = np.append(commanded.values[commanded.times <= held_out_from], commanded.values[0])
        return bool(np.ptp(fitted_commands) > _LEAST_COMMAND_CHANGE * USUAL_STEP[rig.joint(name).unit])

    names = [name for name in logged if is_moved(name)]
    if not names:
        message = f"no measured joint is commanded to move in the log's first {held_out_from:.3g} s, which are fitted"
        raise BadFileError(message, "Record a log with steps or a chirp, like those that sim_trace makes.")
    warnings = sentence_listing(
        "These joints were not fitted, because the log does not move them or has too few measurements of them",
        (name for name in logged if name not in names),
    )
    warnings += sentence_listing(
        "These joints were replayed with their present gains, which may bias the fit",
        (name for name in log.commanded if name not in wanted),
    )
    warnings += sentence_listing(
        "These joints are not in the log, so they were held at their present targets",
        (name for name in rig.roles.driven if name not in log.commanded and name not in log.measured),
    )
    return names, warnings


def _present_values(rig: Rig, names: list[str]) -> ParameterValues:
    values = {DELAY: 0.0}
    for name in names:
        joint = rig.setup.model.movable[rig.index[name]]
        values[ParameterKey(name, "stiffness")] = rig.gains.stiffness[name]
        values[ParameterKey(name, "damping")] = rig.gains.damping[name]
        values[ParameterKey(name, "friction")] = joint.friction
        values[ParameterKey(name, "armature")] = joint.armature
    return values


def _first_guess(
    fitter: Fitter,
    names: list[str],
    present: ParameterValues,
    free: list[ParameterKey],
    inertias: dict[str, float],
    progress: Progress,
) -> ParameterValues:
    """For each joint, the best of its present gains and of gains for a few natural frequencies.

    The present gains alone would not do, because they may be far off, or 0.
    """
    guesses = []
    for hertz in _GUESS_HERTZ:
        omega = math.tau * hertz
        per_inertia = {"stiffness": omega**2, "damping": 1.6 * omega}
        gains = {key: inertias[key.joint] * per_inertia[key.parameter] for key in free if key.parameter in per_inertia}
        guesses.append(present | gains)
    # The gains are fitted as logarithms, so a gain of 0 is replaced by a small one.
    guesses.append({key: value or guesses[0][key] / 100 for key, value in present.items()})
    costs = np.array([[errors @ errors for errors in fitter.residuals(guess, progress)] for guess in guesses])
    best_guess = dict(zip(names, np.argmin(costs, axis=0), strict=True))
    return {key: guesses[best_guess.get(key.joint, 0)][key] for key in present}


def _run_fits(fitter: Fitter, start: ParameterValues, free: list[ParameterKey]) -> tuple[Fit, Fit]:
    """Return the fit to report, and the fit with all of `free`, which shows what the log cannot separate.

    Positions give the gains only in proportion to the inertia, unless a known weight or another joint sets the scale.
    So in the reported fit, an armature that the log does not determine keeps the model's value.
    """
    all_free = _refine(fitter, fitter.fit(start, free).values, free)
    undetermined = [
        key for key in free if key.parameter == "armature" and all_free.relative_error(key) > UNDETERMINED_ERROR
    ]
    if not undetermined or undetermined == free:
        return all_free, all_free
    values = all_free.values | {key: start[key] for key in undetermined}
    return _refine(fitter, values, [key for key in free if key not in undetermined]), all_free


def _refine(fitter: Fitter, values: ParameterValues, free: list[ParameterKey]) -> Fit:
    """Correct for the time step and fit again, until the values stop changing."""
    for _ in range(_MOST_CORRECTIONS):
        fitter.correct_for_time_step(values)
        fit = fitter.fit(values, free)
        changes = np.abs([fit.values[key] - values[key] for key in free]) / fit.scales
        values = fit.values
        if (changes < [max(_CONVERGED_CHANGE, fit.relative_error(key)) for key in free]).all():
            break
    return fit


def _reported_value(fit: Fit, name: str, parameter: str, uncertainty: dict[str, float]) -> float:
    """The fitted value, rounded. One that is negligible beside its standard error is 0."""
    value = fit.values[ParameterKey(name, parameter)]
    return round_estimate(value, 4) if value > 1e-3 * uncertainty.get(parameter, 0) else 0.0


def _held_out_error(log: RobotLog, name: str, simulated: Array, held_out_from: float) -> float:
    measured = log.measured[name]
    errors = (simulated - measured.values)[measured.times > held_out_from]
    return round_estimate(float(np.sqrt(np.mean(errors**2))))


def _robot_json_keys(rows: list[FittedJoint]) -> FittedKeys:
    return FittedKeys(
        actuator={
            "stiffness": {row.joint: row.stiffness for row in rows},
            "damping": {row.joint: row.damping for row in rows},
        },
        joint_friction={row.joint: row.friction for row in rows},
        joint_armature={row.joint: row.armature for row in rows},
    )


def _panel(rig: Rig, log: RobotLog, name: str, before: Array, after: Array, held_out_from: float) -> Panel:
    measured = log.measured[name]
    lines = [
        Line("before", measured.times, before, "before"),
        Line("fitted", measured.times, after),
        Line("measured", measured.times, measured.values, "reference"),
    ]
    margin = 0.3 * float(np.ptp(measured.values)) + 1e-6
    y_range = float(measured.values.min()) - margin, float(measured.values.max()) + margin
    return Panel(
        name, lines, rig.joint(name).unit, x_span=Span("held out", held_out_from, log.seconds), y_range=y_range
    )
