"""Tells from a trial's training log how far it is from the goal, at the rungs of successive halving."""

from collections.abc import Iterator
from dataclasses import replace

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


def last_step(goal: Revision, history: History) -> int | None:
    """How far a log of the goal's objective goes. None if training does not log it."""
    series = _logged(goal.criteria[objective_index(goal)], history)
    return series.steps[-1] if series else None


def gaps_at_rungs(goal: Revision, history: History, full_length: int | None) -> Iterator[tuple[int, float]]:
    """Each rung that a log has passed, with the mean distance from the goal over the last third of the way to it.

    Args:
        full_length: The step at which a trial ends. Until that is known, there are no rungs.
    """
    objective = goal.criteria[objective_index(goal)]
    series = _logged(objective, history)
    if not (series and full_length):
        return
    for rung in _RUNGS:
        step = full_length * rung / _FULL_LENGTH
        if series.steps[-1] >= step and (recent := series.between(step * 2 / 3, step).values):
            yield rung, -margin(replace(objective, share=None), mean(recent))  # A log has means, and no shares.


def _logged(criterion: Criterion, history: History) -> Series | None:
    tag = history.reward_tag() if is_return(criterion) else find_metric(criterion.metric, history.pieces)
    return history.series(tag).finite() if tag else None
