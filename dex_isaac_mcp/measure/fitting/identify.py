"""From a log to parameters."""

import math
from pathlib import Path
from typing import get_args

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import BadFileError, LimitError, join_names
from dex_isaac_mcp.measure.fitting.fit import Fit, Fitter, Key
from dex_isaac_mcp.measure.fitting.log import Log, read_log
from dex_isaac_mcp.measure.fitting.replay import DELAY, FINE_DT, Replay
from dex_isaac_mcp.measure.fitting.uncertainty import DOUBTFUL, inseparable, verdict_on
from dex_isaac_mcp.measure.tools.identify import FittedJoint, FittedKeys, Identified, Identify, Parameter
from dex_isaac_mcp.media.charts import Curves, Line, Panel
from dex_isaac_mcp.models.kinematics import joint_inertias
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.moves import USUAL_STEP, by_name, select_joints
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.stats import round_estimate

_OF_A_JOINT = ("stiffness", "damping", "friction", "armature")
_STILL = 0.01  # Of the usual step: a command that changes by less does not move the joint.
_CORRECTIONS, _CONVERGED = 4, 0.01
_GUESS_HERTZ = (1.0, 2.5, 6.0, 15.0)


def identify(rig: Rig, command: Identify, path: Path, progress: Progress) -> tuple[Identified, Curves]:
    wanted = select_joints(rig, command.joints)
    log = read_log(path, [rig.joint(name) for name in rig.roles.driven], wanted[0] if len(wanted) == 1 else None)
    split = (1 - command.held_out) * log.seconds
    names, warnings = _fittable(rig, log, wanted, split, bool(command.joints))
    warnings += log.warnings
    replay = Replay(rig, log)
    if log.seconds / FINE_DT * len(rig.index) > limits.TRACE_VALUES:
        raise LimitError(
            f"replaying {path} passes the limit of {limits.TRACE_VALUES:,} positions", "Give a shorter log."
        )
    joints = {joint.name: joint for joint in rig.setup.model.movable}
    now = {DELAY: 0.0}
    for name in names:
        own = rig.gains.stiffness[name], rig.gains.damping[name], joints[name].friction, joints[name].armature
        now |= {(name, parameter): value for parameter, value in zip(_OF_A_JOINT, own, strict=True)}
    typical = by_name(rig, rig.positions()) | {
        name: float(series.values.mean()) for name, series in log.measured.items()
    }
    inertias = joint_inertias(rig.setup.model, typical)
    fitter = Fitter(rig, replay, log, {name: inertias[name] - joints[name].armature for name in names}, split, progress)
    free = [key for key in now if key[1] in (command.fit or get_args(Parameter))]
    progress.expect(20 * len(free), "fitting")
    fit, full = _fitted(fitter, _first_guess(fitter, now, free, inertias, progress.aside()), free)
    before, after = (replay.exact(values, log.seconds, progress.aside()) for values in (now, fit.values))
    pasted = replay.positions(fit.values | {DELAY: 0.0}, log.seconds, progress.aside(), max(rig.setup.dt, FINE_DT))
    errors = {name: [_error(log, name, each[name], split) for each in (before, after, pasted)] for name in names}
    rows = [_row(name, fit, full, *errors[name]) for name in names]
    stiffness, damping, friction, armature = ({row.joint: getattr(row, p) for row in rows} for p in _OF_A_JOINT)
    keys = FittedKeys({"stiffness": stiffness, "damping": damping}, friction, armature)
    delay, verdict = round(fit.values[DELAY], 4) + 0.0, verdict_on(rig, log, rows, fit)
    result = Identified(
        verdict,
        delay,
        rows,
        log.rows,
        round_estimate(log.seconds, 5),
        round_estimate(split, 5),
        keys,
        warnings=warnings,
    )
    panels = [_panel(rig, log, name, before[name], after[name], split) for name in names]
    return result, Curves("The log and the simulation", "seconds", panels, is_long=True)


def _fittable(rig: Rig, log: Log, wanted: list[str], split: float, is_asked: bool) -> tuple[list[str], list[str]]:
    """The joints that can be fitted, and warnings about the rest."""
    logged = [name for name in wanted if name in log.commanded and name in log.measured]
    if is_asked and (absent := [name for name in wanted if name not in logged]):
        hint = f"It has both for: {join_names(name for name in log.commanded if name in log.measured)}."
        raise BadFileError(f"the log lacks a commanded or a measured column for {join_names(absent)}", hint)

    def is_moved(name: str) -> bool:
        (times, commands), (seen_at, _) = log.commanded[name], log.measured[name]
        is_seen = (seen_at <= split).sum() > 10 and (seen_at > split).any()
        return bool(
            is_seen
            and np.ptp(np.append(commands[times <= split], commands[0])) > _STILL * USUAL_STEP[rig.joint(name).unit]
        )

    if not (names := list(filter(is_moved, logged))):
        message = f"no measured joint is commanded to move in the first {split:.3g} s, the part that is fitted"
        raise BadFileError(message, "Log steps or a chirp, as sim_trace makes them.")
    notes = {
        "are not moved in the log, and are not fitted": [name for name in logged if name not in names],
        "are replayed with the gains that they have, which may bias the fit": [
            name for name in log.commanded if name not in wanted
        ],
        "are not in the log, and are held at their present targets": [
            name for name in rig.roles.driven if name not in {**log.commanded, **log.measured}
        ],
    }
    return names, [f"These {what}: {join_names(which)}." for what, which in notes.items() if which]


def _first_guess(
    fitter: Fitter, now: dict[Key, float], free: list[Key], inertias: dict[str, float], progress: Progress
) -> dict[Key, float]:
    """For each joint the best of its own gains and of a few frequencies: the model's may be far off, or 0."""
    names, guesses = list(dict.fromkeys(name for name, _ in now if name)), []
    for omega in (math.tau * hertz for hertz in _GUESS_HERTZ):
        sized = {"stiffness": omega**2, "damping": 1.6 * omega}
        guesses.append(now | {(n, p): inertias[n] * sized[p] for n, p in free if p in sized})
    guesses.append({key: value or guesses[0][key] / 100 for key, value in now.items()})
    costs = np.array([[part @ part for part in fitter.residuals(guess, progress)] for guess in guesses])
    best = dict(zip(names, np.argmin(costs, axis=0), strict=True))
    return {key: guesses[best.get(key[0], 0)][key] for key in now}


def _fitted(fitter: Fitter, start: dict[Key, float], free: list[Key]) -> tuple[Fit, Fit]:
    """The fit to report, and the one with everything free, which shows what cannot be separated.

    Positions alone give gains only in proportion to inertia, unless a known weight or another joint sets the scale.
    So an armature that the log does not decide stays at the model's.
    """

    def refined(values: dict[Key, float], keys: list[Key]) -> Fit:
        for _ in range(_CORRECTIONS):
            fitter.correct(values)
            fit = fitter.fit(values, keys)
            shift = np.abs([fit.values[key] - values[key] for key in keys]) / fit.sizes
            values = fit.values
            if all(each < max(_CONVERGED, fit.doubt(key)) for each, key in zip(shift, keys, strict=True)):
                break
        return fit

    full = refined(fitter.fit(start, free).values, free)
    undecided = [key for key in free if key[1] == "armature" and full.doubt(key) > DOUBTFUL]
    if not undecided or undecided == free:
        return full, full
    return refined(full.values | {key: start[key] for key in undecided}, [k for k in free if k not in undecided]), full


def _error(log: Log, name: str, simulated: Array, split: float) -> float:
    times, measured = log.measured[name]
    return round_estimate(float(np.sqrt(np.mean((simulated - measured)[times > split] ** 2))))


def _row(name: str, fit: Fit, full: Fit, before: float, after: float, pasted: float) -> FittedJoint:
    own = [key for key in fit.free if key[0] == name]
    uncertainty = {key[1]: round_estimate(fit.doubt(key) * fit.sizes[fit.free.index(key)], 2) for key in own}
    values = (
        round_estimate(fit.values[name, p], 4) if fit.values[name, p] > 1e-3 * uncertainty.get(p, 0) else 0.0
        for p in _OF_A_JOINT
    )
    stiffness, damping, friction, armature = values
    return FittedJoint(
        name, stiffness, damping, friction, armature, uncertainty, before, after, pasted, inseparable(name, full)
    )


def _panel(rig: Rig, log: Log, name: str, before: Array, after: Array, split: float) -> Panel:
    times, measured = log.measured[name]
    lines = [
        Line("before", times, before, "before"),
        Line("fitted", times, after),
        Line("measured", times, measured, "asked"),
    ]
    room = 0.3 * float(np.ptp(measured)) + 1e-6
    view = float(measured.min()) - room, float(measured.max()) + room
    return Panel(name, lines, rig.joint(name).unit, shaded=("held out", split, log.seconds), y_range=view)
