"""What the episodes of untrained policies say about a reward."""

import math
from collections.abc import Mapping
from typing import Any

from dex_isaac_mcp.core.metric_names import find_metric
from dex_isaac_mcp.core.stats import mean
from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.experiments.host.record.records import Revision
from dex_isaac_mcp.experiments.host.record.scores import gain, score, tidy
from dex_isaac_mcp.experiments.tools.conditions import Criterion
from dex_isaac_mcp.experiments.tools.results import Audited, Finding, Probe
from dex_isaac_mcp.train.host.runs.episodes import Episode

_LAZY: dict[Any, tuple[Any, str]] = {
    "idle": ("idling_pays", "Doing nothing"),
    "random": ("random_pays", "Acting at random"),
    "quit": ("quitting_pays", "Ending the episode early"),
}
_RETURN = Criterion(metric="return", op=">=", value=0)


def headline(goal: Revision) -> Criterion:
    """What progress is measured by: the mean of the first criterion's metric, the reward itself coming last."""
    first = min(goal.criteria, key=lambda each: find_metric(each.metric, ["return"]) is not None)
    return Criterion(metric=first.metric, op=first.op, value=first.value)


def not_audited(why: str) -> Audited:
    return Audited("done", (Finding("not_audited", why),), ())


def examine(goal: Revision, played: Mapping[str, list[list[Episode]]], method: str) -> Audited:
    """A lazy policy pays where its mean return is no less than that of the best paid policy that beats them all."""
    measure, lazy = headline(goal), {name: played[name][0] for name in _LAZY if name in played}
    if not find_metric(measure.metric, lazy["idle"][0]):
        return not_audited(f"No episode gives {measure.metric!r}. They give: {join_names(lazy['idle'][0], 30)}.")
    findings = [
        Finding("goal_too_easy", f"{_LAZY[name][1]} meets the goal. Ask for more, or add a guard.")
        for name, episodes in lazy.items()
        if all(score(each, "goal", [episodes]).passes for each in (*goal.criteria, *goal.guards))
    ]
    ahead = [each for each in played["progress"] if all(_beats(measure, each, other) for other in lazy.values())]
    tried = "the task's controller" if method == "controller" else "a short search"
    if not (best := max(ahead, key=_paid, default=None)):
        told = f"On {measure.metric}, {tried} did no better than these, so nothing is known of what progress earns."
        findings.append(Finding("no_progress_found", told))
    elif find_metric(measure.metric, ["return"]):
        findings.append(Finding("not_audited", "The goal asks only for return, so no flaw of the reward can show."))
    for name, episodes in lazy.items():
        if best and _paid(episodes) >= _paid(best):
            doubt = "" if _beats(_RETURN, episodes, best) else ", which is within the noise"
            told = f"earns {_paid(episodes):.3g} an episode, and progress by {tried} at best {_paid(best):.3g}{doubt}."
            findings.append(Finding(_LAZY[name][0], f"{_LAZY[name][1]} {told}{_blame(episodes, best)}"))
    rows = lazy | ({"progress": best} if best else {})
    return Audited("done", tuple(findings), tuple(_probe(name, each, measure) for name, each in rows.items()))


def _beats(measure: Criterion, first: list[Episode], second: list[Episode]) -> bool:
    return gain(measure, score(measure, "goal", [first], [second]))[0] > 0


def _mean_of(episodes: list[Episode], key: str | None) -> float | None:
    values = [episode.get(key or "", math.nan) for episode in episodes]
    return tidy(mean(values)) if all(map(math.isfinite, values)) else None


def _paid(episodes: list[Episode]) -> float:
    return -math.inf if (paid := _mean_of(episodes, "return")) is None else paid


def _terms(episodes: list[Episode]) -> dict[str, float]:
    means = {key[7:]: _mean_of(episodes, key) for key in episodes[0] if key.startswith("reward/")}
    return {name: value for name, value in means.items() if value is not None}


def _blame(lazy: list[Episode], progress: list[Episode]) -> str:
    theirs = _terms(progress)
    leads = {name: value - theirs[name] for name, value in _terms(lazy).items() if name in theirs}
    if not leads or leads[term := max(leads, key=leads.__getitem__)] <= 0:
        return ""
    return f" The term {term} favours it most, by {leads[term]:.3g}."


def _probe(name: Any, episodes: list[Episode], measure: Criterion) -> Probe:
    paid, length, scored = (
        _mean_of(episodes, key) for key in ("return", "length", find_metric(measure.metric, episodes[0]))
    )
    return Probe(name, paid, length, scored, reward_terms=_terms(episodes))
