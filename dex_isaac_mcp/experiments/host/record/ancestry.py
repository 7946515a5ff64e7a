"""Lays out a goal's experiments as a tree, with their scores on one axis, for the report and the dashboard."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.records import Experiment
from dex_isaac_mcp.experiments.tools.results import Score


class AncestryRow(NamedTuple):
    """A row of the ancestry tree. `parent_row` is the index of its parent's, and `score` is on the first criterion."""

    experiment: Experiment
    depth: int
    parent_row: int | None
    score: Score | None


def ancestry(state: GoalState) -> Iterator[AncestryRow]:
    """The experiments in depth-first order, so that each branch stays together."""
    children: defaultdict[int | None, list[Experiment]] = defaultdict(list)
    for experiment in reversed(state.experiments.values()):
        parent = state.parent_of(experiment)
        children[parent.number if parent else None].append(experiment)
    stack: list[tuple[Experiment, int, int | None]] = [(root, 0, None) for root in children[None]]
    for row in range(len(state.experiments)):
        experiment, depth, parent_row = stack.pop()
        yield AncestryRow(experiment, depth, parent_row, next(iter(state.standing.distance(experiment)), None))
        stack += [(child, depth + 1, row) for child in children[experiment.number]]


def score_axis(state: GoalState, rows: list[AncestryRow]) -> tuple[float, float]:
    """The range that holds the first criterion's target, and every experiment's interval on it."""
    values = [state.goal.criteria[0].target]
    for row in rows:
        if row.score and row.score.value is not None:
            values += row.score.interval or [row.score.value]
    low, high = min(values), max(values)
    return (low, high) if high > low else (low - 1, high + 1)
