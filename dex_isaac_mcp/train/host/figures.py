"""train_plot and train_compare."""

import hashlib
import re
from fnmatch import fnmatchcase
from typing import Any

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.rounding import significant_or_none
from dex_isaac_mcp.core.stats import mean, trend
from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, join_names
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.train.host.metrics.history import History, restarts
from dex_isaac_mcp.train.host.metrics.series import attempts
from dex_isaac_mcp.train.host.plotting import draw_panels
from dex_isaac_mcp.train.host.plotting import line_of as line_of
from dex_isaac_mcp.train.host.read_metrics import history_of
from dex_isaac_mcp.train.host.runs import rollbacks
from dex_isaac_mcp.train.host.runs.store import Run, Store
from dex_isaac_mcp.train.host.worker_requests import CompareParameters, Line, Panel, RunParameters
from dex_isaac_mcp.train.tools.metrics import Compare, Comparison, Curve, Difference, Plot, Plotted

_MOST_DIFFERENCES = 40
_MOST_ATTEMPTS_DRAWN = 8
_MAIN = (
    r"success_rate$",
    r"episode.*(length|timesteps \(mean\))$|ep_len_mean|episode_lengths/iter",
    r"value.?(loss|function)|loss/value|c_loss",
    r"policy.*(loss)|surrogate|a_loss",
    r"standard deviation|std$|entropy$",
)
_LAUNCH_KEYS = ("task", "profile", "num_envs", "max_iterations", "checkpoint", "fine_tune", "extra_args", "device")


def plot(command: Plot, call: Call) -> Plotted:
    context, run = Context(call), Store(call.settings).find(command.run_name)
    history = history_of(run, context)
    tags = list(dict.fromkeys(tag for each in command.tags for tag in _matching(each, history))) or _main(history)
    warnings = _caveats(history, tags[0]) + [f"Only {limits.PANELS} of {len(tags)} tags fit."] * (
        len(tags) > limits.PANELS
    )
    if changed := run.steering().get("changed"):
        warnings.append(f"{join_names(changed, 3)} changed while it ran. The plot of live_metrics marks when.")
    tags = tags[: limits.PANELS]
    panels = [
        Panel(tag, [line_of(run.name, history.series(tag), history.rolled_back(tag))], replaced=_replaced(history, tag))
        for tag in tags
    ]
    path, png = draw_panels(context, run.name, panels)
    return Plotted(path, [_curve(run.name, tag, history) for tag in tags], warnings=warnings, png_base64=png)


def compare(command: Compare, call: Call) -> Comparison:
    context, store = Context(call), Store(call.settings)
    runs = [store.find(name) for name in command.run_names]
    if len({run.name for run in runs}) < len(runs):
        raise BadArgumentError("a run is named twice", "Give different runs.")
    curves, lines, warnings = [], [], []
    for run in runs:
        history = history_of(run, context)
        try:
            tag = history.tag(command.tag)
        except NotFoundError as error:
            warnings.append(f"{run.name} has no curve: {error}")
            continue
        curves.append(_curve(run.name, tag, history))
        lines.append(line_of(run.name, history.series(tag), history.rolled_back(tag)))
        warnings += [f"{run.name}: {caveat}" for caveat in _caveats(history, tag)]
    if not curves:
        raise NotFoundError("none of the runs has that metric", warnings[0])
    tags = list(dict.fromkeys(curve.tag for curve in curves))
    unlike = ["are of different tasks"] * (len({run.record["task"] for run in runs if run.record}) > 1)
    unlike += ["are of different libraries, whose steps are in different units"] * (len(tags) > 1)
    differences = _differences(runs, context, warnings)
    if any(re.search(r"reward.*(weight|scale)", each.key) for each in differences) and "reward" in tags[0].lower():
        unlike.append("weigh their rewards differently, so their reward curves are on different scales")
    if len(differences) > _MOST_DIFFERENCES:
        warnings.append(f"{_MOST_DIFFERENCES} of {len(differences)} differences are shown.")
    path, png = draw_panels(context, "", [Panel(" | ".join(tags), lines)])
    return Comparison(
        path,
        curves,
        verdict=_verdict(curves, unlike),
        differences=differences[:_MOST_DIFFERENCES],
        warnings=warnings,
        png_base64=png,
    )


def _matching(pattern: str, history: History) -> list[str]:
    matches = [tag for tag in sorted(history.pieces) if fnmatchcase(tag.casefold(), pattern.casefold())]
    return matches if matches and pattern not in history.pieces else [history.tag(pattern)]


def _main(history: History) -> list[str]:
    tags = sorted(history.pieces, key=len)
    if not tags:
        history.tag(None)
    firsts = (next((tag for tag in tags if re.search(each, tag, re.IGNORECASE)), None) for each in _MAIN)
    odd = [tag for tag in tags if history.series(tag).odd][:3]
    chosen = list(dict.fromkeys(filter(None, [history.reward_tag(), *firsts, *odd])))
    return chosen if len(chosen) > 1 else list(dict.fromkeys([*chosen, *sorted(tags)]))[:6]


def _caveats(history: History, tag: str) -> list[str]:
    tries = list(attempts(history.pieces[tag]))
    faults = filter(None, [history.non_finite(), restarts(tries) if tries[1:] else None])
    return [*history.problems, *faults, *rollbacks.in_words(history.undone)]


def _curve(name: str, tag: str, history: History) -> Curve:
    """A curve that ends in NaN has no final value."""
    if not (series := history.series(tag)):
        return Curve(name, tag, 0, history.logged(tag).steps[-1], None, None, None, "too_short", "too_short")
    values, tenth = series.finite().values, max(1, len(series) // 10)
    final = None if series.odd and series.odd[-1] >= len(series) - tenth else mean(values[-tenth:])
    numbers = (final, min(values, default=None), max(values, default=None))
    final, low, high = (significant_or_none(each, 6) for each in numbers)
    recent = values[len(values) * 2 // 3 :]
    return Curve(name, tag, len(series), series.steps[-1], final, low, high, trend(values), trend(recent))


def _verdict(curves: list[Curve], unlike: list[str]) -> str:
    broken = "".join(
        f"{curve.run_name} {'ends in NaN or infinity' if curve.points else 'has only points that were rolled back'}. "
        for curve in curves
        if curve.final is None
    )
    if unlike:
        return (
            f"{broken}The curves are not ranked: the runs {'; and '.join(unlike)}. Compare a measure such as success."
        )
    ranked = sorted((curve for curve in curves if curve.final is not None), key=lambda curve: -(curve.final or 0))
    ends = ", ".join(f"{each.run_name} {each.final:.4g} (lately {each.recent_trend})" for each in ranked)
    lengths = " They ran for different numbers of steps." * (len({curve.last_step for curve in curves}) > 1)
    return (
        f"{broken}Final values, highest first: {ends.replace('lately too_short', 'few points') or 'none'}.{lengths} "
        "One run of each cannot tell a change from the luck of its seed: repeat with other seeds, and use train_eval."
    )


def _differences(runs: list[Run], context: Context, warnings: list[str]) -> list[Difference]:
    requests = []
    for run in runs:
        launch = {key: run.record.get(key) for key in _LAUNCH_KEYS} if all(each.record for each in runs) else {}
        launch |= {"seed": run.seed(), "git_commit": (run.record.get("git") or {}).get("commit")}
        launch |= {f"live.{name}": value for name, value in run.steering().get("changed", {}).items()}
        diff = run.folder and run.folder / "git.diff"
        launch["git_diff"] = (
            hashlib.sha256(diff.read_bytes()).hexdigest()[:8]
            if diff and diff.exists() and diff.stat().st_size
            else None
        )
        requests.append(RunParameters(run.name, launch, run.parameter_files()))
    reply = context.run_worker(CompareParameters(requests))
    warnings += reply.warnings
    return reply.differences


def _replaced(history: History, tag: str) -> list[Line]:
    return [line_of("", each) for each in list(attempts(history.pieces[tag]))[-_MOST_ATTEMPTS_DRAWN:-1]]


def draw(context: Context, title: str, panels: list[dict[str, Any]]) -> tuple[str, str]:
    """`plotting.draw_panels`, for callers that still give their panels as dicts."""
    typed = [Panel(panel["title"], panel["lines"], panel.get("x", "step"), panel.get("marks", ())) for panel in panels]
    return draw_panels(context, title, typed)
