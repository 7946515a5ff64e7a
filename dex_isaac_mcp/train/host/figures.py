"""The handlers of train_plot and train_compare."""

import hashlib
import re

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.task_names import TASK_FILE, without_folder
from dex_isaac_mcp.core.metric_names import find_metric
from dex_isaac_mcp.core.rounding import significant_or_none
from dex_isaac_mcp.core.stats import mean, trend
from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, join_names
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.train.host import ranking
from dex_isaac_mcp.train.host.metrics.history import History, no_scalars_error
from dex_isaac_mcp.train.host.plotting import draw_panels
from dex_isaac_mcp.train.host.plotting import line_of as line_of
from dex_isaac_mcp.train.host.runs import rollbacks
from dex_isaac_mcp.train.host.runs.store import GIT_DIFF, Run
from dex_isaac_mcp.train.host.service import Runs
from dex_isaac_mcp.train.host.worker_requests import CompareParameters, PlotLine, PlotPanel, RunParameters
from dex_isaac_mcp.train.tools.metrics import (
    CompareRuns,
    CurveSummary,
    Difference,
    Plot,
    RunComparison,
    RunPlot,
    SeedGroup,
)

_DIGITS = 6
_MOST_DIFFERENCES = 40
_MOST_ATTEMPTS_DRAWN = 8
_MOST_NON_FINITE_TAGS = 3
_TAGS_OF_AN_UNKNOWN_LOG = 6
# Beside the reward: success, episode length, value loss, policy loss and exploration, as each library spells them.
_MAIN_TAGS = (
    r"success_rate$",
    r"episode.*(length|timesteps \(mean\))$|ep_len_mean|episode_lengths/iter",
    r"value.?(loss|function)|loss/value|c_loss",
    r"policy.*(loss)|surrogate|a_loss",
    r"standard deviation|std$|entropy$",
)
_LAUNCH_KEYS = ("task", "profile", "num_envs", "max_iterations", "checkpoint", "fine_tune", "extra_args", "device")


def plot(command: Plot, call: Call) -> RunPlot:
    """Draw one panel for each of a run's chosen tags, and sum up each curve."""
    runs = Runs(call)
    run = runs.find(command.run_name)
    history = runs.history(run)
    tags = list(dict.fromkeys(tag for pattern in command.tags for tag in history.matching(pattern)))
    tags = tags or main_tags(history)
    warnings = log_warnings(history, tags[0])
    if len(tags) > limits.PANELS:
        warnings.append(f"Only the first {limits.PANELS} of the {len(tags)} matching tags are plotted.")
        tags = tags[: limits.PANELS]
    if changed := run.steering().get("changed"):
        warnings.append(f"{join_names(changed, 3)} changed while it ran. The plot of live_metrics marks when.")
    panels = []
    for tag in tags:
        replaced = [line_of("", attempt) for attempt in history.attempts(tag)[-_MOST_ATTEMPTS_DRAWN:-1]]
        panels.append(PlotPanel(tag, [_line(run, history, tag)], replaced=replaced))
    image = draw_panels(Context(call), run.name, panels)
    curves = [_summarise_curve(run, history, tag) for tag in tags]
    return RunPlot(image.path, curves, warnings=warnings, png_base64=image.png_base64)


def compare(command: CompareRuns, call: Call) -> RunComparison:
    """Draw one metric of several runs together, rank them where that is fair, and list what differs between them."""
    runs = Runs(call)
    context = Context(call)
    compared = [runs.find(name) for name in command.run_names]
    if len({run.name for run in compared}) < len(compared):
        raise BadArgumentError("`run_names` has the same run twice", "Give each run once.")
    curves = []
    lines = []
    warnings = []
    is_by_curve = command.by == "curve"
    for run in compared:
        history = runs.history(run)
        try:
            tag = history.tag(command.tag if is_by_curve else find_metric(command.tag or "success", history.pieces))
        except NotFoundError as error:
            warnings.append(f"{run.name} has no curve: {error}")
            continue
        curves.append(_summarise_curve(run, history, tag))
        lines.append(_line(run, history, tag))
        warnings += [f"{run.name}: {warning}" for warning in log_warnings(history, tag)]
    if is_by_curve and not curves:
        raise NotFoundError("none of the runs has logged the metric to compare", warnings[0])

    all_have_records = all(run.record for run in compared)
    parameters = context.run_worker(CompareParameters([_parameters_of(run, all_have_records) for run in compared]))
    differences = parameters.differences
    warnings += parameters.warnings
    if len(differences) > _MOST_DIFFERENCES:
        warnings.append(f"{_MOST_DIFFERENCES} of {len(differences)} differences are shown.")
    tags = list(dict.fromkeys(curve.tag for curve in curves))
    by_seed = ranking.group_by_seed(compared, differences)
    if is_by_curve:
        verdict, groups = _rank_curves(curves, by_seed, _other_tasks(compared) + _other_scales(tags, differences))
    elif reasons := _other_tasks(compared):
        verdict, groups = f"The runs are not ranked, because they {reasons[0]}.", []
    else:
        evaluated = ranking.evaluate_alike(compared, by_seed, command, runs)
        warnings += evaluated.warnings
        groups = ranking.rank(by_seed, evaluated.values, evaluated.metric)
        ranked = ", ".join(map(ranking.describe_group, groups)) or "none"
        verdict = f"{evaluated.metric} in evaluation, highest first: {ranked}. {ranking.trust_in(groups, evaluated)}"
    if len(lines) > limits.PLOTTED_RUNS:
        place_in_group = {name: place for group in by_seed for place, name in enumerate(group)}
        lines = sorted(lines, key=lambda line: place_in_group[line.label])[: limits.PLOTTED_RUNS]
        warnings.append(f"Only {limits.PLOTTED_RUNS} of the curves are drawn, beginning with one of each setting.")
    image = draw_panels(context, "", [PlotPanel(" | ".join(tags), lines)])
    return RunComparison(
        image.path,
        curves,
        verdict=verdict,
        differences=differences[:_MOST_DIFFERENCES],
        groups=groups,
        warnings=warnings,
        png_base64=image.png_base64,
    )


def main_tags(history: History) -> list[str]:
    """Choose the reward, the usual signs of how training goes, and tags that became NaN or infinite."""
    tags = sorted(history.pieces, key=len)
    if not tags:
        raise no_scalars_error()
    wanted = [history.reward_tag()]
    for pattern in _MAIN_TAGS:
        wanted.append(next((tag for tag in tags if re.search(pattern, tag, re.IGNORECASE)), None))
    wanted += [tag for tag in tags if history.series(tag).non_finite][:_MOST_NON_FINITE_TAGS]
    chosen = list(dict.fromkeys(tag for tag in wanted if tag))
    if len(chosen) > 1:
        return chosen
    return list(dict.fromkeys([*chosen, *sorted(tags)]))[:_TAGS_OF_AN_UNKNOWN_LOG]


def log_warnings(history: History, tag: str) -> list[str]:
    """Say what damage, NaN, restarts and rollbacks mean for a reader of the curves."""
    faults = [fault for fault in (history.non_finite(), history.restart_warning(tag)) if fault]
    return [*history.problems, *faults, *rollbacks.explain(history.undone)]


def _line(run: Run, history: History, tag: str) -> PlotLine:
    return line_of(run.name, history.series(tag), history.rolled_back(tag))


def _summarise_curve(run: Run, history: History, tag: str) -> CurveSummary:
    """A curve that has NaN or infinity in its last tenth has no final value."""
    series = history.series(tag)
    values = series.finite().values
    last_tenth = max(1, len(series) // 10)
    ends_non_finite = bool(series.non_finite) and series.non_finite[-1] >= len(series) - last_tenth
    final = mean(values[-last_tenth:]) if series and not ends_non_finite else None
    return CurveSummary(
        run_name=run.name,
        tag=tag,
        points=len(series),
        last_step=(series or history.logged(tag)).steps[-1],
        final=significant_or_none(final, _DIGITS),
        min=significant_or_none(min(values, default=None), _DIGITS),
        max=significant_or_none(max(values, default=None), _DIGITS),
        trend=trend(values),
        recent_trend=trend(values[len(values) * 2 // 3 :]),
    )


def _other_tasks(runs: list[Run]) -> list[str]:
    """A reason not to rank the runs in any way. It completes a sentence that begins "the runs"."""
    task_files = [run.folder / TASK_FILE for run in runs if run.folder]
    if len({without_folder(run.record["task"]) for run in runs if run.record}) > 1:
        return ["are of different tasks"]
    if len({file.read_bytes() for file in task_files if file.exists()}) > 1:
        return ["are of task files that differ"]
    return []


def _other_scales(tags: list[str], differences: list[Difference]) -> list[str]:
    """Reasons not to rank the runs' curves, in the same form."""
    reasons = []
    if len(tags) > 1:
        reasons.append("are of different libraries, whose steps are in different units")
    weights_differ = any(re.search(r"reward.*(weight|scale)", difference.key) for difference in differences)
    if weights_differ and "reward" in tags[0].lower():
        reasons.append("weigh their rewards differently, so their reward curves are on different scales")
    return reasons


def _rank_curves(
    curves: list[CurveSummary], by_seed: list[list[str]], reasons_not_to_rank: list[str]
) -> tuple[str, list[SeedGroup]]:
    sentences = []
    for curve in curves:
        if curve.final is None:
            fault = "ends in NaN or infinity" if curve.points else "has only points that were rolled back"
            sentences.append(f"{curve.run_name} {fault}.")
    if reasons_not_to_rank:
        sentences.append(f"The curves are not ranked, because the runs {'; and '.join(reasons_not_to_rank)}.")
        sentences.append("Compare a measure that means the same in all, such as tag='success', or give by=evaluation.")
        return " ".join(sentences), []
    groups = ranking.rank(by_seed, {curve.run_name: [curve.final] for curve in curves if curve.final is not None})
    trends = {curve.run_name: curve.recent_trend for curve in curves}
    finals = []
    for group in groups:
        recent_trend = trends[group.run_names[0]]
        recently = "few points" if recent_trend == "too_short" else f"lately {recent_trend}"
        finals.append(ranking.describe_group(group) + ("" if group.interval else f" ({recently})"))
    sentences.append(f"Final values, highest first: {', '.join(finals) or 'none'}.")
    if len({curve.last_step for curve in curves}) > 1:
        sentences.append("The runs lasted different numbers of steps.")
    sentences.append(ranking.trust_in(groups))
    sentences.append("A training curve includes exploration noise. To rank the policies, give by=evaluation.")
    return " ".join(sentences), groups


def _parameters_of(run: Run, with_arguments: bool) -> RunParameters:
    """`with_arguments` includes those of train_start, which runs from elsewhere do not have."""
    launch: dict[str, object] = {key: run.record.get(key) for key in _LAUNCH_KEYS} if with_arguments else {}
    launch["seed"] = run.seed()
    launch["git_commit"] = (run.record.get("git") or {}).get("commit")
    for name, value in run.steering().get("changed", {}).items():
        launch[f"live.{name}"] = value
    diff = (run.folder / GIT_DIFF).read_bytes() if run.folder and (run.folder / GIT_DIFF).exists() else b""
    launch["git_diff"] = hashlib.sha256(diff).hexdigest()[:8] if diff else None
    return RunParameters(run.name, launch, run.parameter_files())
