"""The handler of train_metrics."""

from dex_isaac_mcp.errors import BadArgumentError
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.train.host.metrics.history import NO_SCALARS, point_at
from dex_isaac_mcp.train.host.metrics.series import Series
from dex_isaac_mcp.train.host.runs import rollbacks
from dex_isaac_mcp.train.host.service import Runs
from dex_isaac_mcp.train.tools.metrics import GetMetrics, MetricPoints, MetricTags, StepRange

_MOST_RANGES_LISTED = 20


def metrics(command: GetMetrics, call: Call) -> MetricTags | MetricPoints:
    """List a run's tags, or give the points of one."""
    runs = Runs(call)
    run = runs.find(command.run_name)
    history = runs.history(run)
    warnings = list(history.problems)
    warnings += [f"{file} ends in mid-record: it is still being written, or was cut off." for file in history.cut]
    if not history.pieces:
        warnings.append(NO_SCALARS)
        if command.tag:
            return MetricPoints(run.name, command.tag, [], 0, warnings=warnings)
    if not command.tag:
        return MetricTags(run.name, sorted(history.pieces), warnings=warnings)

    tag = history.tag(command.tag)
    attempts = history.attempts(tag)
    if command.attempt:
        if command.attempt > len(attempts):
            hint = f"Give `attempt` from 1 to {len(attempts)}, or leave it out."
            raise BadArgumentError(f"{tag!r} has only {len(attempts)} attempt(s)", hint)
        series = attempts[command.attempt - 1]
        rolled_back = []
    else:
        series = history.series(tag)
        rolled_back = history.rolled_back(tag)
        warnings += rollbacks.explain(history.undone)
        if restart := history.restart_warning(tag):
            warnings.append(restart)
    if series.non_finite:
        first_step = series.steps[series.non_finite[0]]
        warnings.append(f"{len(series.non_finite)} value(s) are NaN or infinite, the first at step {first_step}.")
    return MetricPoints(
        run.name,
        tag,
        points=[point_at(series, index) for index in series.thinned(command.max_points)],
        total_points=len(series),
        attempts=_step_ranges(attempts) if len(attempts) > 1 else None,
        rolled_back=_step_ranges(rolled_back),
        warnings=warnings,
    )


def _step_ranges(parts: list[Series]) -> list[StepRange]:
    return [StepRange(part.steps[0], part.steps[-1], len(part)) for part in parts[:_MOST_RANGES_LISTED]]
