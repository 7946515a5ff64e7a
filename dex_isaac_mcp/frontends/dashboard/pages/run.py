"""The page of one run: its state, its curves with each change marked, its robot, clips, knobs, events and log."""

import os
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from starlette.datastructures import QueryParams

from dex_isaac_mcp.errors import BadArgumentError
from dex_isaac_mcp.frontends.dashboard.pages.curves import Chart, Curves, curves_of
from dex_isaac_mcp.frontends.dashboard.pages.run_summary import summarise_run
from dex_isaac_mcp.host.activity import verdict_of
from dex_isaac_mcp.live.host import record
from dex_isaac_mcp.live.host.watching import diagnose
from dex_isaac_mcp.live.tools.record import GetLiveStatus
from dex_isaac_mcp.live.tools.watching import Diagnose, Diagnosis
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.train.host.runs import sessions
from dex_isaac_mcp.train.host.runs.store import ONLINE, Run, Store
from dex_isaac_mcp.train.host.service import Runs

_LOG_LINES = 60
_CLIPS_SHOWN = 4
_EVALUATIONS_SHOWN = 3
_EVENTS_SHOWN = 100
_EVENTS_LEFT_OUT = ("look", "diagnose", "recovered")


def find_run(name: str, settings: Settings) -> Run:
    """Find a run in the logs folder. One on W&B would be read over the network."""
    if not name or name.startswith(ONLINE):
        raise BadArgumentError("the dashboard shows only runs in the logs folder", "Choose one from the list of runs.")
    return Store(settings).find(name)


def run_page(query: QueryParams, settings: Settings) -> dict[str, Any]:
    """The run `name`. `metric` adds a chart, and `source=log` draws the trainer's own log in place of the session's."""
    run = find_run(query.get("name", ""), settings)
    store, call = Store(settings), Call(settings)
    summary = summarise_run(run, store)
    session = sessions.of_run(run, settings) if run.session_folder() else None
    events = record.all_events(session) if session else []
    changes = [event for event in events if event["kind"] in mailbox.CHANGES]
    for number, event in enumerate(changes, 1):
        event["number"] = number
    curves = curves_of(run, settings, from_session=query.get("source") != "log")
    is_known = session and summary.state != "unknown"
    return {
        "summary": summary,
        "live": record.status(GetLiveStatus(run_name=str(session.folder)), call) if session and is_known else None,
        "knobs": list(filter(record.is_changeable, record.read_knobs(session))) if session else [],
        "events": [event for event in events if event["kind"] not in _EVENTS_LEFT_OUT][-_EVENTS_SHOWN:],
        "curves": curves,
        "charts": _charts(curves, query.get("metric"), changes if curves.x_label == "iteration" else []),
        "saves": mailbox.checkpoints(session.folder) if session else {},
        "has_checkpoints": bool(run.checkpoints()),
        "evaluations": _evaluations(run, store),
        "clips": _clips(run, store),
        "trace": trace.name if (trace := _latest_trace(run)) else None,
        "log": Runs(call).output(run, _LOG_LINES) if run.folder else None,
    }


def diagnosis(query: QueryParams, settings: Settings) -> dict[str, Any]:
    """The diagnosis of the last trace that anyone had the run `name` record."""
    trace = _latest_trace(find_run(query.get("name", ""), settings))
    if not trace:
        return {"diagnosis": None}
    return {"diagnosis": _diagnosed(trace, settings), "iteration": trace.name.split("-")[1]}


@lru_cache(maxsize=32)
def _diagnosed(trace: Path, settings: Settings) -> Diagnosis:
    return diagnose(Diagnose(trace=str(trace)), Call(settings))


def _latest_trace(run: Run) -> Path | None:
    session = run.session_folder()
    traces = session.glob(f"{mailbox.MEDIA}/trace-*-*.npz") if session else ()
    return max(traces, key=lambda path: path.stat().st_mtime, default=None)


def _charts(curves: Curves, chosen: str | None, changes: list[mailbox.Record]) -> list[Chart]:
    terms = curves.reward_terms()
    main = [metric for metric in curves.main if metric not in terms]
    metrics = dict.fromkeys(metric for metric in (*main, chosen) if metric in curves.series)
    charts = [curves.chart(metric, {metric: "latest"}) for metric in metrics if metric]
    if terms:
        charts.insert(min(len(main), 2), curves.chart("Reward by term", terms))
    marks = [{key: event.get(key) for key in ("number", "iteration", "kind", "what", "why")} for event in changes]
    return [{**chart, "marks": marks} for chart in charts]


def _evaluations(run: Run, store: Store) -> list[mailbox.Record]:
    """The latest results of train_eval, newest first."""
    paths = sorted(store.evals_of(run).glob("eval-*/result.json"), key=os.path.getmtime, reverse=True)
    results = (result for result in map(mailbox.read, paths) if "metrics" in result)
    return [{**result, "verdict": verdict_of(result)} for result in islice(results, _EVALUATIONS_SHOWN)]


def _clips(run: Run, store: Store) -> list[tuple[Path, str]]:
    """The latest clips, each with its caption: of the training as it went, and of checkpoints."""
    clips = [(path, "A checkpoint, without exploration") for path in store.evals_of(run).glob("*/clip.gif")]
    if session := run.session_folder():
        for path in (session / mailbox.MEDIA).rglob("iteration_*.gif"):
            iteration = path.stem.removeprefix("iteration_").partition("-")[0].lstrip("0")
            clips.append((path, f"Training at iteration {iteration or 0}"))
    dated = []
    for clip in clips:
        with suppress(OSError):  # The run thins out its progress clips.
            dated.append((clip[0].stat().st_mtime, clip))
    return [clip for _, clip in sorted(dated, reverse=True)[:_CLIPS_SHOWN]]
