"""The handler of live_metrics: summaries, curves and plots from a session's metrics.jsonl."""

import math
from bisect import bisect_right
from collections import defaultdict
from itertools import islice

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.rounding import significant_or_none
from dex_isaac_mcp.core.stats import mean, trend
from dex_isaac_mcp.errors import NotFoundError, choices_hint, short_repr
from dex_isaac_mcp.live.host.record import DIGITS, all_events, find_started_session
from dex_isaac_mcp.live.tools.record import GetLiveMetrics, LiveMetrics, MetricPoint, MetricSummary
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.protocol.mailbox import Record
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.train.host.metrics.names import match_metrics
from dex_isaac_mcp.train.host.metrics.series import Series, add_point
from dex_isaac_mcp.train.host.plotting import draw_panels, line_of
from dex_isaac_mcp.train.host.runs import rollbacks
from dex_isaac_mcp.train.host.runs.sessions import Session
from dex_isaac_mcp.train.host.worker_requests import PlotPanel

_CURVE_POINTS = 40
_VALUES_IN_MEAN = 10
_MOST_SUMMARIES = 64
_MOST_NAN_WARNINGS = 3


def metrics(command: GetLiveMetrics, call: Call) -> LiveMetrics:
    """Summarise the chosen metrics over the latest iterations, without those that a rollback undid."""
    session = find_started_session(command.run_name, call)
    rows = _latest_rows(session, command.last)
    if not rows:
        return LiveMetrics(session.name, [], summaries=[], warnings=["The run has not finished an iteration yet."])
    first, last = rows[0]["iteration"], rows[-1]["iteration"]
    logged = _series_by_name(rows)
    names = _select_names(command.names, logged)
    warnings = _nan_warnings(names, logged)

    changes = [
        (event["iteration"], event["kind"])
        for event in all_events(session)
        if event["kind"] in mailbox.CHANGES and first <= event["iteration"] < last
    ]
    changed_at = changes[-1][0] if changes else 0
    if changes:
        warnings.append(
            f"The run was last changed at iteration {changed_at}. `trend` and `mean` use only later values."
        )

    stretches = rollbacks.undone_spans(rollbacks.events_of(session.folder))
    stretches = [stretch for stretch in stretches if stretch.iterations[1] >= first]
    undone = [stretch.iterations for stretch in stretches]
    if stretches:
        warnings.append(
            f"A rollback undid {rollbacks.describe_spans(stretches)}, so what was logged in them is left out."
        )

    most = limits.PANELS if command.plot else _MOST_SUMMARIES
    if len(names) > most:
        warnings.append(f"Only {most} of {len(names)} metrics are shown. Use `names` to choose others.")
    shown = {name: logged[name].without(undone) for name in names[:most]}

    path, png = None, None
    if command.plot:
        panels = []
        for name, series in shown.items():
            line = line_of(session.name, series, [logged[name].between(*span) for span in undone])
            panels.append(PlotPanel(name, [line], x_label="iteration", marks=changes))
        path, png = draw_panels(Context(call), session.name, panels)
    return LiveMetrics(
        run_name=session.name,
        iterations=[first, last],
        iteration=last,
        env_steps=rows[-1].get("env_steps"),
        summaries=[_summarise(name, series, changed_at) for name, series in shown.items()],
        points=_curve(shown[names[0]], rows) if len(names) == 1 else None,
        path=path,
        warnings=warnings,
        png_base64=png,
    )


def _latest_rows(session: Session, count: int) -> list[Record]:
    """The rows of the last `count` iterations, oldest first."""
    newest_first = (row for row in mailbox.rows_backwards(session.folder / mailbox.METRICS) if "metrics" in row)
    return list(islice(newest_first, count))[::-1]


def _series_by_name(rows: list[Record]) -> dict[str, Series]:
    pieces = defaultdict[str, list[Series]](list)
    for row in rows:
        for name, value in row["metrics"].items():
            add_point(pieces[name], row["iteration"], math.nan if value is None else value)
    return {name: series[-1] for name, series in pieces.items()}


def _select_names(patterns: tuple[str, ...], logged: dict[str, Series]) -> list[str]:
    """The metrics that match the patterns; or without any, all of them, with the main ones first."""
    if patterns:
        return list(dict.fromkeys(name for pattern in patterns for name in _matching_names(pattern, logged)))
    return sorted(
        logged, key=lambda name: (not name.startswith("mean_"), not name.endswith("Metrics/success_rate"), name)
    )


def _matching_names(pattern: str, logged: dict[str, Series]) -> list[str]:
    matches = match_metrics(pattern, logged)
    if not matches:
        message = f"no metric matches {short_repr(pattern)} in the iterations that were read"
        raise NotFoundError(message, choices_hint(pattern, logged, "metrics", 30))
    return matches


def _nan_warnings(names: list[str], logged: dict[str, Series]) -> list[str]:
    warnings = []
    for name in names:
        series = logged[name]
        if series.non_finite:
            warnings.append(f"{name} was NaN or infinite at iteration {series.steps[series.non_finite[-1]]}.")
    return warnings[:_MOST_NAN_WARNINGS]


def _curve(series: Series, rows: list[Record]) -> list[MetricPoint]:
    env_steps = {row["iteration"]: row.get("env_steps") for row in rows}
    points = []
    for index in series.thinned(_CURVE_POINTS):
        iteration = series.steps[index]
        value = significant_or_none(series.values[index], DIGITS)
        points.append(MetricPoint(step=iteration, iteration=iteration, env_steps=env_steps[iteration], value=value))
    return points


def _summarise(name: str, series: Series, changed_at: int) -> MetricSummary:
    since_change = series.values[bisect_right(series.steps, changed_at) :]
    recent_mean = mean(since_change[-_VALUES_IN_MEAN:]) if since_change else None
    latest = series.values[-1] if series else None
    return MetricSummary(
        name,
        significant_or_none(latest, DIGITS),
        significant_or_none(recent_mean, DIGITS),
        trend(list(filter(math.isfinite, since_change))),
    )
