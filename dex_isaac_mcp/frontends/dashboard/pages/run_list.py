"""The Runs page: every run with its state, and the curves of those that are ticked."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from starlette.datastructures import QueryParams

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.frontends.dashboard.pages.curves import curves_of, overlaid_chart
from dex_isaac_mcp.frontends.dashboard.pages.paging import row_limit
from dex_isaac_mcp.frontends.dashboard.pages.run import find_run
from dex_isaac_mcp.frontends.dashboard.pages.run_summary import RunSummary, summarise_run
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.train.host.runs import sessions
from dex_isaac_mcp.train.host.runs.store import Run, Store

_TICKED_AT_FIRST = 3

# A run whose job has exited does not change, so it is read once. The key is its folder and its exit file's time.
_ended: dict[tuple[Path, int], RunSummary] = {}


def all_rows(settings: Settings) -> list[RunSummary]:
    """Every run, newest first. A steerable script that has logged nothing else counts as a run too."""
    store = Store(settings)
    rows = [row for name in store.started_names() if (row := _started_row(store, name))]
    claimed = {row.run.log_dir for row in rows}
    others = {run.log_dir: run for run in store.from_elsewhere()}
    for folder in sessions.owners_outside_runs(store):
        others.setdefault(folder, store.run_from_elsewhere(folder))
    rows += [_other_row(run, store) for folder, run in others.items() if folder not in claimed]
    return sorted(rows, key=lambda row: row.started, reverse=True)


def read_ahead(settings: Settings) -> None:
    """Read the runs before a browser asks for them."""
    with suppress(WorkbenchError, OSError):
        all_rows(settings)


def run_list(query: QueryParams, settings: Settings) -> dict[str, Any]:
    """`find` and `state` filter the list, and each `show` names a run whose curve is drawn."""
    rows = all_rows(settings)
    wanted, state, limit = query.get("find", "").casefold(), query.get("state"), row_limit(query)
    matching = [
        row
        for row in rows
        if wanted in f"{row.run.name} {row.task} {row.robot}".casefold() and state in (None, "", row.state)
    ]
    first = sorted(matching, key=lambda row: not row.is_alive)[:_TICKED_AT_FIRST]
    has_chosen = "ticked" in query or "show" in query
    return {
        "rows": matching[:limit],
        "matching": len(matching),
        "total": len(rows),
        "limit": limit,
        "states": Counter(row.state for row in rows),
        "has_chosen": has_chosen,
        "shown": query.getlist("show") if has_chosen else [row.run.name for row in first],
    }


def overlay(query: QueryParams, settings: Settings) -> dict[str, Any]:
    """One `metric` of the runs in `show`. Their steps mean the same only if all come from the same kind of log."""
    names = list(dict.fromkeys(query.getlist("show")))
    runs, notes = [], []
    for name in names[: limits.PLOTTED_RUNS]:
        try:
            runs.append(find_run(name, settings))
        except WorkbenchError as error:
            notes.append(str(error))
    if len(names) > limits.PLOTTED_RUNS:
        notes.append(f"Only the first {limits.PLOTTED_RUNS} of the ticked runs are drawn.")
    from_session = all(run.session_folder() for run in runs)
    curves = {run.name: curves_of(run, settings, from_session) for run in runs}
    chart, metrics = overlaid_chart(curves, query.get("metric"))
    if not from_session and len(runs) > 1:
        notes.append("Steps are as each trainer logs them, which may be iterations in one and env steps in another.")
    return {"chart": chart, "metrics": metrics, "notes": notes}


def _started_row(store: Store, name: str) -> RunSummary | None:
    """None for a run that was deleted just now. One that cannot be read must not hide the others."""
    folder = store.runs_dir / name
    key = None
    with suppress(OSError):
        key = folder, (folder / supervisor.EXIT).stat().st_mtime_ns
    if key in _ended:
        return _ended[key]
    try:
        row = summarise_run(store.find(name), store)
    except (WorkbenchError, OSError) as error:
        return RunSummary(Run(name, None), "unreadable", str(error)) if folder.exists() else None
    if key and not row.is_alive and row.state != "unknown":
        _ended[key] = row
    return row


def _other_row(run: Run, store: Store) -> RunSummary:
    try:
        return summarise_run(run, store)
    except (WorkbenchError, OSError) as error:
        return RunSummary(run, "unreadable", str(error))
