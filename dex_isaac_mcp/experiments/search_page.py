"""Lays out a search's part of a goal's report: its trials against each setting, and the best of them."""

import math
from typing import NamedTuple

from dex_isaac_mcp.experiments.host.record import search_outcomes, searches
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.records import Revision
from dex_isaac_mcp.experiments.host.record.searches import Search, Trial
from dex_isaac_mcp.experiments.tools.results import SearchSummary, SettingValue, TrialSummary
from dex_isaac_mcp.experiments.tools.space import Dimension
from dex_isaac_mcp.train.host.overrides import override_text

_LEADERS = 10
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 290, 16, 144  # Of the points, in the pixels of the page's plots.
_MOST_TICKS = 4


class Point(NamedTuple):
    """A trial in a plot. `y` is None if it has no evaluation, and `kind` is the page's class for its colour."""

    x: float
    y: float | None
    kind: str


class Plot(NamedTuple):
    """The trials against one setting. A tick is a position and its label."""

    key: str
    ticks: list[tuple[float, str]]
    points: list[Point]


class SearchSection(NamedTuple):
    """All that the page shows of one search. Its plots share their vertical axis."""

    summary: SearchSummary
    objective: str
    target_y: float
    y_ticks: list[tuple[float, str]]
    plots: list[Plot]
    leaders: list[TrialSummary]


def search_section(state: GoalState, search: Search) -> SearchSection:
    goal = search_outcomes.goal_of(state, search)
    index = searches.objective_index(goal)
    criterion = goal.criteria[index]
    summary = search_outcomes.summary_of(state, search)
    ended = [trial for trial in search.trials if trial.state != "running"] if summary.trials else []
    evaluated = [trial for trial in ended if trial.state == "evaluated"]
    values = [criterion.target, *(trial.values[index] for trial in evaluated)]
    low, high = min(values), max(values)

    def y_of(value: float) -> float:
        return round(_BOTTOM + (_TOP - _BOTTOM) * (value - low) / (high - low or 1), 1)

    plots = []
    for key, dimension in search.plan.space.items() if ended else ():
        points = [
            Point(
                _x_of(dimension, each.settings[key]),
                y_of(each.values[index]) if each.values else None,
                _kind(goal, each),
            )
            for each in ended
        ]
        plots.append(Plot(key, _ticks(dimension), points))
    leaders = sorted(evaluated, key=lambda trial: searches.rank_key(goal, trial))[:_LEADERS]
    return SearchSection(
        summary,
        criterion.metric if criterion.share is None else str(criterion),
        y_of(criterion.target),
        [(y_of(end), f"{end:.3g}") for end in dict.fromkeys((low, high))],
        plots,
        [search_outcomes.trial_summary(goal, trial) for trial in leaders],
    )


def _kind(goal: Revision, trial: Trial) -> str:
    if trial.state != "evaluated":
        return "bad" if trial.state == "failed" else "soft"
    if searches.passes_goal(goal, trial):
        return "good"
    return "fair" if searches.constraint_violations(goal, trial) else "soft"


def _x_of(dimension: Dimension, value: SettingValue) -> float:
    if dimension.choices is not None:
        texts = [override_text(choice) for choice in dimension.choices]
        share = (texts.index(override_text(value)) + 0.5) / len(texts)
    else:
        assert isinstance(value, int | float)
        low, high = dimension.ends
        share = math.log(value / low) / math.log(high / low) if dimension.log else (value - low) / (high - low)
    return round(_LEFT + (_RIGHT - _LEFT) * share, 1)


def _ticks(dimension: Dimension) -> list[tuple[float, str]]:
    if dimension.choices is not None:
        labelled = dimension.choices[:: math.ceil(len(dimension.choices) / _MOST_TICKS)]
        return [(_x_of(dimension, choice), override_text(choice)) for choice in labelled]
    low, high = dimension.ends
    middle = low * math.sqrt(high / low) if dimension.log else (low + high) / 2
    return [(_x_of(dimension, value), f"{value:.3g}") for value in (low, middle, high)]
