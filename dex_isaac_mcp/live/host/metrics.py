"""live_metrics."""

import math
from bisect import bisect_right
from collections import defaultdict
from fnmatch import fnmatchcase
from itertools import islice

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.metric_names import find_metric
from dex_isaac_mcp.core.rounding import significant_or_none
from dex_isaac_mcp.core.stats import mean, trend
from dex_isaac_mcp.errors import NotFoundError, did_you_mean, join_names, short_repr
from dex_isaac_mcp.live.host.record import DIGITS, all_events, attached
from dex_isaac_mcp.live.tools.record import GetMetrics, Metrics, Summary
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.train.host.figures import draw, line_of
from dex_isaac_mcp.train.host.metrics.series import Series, add_point
from dex_isaac_mcp.train.host.runs import rollbacks
from dex_isaac_mcp.train.tools.runs import Point

_POINTS, _RECENT, _MOST_SUMMARIES = 40, 10, 64


def metrics(command: GetMetrics, call: Call) -> Metrics:
    session, pieces = attached(command.run_name, call), defaultdict[str, list[Series]](list)
    rows = [
        *islice(
            (row for row in mailbox.rows_backwards(session.folder / mailbox.METRICS) if "metrics" in row), command.last
        )
    ]
    if not rows:
        return Metrics(session.name, [], [], warnings=["It has not finished an iteration yet."])
    for row in reversed(rows):
        for name, value in row["metrics"].items():
            add_point(pieces[name], row["iteration"], math.nan if value is None else value)
    known, span = {name: each[-1] for name, each in pieces.items()}, [rows[-1]["iteration"], rows[0]["iteration"]]
    names = list(dict.fromkeys(name for each in command.names for name in _matching(each, known)))
    names = names or sorted(
        known, key=lambda name: (not name.startswith("mean_"), not name.endswith("Metrics/success_rate"), name)
    )
    marks = [(row["iteration"], row["kind"]) for row in all_events(session) if row["kind"] in mailbox.CHANGES]
    marks = [mark for mark in marks if span[0] <= mark[0] < span[1]]
    warnings = [
        f"{name} was NaN or infinite at iteration {known[name].steps[known[name].odd[-1]]}."
        for name in names
        if known[name].odd
    ][:3]
    if marks:
        warnings.append(
            f"`trend` begins at the latest change, at iteration {marks[-1][0]}. `mean` is of the last ten values since."
        )
    stretches = [
        each for each in rollbacks.undone(rollbacks.events_of(session.folder)) if each.iterations[1] >= span[0]
    ]
    undone = [each.iterations for each in stretches]
    if stretches:
        warnings.append(f"A rollback undid {rollbacks.spans(stretches)}, so what was logged in them is left out.")
    most = limits.PANELS if command.plot else _MOST_SUMMARIES
    warnings += [f"{most} of {len(names)} metrics are shown; `names` picks others."] * (len(names) > most)
    chosen, path, png = {name: known[name].without(undone) for name in names[:most]}, None, None
    if command.plot:
        lines = {
            name: line_of(session.name, each, [known[name].between(*part) for part in undone])
            for name, each in chosen.items()
        }
        panels = [{"title": name, "lines": [line], "x": "iteration", "marks": marks} for name, line in lines.items()]
        path, png = draw(Context(call), session.name, panels)
    only = chosen[names[0]] if len(names) == 1 else Series()
    points = [
        Point(only.steps[index], significant_or_none(only.values[index], DIGITS)) for index in only.thinned(_POINTS)
    ]
    summaries = [_summary(name, each, marks[-1][0] if marks else 0) for name, each in chosen.items()]
    return Metrics(session.name, span, summaries, points=points, path=path, warnings=warnings, png_base64=png)


def _matching(pattern: str, known: dict[str, Series]) -> list[str]:
    if name := find_metric(pattern, known):
        return [name]
    if not (found := [name for name in sorted(known) if fnmatchcase(name.casefold(), pattern.casefold())]):
        hint = f"{did_you_mean(pattern, known)}It has: {join_names(known, 30)}."
        raise NotFoundError(f"no metric matches {short_repr(pattern)} in these iterations", hint)
    return found


def _summary(name: str, series: Series, changed_at: int) -> Summary:
    values = series.values[bisect_right(series.steps, changed_at) :]
    level = mean(values[-_RECENT:]) if values else None
    latest = series.values[-1] if series else None
    return Summary(
        name,
        significant_or_none(latest, DIGITS),
        significant_or_none(level, DIGITS),
        trend([*filter(math.isfinite, values)]),
    )
