"""train_metrics."""

from dex_isaac_mcp.errors import BadArgumentError
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.train.host.metrics.history import NO_SCALARS, History, point, read_history, restarts
from dex_isaac_mcp.train.host.metrics.series import Series, attempts
from dex_isaac_mcp.train.host.runs import rollbacks
from dex_isaac_mcp.train.host.runs.store import Run, Store
from dex_isaac_mcp.train.tools.metrics import Attempt, GetMetrics, Points, Tags

_MOST_ATTEMPTS_LISTED = 20


def metrics(command: GetMetrics, call: Call) -> Tags | Points:
    run = Store(call.settings).find(command.run_name)
    history = history_of(run, Context(call))
    warnings = history.problems + [
        f"{name} ends in mid-record: it is being written, or was cut." for name in history.cut
    ]
    if not history.pieces:
        warnings.append(NO_SCALARS)
        if command.tag:
            return Points(run.name, command.tag, [], 0, warnings=warnings)
    if not command.tag:
        return Tags(run.name, sorted(history.pieces), warnings=warnings)
    tag = history.tag(command.tag)
    tries = list(attempts(history.pieces[tag]))
    if (command.attempt or 1) > len(tries):
        raise BadArgumentError(
            f"{tag!r} has {len(tries)} attempt(s)", "Give `attempt` from 1 to that, or leave it out."
        )
    series = tries[command.attempt - 1] if command.attempt else history.series(tag)
    undone = [] if command.attempt else history.rolled_back(tag)
    if not command.attempt:
        warnings += rollbacks.in_words(history.undone)
    if len(tries) > 1 and not command.attempt:
        warnings.append(restarts(tries))
    if series.odd:
        warnings.append(
            f"{len(series.odd)} value(s) are NaN or infinite, the first at step {series.steps[series.odd[0]]}."
        )
    points = [point(series, index) for index in series.thinned(command.max_points)]
    restarted = _extents(tries) if tries[1:] else None
    return Points(
        run.name, tag, points, len(series), attempts=restarted, rolled_back=_extents(undone), warnings=warnings
    )


def _extents(parts: list[Series]) -> list[Attempt]:
    return [Attempt(each.steps[0], each.steps[-1], len(each)) for each in parts[:_MOST_ATTEMPTS_LISTED]]


def history_of(run: Run, context: Context) -> History:
    return read_history(run, context.settings.cache, context.ask)
