"""Runs one test for each value of a parameter, or for each pair of values of two, and ranks the results."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.gains import DRIVE_PARAMETERS
from dex_isaac_mcp.config.robot import Actuator, Coupling
from dex_isaac_mcp.core.schema import parse
from dex_isaac_mcp.errors import BadArgumentError, DivergedError, LimitError, choices_hint, join_names, short_repr
from dex_isaac_mcp.measure.parallel import parallel_map
from dex_isaac_mcp.measure.range.coverage import measure_coverage
from dex_isaac_mcp.measure.response.step import measure_step, step_within_limits, worst_metrics
from dex_isaac_mcp.measure.tools.range_test import RangeReport, RangeTest
from dex_isaac_mcp.measure.tools.response import StepMetrics
from dex_isaac_mcp.measure.tools.sweep import FailedTrial, GridSummary, Sweep, SweepResult, SweepRow, WaveOutcome
from dex_isaac_mcp.measure.wording import count_of
from dex_isaac_mcp.media.charts import HeatMap, HeatMapAxis
from dex_isaac_mcp.scene.moves import distances_by_joint, select_joints, settle
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.reports import GainReport
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.stats import round_measurement
from dex_isaac_mcp.scene.wave import speed_limit_note, wave

Outcome = WaveOutcome | RangeReport | StepMetrics | FailedTrial

_COUPLING_PREFIX = "coupling:"
# As a fraction of the step. A joint that rests further from its target has not made the step, however quick it was.
_LARGEST_STEADY_ERROR = 0.2


class _Ranking(NamedTuple):
    """The figure by which a test's rows are ranked."""

    key: str
    meaning: str
    lower_is_better: bool


_RANKINGS = {
    "wave": _Ranking("mean_driven_err", "lowest mean tracking error", lower_is_better=True),
    "range": _Ranking("mean_frac", "largest mean fraction of the range covered", lower_is_better=False),
    "step": _Ranking("settling_time", "shortest settling time in seconds", lower_is_better=True),
}


class _Axis(NamedTuple):
    """A swept parameter. `apply` sets it on the rig."""

    name: str
    values: tuple[float, ...]
    present_value: GainReport
    apply: Callable[[float], None]


class _Trial(NamedTuple):
    """One row's test. `score` is None if the row cannot be ranked, as when a step settles far from its target."""

    outcome: Outcome
    score: float | None
    came_to_rest: bool = True


def sweep(rig: Rig, command: Sweep, progress: Progress) -> tuple[SweepResult, HeatMap | None]:
    """Run the sweep, and return its result, with a heat map if it is a grid."""
    rig.raise_if_diverged()
    names = select_joints(rig, command.joints)
    axes = _axes(rig, command, names if command.joints else rig.roles.powered)
    _check_size(command, math.prod(len(axis.values) for axis in axes))
    cells = [
        {axis.name: value for axis, value in zip(axes, values, strict=True)}
        for values in itertools.product(*(axis.values for axis in axes))
    ]

    def run_cell(cell: dict[str, float], aside: Progress) -> _Trial:
        progress.message = ", ".join(f"{name} = {value:g}" for name, value in cell.items())
        with rig.trial():
            for axis in axes:
                axis.apply(cell[axis.name])
            return _run_test(rig, command, names, aside)

    progress.expect(len(cells), "sweeping")
    trials = parallel_map(rig, run_cell, cells, progress)

    ranking = _RANKINGS[command.test]
    scores = np.array([trial.score for trial in trials], float)
    best = None
    if not np.isnan(scores).all():
        best = int(np.nanargmin(scores) if ranking.lower_is_better else np.nanargmax(scores))
    rows = [
        SweepRow(cell, _without_joint_rows(trial.outcome) if command.param2 else trial.outcome)
        for cell, trial in zip(cells, trials, strict=True)
    ]
    note = None
    if command.test == "wave" and "velocity" not in cells[0]:
        note = speed_limit_note(rig, command.steps)
    result = SweepResult(
        param=command.param,
        test=command.test,
        restored_to=axes[0].present_value,
        best=None if best is None else cells[best],
        verdict=" ".join([*_describe_best(ranking, axes, cells, trials, best), *_explain_unranked(trials)]),
        results=rows,
        note=note,
    )
    if not command.param2:
        return result, None
    x, y = axes
    heat_map = HeatMap(
        title=f"{ranking.key} of the {command.test} test (the best is boxed)",
        x=HeatMapAxis(x.name, x.values),
        y=HeatMapAxis(y.name, y.values),
        values=scores.reshape(len(x.values), len(y.values)),
        best=None if best is None else divmod(best, len(y.values)),
        lower_is_better=ranking.lower_is_better,
    )
    return result, heat_map


def _check_size(command: Sweep, rows: int) -> None:
    if rows > limits.SWEEP_VALUES:
        raise LimitError(f"the grid has {rows:,} rows, over the limit of {limits.SWEEP_VALUES}", "Give fewer values.")
    total_steps = command.steps * rows
    if total_steps > limits.STEPS:
        message = f"the sweep would take {total_steps:,} steps, over the limit of {limits.STEPS:,} a call"
        raise LimitError(message, "Give fewer values, or lower `steps`.")


def _axes(rig: Rig, command: Sweep, joints: list[str]) -> list[_Axis]:
    if bool(command.param2) != bool(command.values2):
        raise BadArgumentError("param2 and values2 go together", "Give both for a grid, or neither.")
    if command.param2 == command.param:
        raise BadArgumentError(
            f"param and param2 are both {short_repr(command.param)}", "Give two different parameters."
        )
    axes = [_axis(rig, command.param, command.values, joints)]
    if command.param2:
        axes.append(_axis(rig, command.param2, command.values2, joints))
    return axes


def _axis(rig: Rig, name: str, values: tuple[float, ...], joints: list[str]) -> _Axis:
    """Every value is checked here, before the first test runs."""
    if name.startswith(_COUPLING_PREFIX):
        follower = name.removeprefix(_COUPLING_PREFIX)
        for value in values:
            parse(Coupling, {"leader": "", "follower": follower, "ratio": value})
        return _Axis(name, values, rig.ratio(follower), lambda value: rig.set_ratios({follower: value}))
    if name not in DRIVE_PARAMETERS:
        known = [*DRIVE_PARAMETERS, *(_COUPLING_PREFIX + coupling.follower for coupling in rig.couplings)]
        hint = choices_hint(name, known, "parameters that can be swept", 24)
        hint += " Other properties are fixed when the robot is loaded, so change them with sim_reload."
        raise BadArgumentError(f"cannot sweep {short_repr(name)}", hint)
    for value in values:
        rig.gains.changed(parse(Actuator, {name: value}), rig.roles)

    def apply(value: float) -> None:
        rig.set_gains(rig.gains.with_values(**{name: dict.fromkeys(joints, value)}))

    return _Axis(name, values, rig.gains.summary(name, rig.roles), apply)


def _run_test(rig: Rig, command: Sweep, names: list[str], progress: Progress) -> _Trial:
    try:
        if command.test == "range":
            report = measure_coverage(rig, RangeTest(steps=command.steps, joints=tuple(names)), progress)
            return _Trial(report, report.outcome.mean_frac)
        if command.test == "step":
            return _run_step_test(rig, names, command.steps * rig.setup.dt, progress)
        return _run_wave_test(rig, names, command.steps, progress)
    except DivergedError as error:
        return _Trial(FailedTrial(error.message), None)


def _run_wave_test(rig: Rig, names: list[str], steps: int, progress: Progress) -> _Trial:
    rows = wave(rig, steps, progress).joints
    mean_error = round_measurement(math.fsum(row.mean_err or 0.0 for row in rows if row.joint in names) / len(names))
    passive_travel = max((row.travel for row in rows if not row.driven), default=0.0)
    return _Trial(WaveOutcome(mean_error, passive_travel, rows), mean_error)


def _run_step_test(rig: Rig, names: list[str], seconds: float, progress: Progress) -> _Trial:
    settle(rig, seconds, progress)
    responses = []
    for name, usual_size in distances_by_joint(rig, names, None, 1.0, "step").items():
        if size := step_within_limits(rig, name, usual_size):
            responses.append(measure_step(rig, name, size, seconds, progress))
    if not responses:
        return _Trial(FailedTrial("no joint has room between its limits for a step"), None)
    metrics = worst_metrics(responses)
    rests_far_off = any(
        response.metrics.steady_error > _LARGEST_STEADY_ERROR * abs(response.size) for response in responses
    )
    came_to_rest = all(response.settles for response in responses)
    return _Trial(metrics, None if rests_far_off else metrics.settling_time, came_to_rest)


def _without_joint_rows(outcome: Outcome) -> GridSummary | StepMetrics | FailedTrial:
    if isinstance(outcome, StepMetrics | FailedTrial):
        return outcome
    figures = vars(outcome.outcome if isinstance(outcome, RangeReport) else outcome)
    return GridSummary({key: value for key, value in figures.items() if isinstance(value, int | float)})


def _describe_best(
    ranking: _Ranking, axes: list[_Axis], cells: list[dict[str, float]], trials: Sequence[_Trial], best: int | None
) -> list[str]:
    if best is None:
        return ["There is no best value, because no row could be ranked."]
    cell, score = cells[best], trials[best].score
    values = " and ".join(f"{name} {value:g}" for name, value in cell.items())
    sentences = [f"The best result is with {values}, which gives the {ranking.meaning} ({ranking.key} {score:.4g})."]
    ties = sum(trial.score == score for trial in trials)
    at_an_end = [
        axis.name
        for axis in axes
        if len(set(axis.values)) > 2 and cell[axis.name] in (min(axis.values), max(axis.values))
    ]
    if ties > 1:
        sentences.append(f"{ties} rows have this same result, and `best` is the first of them.")
    elif at_an_end:
        sentences.append(
            f"This is the lowest or highest value tried for {join_names(at_an_end)}, so one beyond it may be better."
        )
    return sentences


def _explain_unranked(trials: Sequence[_Trial]) -> list[str]:
    """Say, for each reason why rows could not be ranked, how many rows it affects and what to do."""

    def rows_affected(count: int) -> str:
        return f"{count} of {count_of(len(trials), 'row')}"

    unranked = [trial.outcome for trial in trials if trial.score is None and trial.came_to_rest]
    steady_errors = [outcome.steady_error for outcome in unranked if isinstance(outcome, StepMetrics)]
    errors = [outcome.error for outcome in unranked if isinstance(outcome, FailedTrial)]
    range_verdicts = [outcome.outcome.verdict for outcome in unranked if isinstance(outcome, RangeReport)]
    still_moving = sum(not trial.came_to_rest for trial in trials)
    sentences = []
    if steady_errors:
        sentences.append(
            f"{rows_affected(len(steady_errors))} settled, but with a joint more than {_LARGEST_STEADY_ERROR:.0%} of "
            f"its step away from its target. The smallest steady_error among them is {min(steady_errors):.3g}. "
            "Try a higher stiffness, or a higher effort limit."
        )
    if still_moving:
        sentences.append(
            f"{rows_affected(still_moving)} did not settle in time. Raise `steps`, or try another damping."
        )
    if errors:
        sentences.append(f"{rows_affected(len(errors))} failed. The first error was: {errors[0].rstrip('.')}.")
    return sentences + range_verdicts[:1]
