"""The first page: a little of each of the others, or for an empty home, how to begin."""

from typing import Any

from starlette.datastructures import QueryParams

from dex_isaac_mcp.frontends.dashboard.pages import activity, goals, robots, run_list
from dex_isaac_mcp.settings import Settings

_ROWS = 5


def overview(query: QueryParams, settings: Settings) -> dict[str, Any]:
    """Runs that are under way come first."""
    runs = sorted(run_list.all_rows(settings), key=lambda row: not row.is_alive)
    return {
        "simulators": robots.simulators(settings),
        "runs": runs[:_ROWS],
        "run_count": len(runs),
        "goals": goals.goal_rows(settings, _ROWS),
        "calls": activity.latest_calls(settings, _ROWS),
    }
