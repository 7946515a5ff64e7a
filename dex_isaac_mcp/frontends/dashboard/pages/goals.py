"""The Goals pages: where each goal stands, and one goal's experiments and searches."""

from typing import Any, NamedTuple

from starlette.datastructures import QueryParams

from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.experiments.host.record import caveats, next_step, outcomes, scores, search_outcomes, seed_noise
from dex_isaac_mcp.experiments.host.record.ancestry import ancestry, score_axis
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.ledger import CLIP, Ledger, goal_names
from dex_isaac_mcp.settings import Settings


class GoalRow(NamedTuple):
    """One line of the list of goals. For a damaged record, `description` says what is wrong."""

    name: str
    description: str
    standing: str = "unreadable"
    caveats: tuple[str, ...] = ()
    experiments: int | None = None
    due: str = ""


def goal_rows(settings: Settings, most: int | None = None) -> list[GoalRow]:
    """The goals by name. One damaged record must not hide the others."""
    rows = []
    for name in goal_names(settings)[:most]:
        try:
            state = GoalState(Ledger(settings, name))
            standing = "met" if state.standing.winner else "not met"
            description, limits = outcomes.describe_goal(state.goal), tuple(caveats.of_goal(state))
            rows.append(GoalRow(name, description, standing, limits, len(state.experiments), next_step.due(state).next))
        except WorkbenchError as error:
            rows.append(GoalRow(name, str(error)))
    return rows


def goal_list(query: QueryParams, settings: Settings) -> dict[str, Any]:
    return {"goals": goal_rows(settings)}


def goal(query: QueryParams, settings: Settings) -> dict[str, Any]:
    """The goal `name`, judged from its record just as exp_status judges it."""
    state = GoalState(Ledger.find(settings, query.get("name", "")))
    tree = list(ancestry(state))
    clips = {number: state.ledger.folder_of(number) / CLIP for number in state.experiments}
    return {
        "state": state,
        "tree": tree,
        "axis": score_axis(state, tree),
        "due": next_step.due(state),
        "caveats": caveats.of_goal(state),
        "noise": seed_noise.measure(state),
        "searches": [search_outcomes.summary_of(state, search) for search in state.searches.values()],
        "clips": {number: path for number, path in clips.items() if path.is_file()},
        "is_stopped": bool(next_step.stop_note(state)),
        "outcomes": outcomes,
        "scores": scores,
    }
