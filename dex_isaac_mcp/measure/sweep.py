"""One test, once for each value of a parameter or each pair of values of two."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.gains import GAIN_NAMES
from dex_isaac_mcp.config.robot import Actuator, Coupling
from dex_isaac_mcp.core.schema import parse
from dex_isaac_mcp.errors import BadArgumentError, DivergedError, LimitError, did_you_mean, join_names, short_repr
from dex_isaac_mcp.measure.parallel import parallel_map
from dex_isaac_mcp.measure.range.coverage import coverage
from dex_isaac_mcp.measure.response.step import fitted, respond, worst
from dex_isaac_mcp.measure.tools.range_test import RangeReport, RangeTest
from dex_isaac_mcp.measure.tools.response import Figures
from dex_isaac_mcp.measure.tools.sweep import Failure, Headline, Sweep, SweepReport, SweepRow, WaveOutcome
from dex_isaac_mcp.media.charts import HeatMap
from dex_isaac_mcp.scene.moves import distances_by_joint, select_joints, settle
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.reports import GainReport
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.stats import round_measurement
from dex_isaac_mcp.scene.wave import speed_limit_note, wave

Outcome = WaveOutcome | RangeReport | Figures | Failure

_COUPLING = "coupling:"
_JUDGED_BY = {"wave": "mean_driven_err", "range": "mean_frac", "step": "settling_time"}
_FAR_OFF = 0.2  # Of the step. A joint that rests further from its target has not made the step, however quickly.


class _Axis(NamedTuple):
    name: str
    values: tuple[float, ...]
    current: GainReport
    apply: Callable[[float], None]


class _Trial(NamedTuple):
    """`score` is the figure that a row is judged by. A step test that `is_at_rest` has none if it rests far off."""

    outcome: Outcome
    score: float | None
    is_at_rest: bool = True


def sweep(rig: Rig, command: Sweep, progress: Progress) -> tuple[SweepReport, HeatMap | None]:
    rig.require_sane()
    names = select_joints(rig, command.joints)
    axes = _axes(rig, command, names if command.joints else rig.roles.powered)
    cells = list(itertools.product(*(axis.values for axis in axes)))
    if len(cells) > limits.SWEEP_VALUES:
        raise LimitError(
            f"the grid has {len(cells):,} rows, over the limit of {limits.SWEEP_VALUES}", "Give fewer values."
        )
    if (total := command.steps * len(cells)) > limits.STEPS:
        message = f"the sweep would take {total:,} steps, over the limit of {limits.STEPS:,} a call"
        raise LimitError(message, "Give fewer values or steps.")

    def work(cell: tuple[float, ...], aside: Progress) -> _Trial:
        progress.message = ", ".join(f"{axis.name} = {value:g}" for axis, value in zip(axes, cell, strict=True))
        with rig.trial():
            for axis, value in zip(axes, cell, strict=True):
                axis.apply(value)
            return _outcome(rig, command, names, aside)

    progress.expect(len(cells), "sweeping")
    trials = parallel_map(rig, work, cells, progress)
    outcomes, scores, _ = zip(*trials, strict=True)
    figures, sign = np.array(scores, float), -1 if command.test == "range" else 1
    best = None if np.isnan(figures).all() else int(np.nanargmin(sign * figures))
    values = [{axis.name: value for axis, value in zip(axes, cell, strict=True)} for cell in cells]
    rows = [SweepRow(v, _headline(each) if command.param2 else each) for v, each in zip(values, outcomes, strict=True)]
    is_rushed = command.test == "wave" and "velocity" not in values[0]
    report = SweepReport(
        command.param,
        command.test,
        axes[0].current,
        None if best is None else values[best],
        _verdict(command, axes, None if best is None else values[best], scores, _unranked(trials)),
        rows,
        note=speed_limit_note(rig, command.steps) if is_rushed else None,
    )
    if not command.param2:
        return report, None
    (x, y), place = (
        ((axis.name, axis.values) for axis in axes),
        None if best is None else divmod(best, len(axes[1].values)),
    )
    title = f"{_JUDGED_BY[command.test]} of the {command.test} test (the best is boxed)"
    return report, HeatMap(title, x, y, figures.reshape(len(x[1]), -1), place, sign > 0)


def _axes(rig: Rig, command: Sweep, joints: list[str]) -> list[_Axis]:
    if bool(command.param2) != bool(command.values2):
        raise BadArgumentError("param2 and values2 go together", "Give both for a grid, or neither.")
    if command.param2 == command.param:
        raise BadArgumentError(
            f"param and param2 are both {short_repr(command.param)}", "Give two different parameters."
        )
    given = (command.param, command.values), (command.param2, command.values2)
    return [_axis(rig, name, values, joints) for name, values in given if name is not None and values]


def _axis(rig: Rig, name: str, values: tuple[float, ...], joints: list[str]) -> _Axis:
    """Every value is checked before the first one runs."""
    if name.startswith(_COUPLING):
        follower = name.removeprefix(_COUPLING)
        for value in values:
            parse(Coupling, {"leader": "", "follower": follower, "ratio": value})
        return _Axis(name, values, rig.ratio(follower), lambda value: rig.set_ratios({follower: value}))
    if name not in GAIN_NAMES:
        known = [*GAIN_NAMES, *(_COUPLING + each.follower for each in rig.couplings)]
        hint = f"{did_you_mean(name, known)}Use one of: {join_names(known)}. A spawn property needs sim_reload."
        raise BadArgumentError(f"cannot sweep {short_repr(name)}", hint)
    for value in values:
        parse(Actuator, {name: value})

    def apply(value: float) -> None:
        rig.set_gains(rig.gains.with_values(**{name: dict.fromkeys(joints, value)}))

    return _Axis(name, values, rig.gains.summary(name, rig.roles), apply)


def _outcome(rig: Rig, command: Sweep, names: list[str], progress: Progress) -> _Trial:
    try:
        if command.test == "range":
            report = coverage(rig, RangeTest(steps=command.steps, joints=tuple(names)), progress)
            return _Trial(report, report.outcome.mean_frac)
        if command.test == "step":
            return _steps(rig, names, command.steps * rig.setup.dt, progress)
        joints = wave(rig, command.steps, progress).joints
    except DivergedError as error:
        return _Trial(Failure(error.message), None)
    mean = round_measurement(math.fsum(row.mean_err or 0.0 for row in joints if row.joint in names) / len(names))
    passive_travel = max((row.travel for row in joints if not row.driven), default=0.0)
    return _Trial(WaveOutcome(mean, passive_travel, joints), mean)


def _steps(rig: Rig, names: list[str], seconds: float, progress: Progress) -> _Trial:
    settle(rig, seconds, progress)
    sizes = {name: fitted(rig, name, size) for name, size in distances_by_joint(rig, names, None, 1.0, "step").items()}
    if not (responses := [respond(rig, name, size, seconds, progress) for name, size in sizes.items() if size]):
        return _Trial(Failure("no joint has room for a step"), None)
    is_off = any(each.figures.steady_error > _FAR_OFF * abs(each.size) for each in responses)
    figures = worst(responses)
    return _Trial(figures, None if is_off else figures.settling_time, all(each.settles for each in responses))


def _headline(outcome: Outcome) -> Headline | Figures | Failure:
    """A grid's rows leave out each joint's figures."""
    if isinstance(outcome, Figures | Failure):
        return outcome
    figures = vars(outcome.outcome if isinstance(outcome, RangeReport) else outcome)
    return Headline({key: value for key, value in figures.items() if isinstance(value, int | float)})


def _unranked(trials: Sequence[_Trial]) -> list[str]:
    """A sentence for each reason why rows have no figure to be judged by."""
    left = [trial.outcome for trial in trials if trial.score is None and trial.is_at_rest]
    told = []

    def share(rows: Sequence[Outcome]) -> str:
        return f"{len(rows)} of {len(trials)} row{'s' if len(trials) > 1 else ''}"

    if sagging := [outcome for outcome in left if isinstance(outcome, Figures)]:
        told.append(
            f"{share(sagging)} settled, but a joint rests over {_FAR_OFF:.0%} of its step away from its target (the "
            f"least steady_error is {min(each.steady_error for each in sagging):.3g}). "
            "Try a higher stiffness, or a higher effort limit."
        )
    if moving := [trial.outcome for trial in trials if not trial.is_at_rest]:
        told.append(f"{share(moving)} did not settle in time. Raise steps, or try another damping.")
    if failures := [outcome for outcome in left if isinstance(outcome, Failure)]:
        told.append(f"{share(failures)} failed. The first: {failures[0].error.rstrip('.')}.")
    if ranges := [outcome for outcome in left if isinstance(outcome, RangeReport)]:
        told.append(ranges[0].outcome.verdict)
    return told


def _verdict(
    command: Sweep,
    axes: list[_Axis],
    best: dict[str, float] | None,
    scores: tuple[float | None, ...],
    unranked: list[str],
) -> str:
    if best is None:
        return " ".join(["There is no best value.", *unranked])
    score = (max if command.test == "range" else min)(each for each in scores if each is not None)
    where = " and ".join(f"{name} {value:g}" for name, value in best.items())
    told = [f"The best {_JUDGED_BY[command.test]} is {score:.4g}, at {where}."]
    edges = [a.name for a in axes if len(set(a.values)) > 2 and best[a.name] in (min(a.values), max(a.values))]
    if (ties := scores.count(score)) > 1:
        told.append(f"It is the first of {ties} rows with that figure.")
    elif edges:
        told.append(f"That is an end of the values of {join_names(edges)}, so one beyond may be better.")
    return " ".join([*told, *unranked])
