"""A fit of `sim_identify` from end to end: from logs to the joints' parameters."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dex_isaac_mcp.config.gains import DRIVE_PARAMETERS
from dex_isaac_mcp.measure.fitting import request
from dex_isaac_mcp.measure.fitting.estimate import Estimate, Group, Replayed, estimate_group, replay
from dex_isaac_mcp.measure.fitting.log import RobotLog
from dex_isaac_mcp.measure.fitting.parameters import PLAIN, Values
from dex_isaac_mcp.measure.fitting.replay import replay_on_engine
from dex_isaac_mcp.measure.fitting.tracks import Track, fitting_step, tracks_of, with_other_masses
from dex_isaac_mcp.measure.fitting.verdict import fit_verdict, is_poor
from dex_isaac_mcp.measure.parallel import parallel_map
from dex_isaac_mcp.measure.tools.identify import FittedJoint, FittedKeys, Identify, IdentifyResult
from dex_isaac_mcp.measure.wording import sentence_listing
from dex_isaac_mcp.media.charts import Curves, Line, Panel, Span
from dex_isaac_mcp.models.model import RobotModel
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.stats import round_estimate

_MASS_DRAWS = 16  # The models with other masses, whose spread shows what `mass_error` does to a fit.
_COARSE_STEP = 0.02  # Seconds. Those models use it, and it shows what a longer time step does to a fit.
_NEGLIGIBLE = 0.01  # A value below this share of its standard error is reported as 0.


def identify(
    rig: Rig, command: Identify, paths: Sequence[Path], check_paths: Sequence[Path], progress: Progress
) -> tuple[IdentifyResult, Curves]:
    """Fit the start of each log, score the fit on the held-out ends and on the logs to check, and chart it all."""
    known = request.known_values(rig, command)
    logs = request.read_logs(rig, command, paths)
    check_logs = request.read_logs(rig, command, check_paths)
    request.check_columns(rig, command, logs)
    moved = [request.moved_joints(rig, command, log, path) for log, path in zip(logs, paths, strict=True)]
    names = [name for name in rig.roles.driven if any(name in each for each in moved)]
    estimates = _estimate(rig, command, logs, moved, request.like_groups(rig, command, names, known), known, progress)
    keys = _robot_json_keys(estimates, known)

    aside = progress.uncounted()
    on_engine = [replay_on_engine(rig, log, keys, aside) for log in logs]
    checks: dict[str, list[Replayed]] = {name: [] for name in names}
    for log in check_logs:
        logged = [name for name in names if name in request.complete_joints(log)]
        for name, track in tracks_of(rig, rig.setup.model, log, logged, fitting_step(logs), aside).items():
            checks[name].append(replay(track, request.present_values(rig, name), estimates[name].values))

    rows, panels = [], []
    for name in names:
        estimate = estimates[name]
        by_log = dict(zip((n for n, each in enumerate(moved) if name in each), estimate.replays, strict=True))
        simulated = [positions[name] for number in by_log if (positions := on_engine[number])]
        rows.append(_row(name, estimate, known[name], by_log, len(logs), simulated, checks[name], command.held_out))
        for number, replayed in by_log.items():
            panels.append(
                _panel(f"{name}, {paths[number].name}" if len(logs) > 1 else name, replayed, command.held_out)
            )
        panels += [_panel(f"{name}, to check", replayed, 1.0) for replayed in checks[name]]
    delay_weights = [1 / (row.uncertainty.get("delay", 0) + 1e-6) ** 2 for row in rows]
    result = IdentifyResult(
        verdict=fit_verdict(rig, rows, estimates, command.held_out),
        fit_quality="good" if all(row.fit_quality == "good" for row in rows) else "poor",
        delay=round(float(np.average([row.delay for row in rows], weights=delay_weights)), 4),
        joints=rows,
        rows=sum(log.rows for log in logs),
        seconds=round_estimate(sum(log.seconds for log in logs), 5),
        held_out_from=round_estimate((1 - command.held_out) * logs[0].seconds, 5),
        robot_json=keys,
        warnings=request.coverage_warnings(rig, command, logs, names)
        + sentence_listing(
            "The `check` logs lack these joints", (name for name in names if check_logs and not checks[name])
        ),
    )
    return result, Curves("The log and the simulation", "seconds", panels, wide_panels=True)


def _estimate(
    rig: Rig,
    command: Identify,
    logs: Sequence[RobotLog],
    moved: Sequence[list[str]],
    groups: Sequence[list[str]],
    known: Mapping[str, Values],
    progress: Progress,
) -> dict[str, Estimate]:
    """Fit each group of joints. `moved` has the joints that each log moves."""
    random = np.random.default_rng(0)
    model, dt = rig.setup.model, fitting_step(logs)
    draws = _MASS_DRAWS if command.mass_error else 0
    drawn = [with_other_masses(model, command.mass_error, random) for _ in range(draws)]
    models = [(model, dt), *((each, _COARSE_STEP) for each in (model, *drawn))]
    progress.expect(len(models) + len(groups), "fitting")

    def all_tracks(job: tuple[RobotModel, float], aside: Progress) -> list[Track]:
        by_log = (tracks_of(rig, job[0], log, names, job[1], aside) for log, names in zip(logs, moved, strict=True))
        return [track for tracks in by_log for track in tracks.values()]

    by_model = parallel_map(rig, all_tracks, models, progress)

    def fit_group(names: list[str], aside: Progress) -> dict[str, Estimate]:
        tracks, coarse, *redrawn = ([track for track in each if track.joint.name in names] for each in by_model)
        present = {name: request.present_values(rig, name) for name in names}
        own = {name: known[name] for name in names}
        return estimate_group(Group(tracks, coarse, redrawn, present, own, command.fit, command.held_out), aside)

    by_group = parallel_map(rig, fit_group, groups, progress, are_long=True)
    estimates = {name: estimate for each in by_group for name, estimate in each.items()}
    return {name: estimates[name] for name in rig.roles.driven if name in estimates}


def _reported_values(estimate: Estimate, known: Values) -> Values:
    """The values of a plain drive, and those others that were fitted or given, all rounded."""
    reported = {}
    for parameter in dict.fromkeys([*PLAIN, *estimate.errors, *known]):
        value = estimate.values[parameter]
        is_negligible = parameter in (*PLAIN[1:], "joint_damping") and value < _NEGLIGIBLE * estimate.errors.get(
            parameter, 0
        )
        reported[parameter] = 0.0 if is_negligible else round_estimate(value, 4)
    return reported


def _robot_json_keys(estimates: Mapping[str, Estimate], known: Mapping[str, Values]) -> FittedKeys:
    by_parameter: dict[str, dict[str, float]] = {}
    for name, estimate in estimates.items():
        values = _reported_values(estimate, known[name])
        if values.get("load_friction") or values.get("friction_slope"):
            frictions = np.concatenate([replayed.frictions for replayed in estimate.replays])
            speeds = np.concatenate([np.abs(np.gradient(replayed.after)) for replayed in estimate.replays])
            values["friction"] = round_estimate(float(np.average(frictions, weights=speeds + 1e-12)), 4)
        for parameter, value in values.items():
            by_parameter.setdefault(parameter, {})[name] = value
    return FittedKeys(
        actuator={parameter: values for parameter, values in by_parameter.items() if parameter in DRIVE_PARAMETERS},
        joint_friction=by_parameter["friction"],
        joint_armature=by_parameter["armature"],
        joint_damping=by_parameter.get("joint_damping"),
    )


def _row(
    name: str,
    estimate: Estimate,
    known: Values,
    by_log: Mapping[int, Replayed],
    log_count: int,
    simulated: Sequence[Array],
    checks: Sequence[Replayed],
    held_out: float,
) -> FittedJoint:
    """One joint's row. `by_log` has its replays by the number of their log, and `simulated` those on the engine."""
    tracks = [replayed.track for replayed in estimate.replays]
    error = _rms_error(tracks, [replayed.after for replayed in estimate.replays], held_out)
    error_check = _rms_error([each.track for each in checks], [each.after for each in checks], 1.0) if checks else None
    errors = {number: _rms_error([each.track], [each.after], held_out) for number, each in by_log.items()}
    values: dict[str, Any] = _reported_values(estimate, known)
    return FittedJoint(
        joint=name,
        uncertainty={parameter: round_estimate(value, 2) for parameter, value in estimate.errors.items()},
        error_before=_rms_error(tracks, [replayed.before for replayed in estimate.replays], held_out),
        error_after=error,
        error_simulated=_rms_error(tracks, simulated, held_out) if len(simulated) == len(tracks) else None,
        inseparable=estimate.inseparable,
        fit_quality="poor" if is_poor(estimate, max(error, error_check or 0)) else "good",
        effects=list(estimate.effects),
        errors_by_log=[errors.get(number) for number in range(log_count)] if log_count > 1 else None,
        error_check=error_check,
        **values,
    )


def _rms_error(tracks: Sequence[Track], simulated: Sequence[Array], held_out: float) -> float:
    """Over the held-out ends of these tracks together."""
    errors = [
        (positions - track.measured.values)[track.is_held_out(held_out)]
        for track, positions in zip(tracks, simulated, strict=True)
    ]
    return round_estimate(float(np.sqrt(np.mean(np.concatenate(errors) ** 2))))


def _panel(title: str, replayed: Replayed, held_out: float) -> Panel:
    track = replayed.track
    times, measured = track.measured
    lines = [
        Line("before", times, replayed.before, "before"),
        Line("fitted", times, replayed.after),
        Line("measured", times, measured, "reference"),
    ]
    margin = 0.3 * float(np.ptp(measured)) + 1e-6
    y_range = float(measured.min()) - margin, float(measured.max()) + margin
    span = Span("held out", (1 - held_out) * track.seconds, track.seconds)
    return Panel(title, lines, track.joint.unit, x_span=span, y_range=y_range)
