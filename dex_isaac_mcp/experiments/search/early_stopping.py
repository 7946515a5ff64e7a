"""Tells from a trial's training log how far it is from the goal, so that it can be ended before its time."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from dex_isaac_mcp.core.metric_names import find_metric
from dex_isaac_mcp.core.stats import mean
from dex_isaac_mcp.experiments.host.record.records import Revision
from dex_isaac_mcp.experiments.host.record.scores import margin
from dex_isaac_mcp.experiments.host.record.searches import is_return, objective_index
from dex_isaac_mcp.experiments.tools.conditions import Criterion
from dex_isaac_mcp.train.host.metrics.history import History
from dex_isaac_mcp.train.host.metrics.series import Series

REDUCTION_FACTOR = 3  # At each rung, one trial in this many goes on, to a rung this many times as far.

_RUNGS = (1, REDUCTION_FACTOR)
_FULL_LENGTH = REDUCTION_FACTOR**2
_WINDOW = 1 / 27  # Of a run: the stretch at its start, or before a checkpoint, over which its log is averaged.


class RungReport(NamedTuple):
    """How a trial stands at a rung of successive halving.

    Attributes:
        gap: Its distance from the objective over the last third of the way to the rung, as a share of the target.
        is_on_pace: Whether it would reach the objective in time, if it went on as it has since its start.
    """

    rung: int
    gap: float
    is_on_pace: bool


def last_step(goal: Revision, history: History) -> int | None:
    """How far a log of the goal's objective goes. None if training does not log it."""
    series = _logged(goal.criteria[objective_index(goal)], history)
    return series.steps[-1] if series else None


def rung_reports(goal: Revision, history: History, full_length: int) -> Iterator[RungReport]:
    """Report on each rung that a log has passed. `full_length` is the step at which a trial ends."""
    objective = replace(goal.criteria[objective_index(goal)], share=None)  # A log has means, and no shares.
    series = _logged(objective, history)
    if not series:
        return
    first_gap = -margin(objective, mean(series.between(-1, _WINDOW * full_length).values or series.values[:1]))
    for rung in _RUNGS:
        step = full_length * rung / _FULL_LENGTH
        if series.steps[-1] >= step and (recent := series.between(step * 2 / 3, step).values):
            gap = -margin(objective, mean(recent))
            yield RungReport(rung, gap, gap <= max(first_gap, 0) * (1 - rung / _FULL_LENGTH))


def log_passes(goal: Revision, history: History, step: int, full_length: int) -> bool:
    """Whether the log shows every criterion and guard to pass, just before this step."""
    for test in (*goal.criteria, *goal.guards):
        series = None if test.share is not None or is_return(test) else _logged(test, history)
        recent = series.between(step - _WINDOW * full_length, step).values if series else None
        if not (recent and test.is_met_by(mean(recent))):
            return False
    return True


def _logged(criterion: Criterion, history: History) -> Series | None:
    is_total_reward = find_metric(criterion.metric, ["return"])
    tag = history.reward_tag() if is_total_reward else find_metric(criterion.metric, history.pieces)
    return history.series(tag).finite() if tag else None
