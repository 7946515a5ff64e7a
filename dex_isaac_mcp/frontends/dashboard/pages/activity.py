"""The Activity page: what has been called, by which client, and how it ended."""

import os
from collections.abc import Callable
from itertools import islice
from typing import Any

from starlette.datastructures import QueryParams

from dex_isaac_mcp.frontends.dashboard.pages.paging import row_limit
from dex_isaac_mcp.host.activity import ActivityLog, picture_path
from dex_isaac_mcp.protocol.mailbox import Record
from dex_isaac_mcp.settings import Settings


def activity(query: QueryParams, settings: Settings) -> dict[str, Any]:
    """`find` keeps the calls that have that text in their client, tool, arguments or outcome."""
    wanted, limit = query.get("find", "").casefold(), row_limit(query)

    def matches(call: Record) -> bool:
        texts = (call["client"], call["tool"], *call["args"].values(), call.get("text") or call.get("values") or "")
        is_hidden = query.get("only") == "failed" and call.get("ok") is not False
        return not is_hidden and any(wanted in text.casefold() for text in texts)

    calls = latest_calls(settings, limit + 1, matches)
    return {"calls": calls[:limit], "limit": limit, "has_more": len(calls) > limit}


def latest_calls(
    settings: Settings, count: int, matches: Callable[[Record], bool] = bool, among: int | None = None
) -> list[Record]:
    """The latest calls that match, each with its `state` and the path of its `picture`.

    Args:
        among: How many of the latest calls to look through. By default, all that are on record.
    """
    calls = islice(filter(matches, islice(ActivityLog(settings).calls(), among)), count)
    return [{**call, "state": _state_of(call), "picture": picture_path(settings, call)} for call in calls]


def _state_of(call: Record) -> str:
    """A call with no ending is `running` while its client's process lives, and `interrupted` after that."""
    if "ok" in call:
        return "answered" if call["ok"] else "failed"
    try:
        os.kill(call["pid"], 0)
    except OSError:
        return "interrupted"
    return "running"
