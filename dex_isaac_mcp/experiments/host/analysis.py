"""Sums up a run's training log: what the reward was made of, how episodes ended, and where the run was heading."""

import re
from collections.abc import Iterable, Sequence

from dex_isaac_mcp.core.stats import mean, trend
from dex_isaac_mcp.experiments.tools.results import RunAnalysis
from dex_isaac_mcp.protocol.mailbox import CHANGES, Record
from dex_isaac_mcp.train.host.metrics.history import History
from dex_isaac_mcp.train.host.runs.episodes import Episode

_INTERVENTION_KINDS = (*CHANGES, "stop")
_TREND_TAGS = re.compile(r"(?i)Metrics/|episode_length$|timesteps \(mean\)$|standard deviation$|std$")
_MOST_ROWS = 10
_MOST_TRENDS = 6


def analyse(run_name: str, history: History, episodes: Sequence[Episode], events: Iterable[Record]) -> RunAnalysis:
    """Analyse a run. Reward shares and terminations are from the last tenth of its training.

    Args:
        episodes: Those of its evaluation. They give the terminations if training logged none.
        events: Those of its live session.
    """
    terminations = _recent_means(history, "Episode_Termination/")
    if not terminations and episodes and all("terminated" in episode for episode in episodes):
        ended_early = mean([episode["terminated"] for episode in episodes])
        terminations = {"terminated": ended_early, "time_out": 1 - ended_early}
    return RunAnalysis(
        run_name,
        reward_shares=_shares(_recent_means(history, "Episode_Reward/")),
        terminations=_shares(terminations),
        trends=_trends(history),
        interventions=_interventions(events),
    )


def _recent_means(history: History, group: str) -> dict[str, float]:
    """The mean over the last tenth of each tag in a group, by the rest of the tag."""
    series = {tag.partition(group)[2]: history.series(tag).finite().values for tag in history.pieces if group in tag}
    return {name: mean(values[-_tenth(values) :]) for name, values in series.items() if values}


def _shares(parts: dict[str, float]) -> dict[str, float]:
    """The largest parts, each divided by the sum of all the parts' magnitudes."""
    total = sum(map(abs, parts.values()))
    if not total:
        return {}
    largest = sorted(parts, key=lambda name: -abs(parts[name]))[:_MOST_ROWS]
    return {name: round(parts[name] / total, 3) + 0.0 for name in largest}  # Adding 0.0 turns -0.0 into 0.0.


def _trends(history: History) -> dict[str, str]:
    """How the reward and the other main tags moved. A tag that never changed is left out."""
    tags = [history.reward_tag(), *filter(_TREND_TAGS.search, sorted(history.pieces))]
    trends = {}
    for tag in dict.fromkeys(filter(None, tags)):
        values = history.series(tag).finite().values
        if len(set(values)) < 2:
            continue
        text = f"{mean(values[: _tenth(values)]):.3g} to {mean(values[-_tenth(values) :]):.3g}"
        last_third = trend(values[len(values) * 2 // 3 :])
        trends[tag] = text if last_third == "too_short" else f"{text}, lately {last_third}"
        if len(trends) == _MOST_TRENDS:
            break
    return trends


def _interventions(events: Iterable[Record]) -> tuple[str, ...]:
    lines = [
        f"Iteration {event['iteration']}, {event['kind']}: {event['what']}"[:300]
        for event in events
        if event["kind"] in _INTERVENTION_KINDS and event["by"] != "the curriculum"
    ]
    if len(lines) > _MOST_ROWS:
        return (*lines[:_MOST_ROWS], f"And {len(lines) - _MOST_ROWS} more.")
    return tuple(lines)


def _tenth(values: Sequence[float]) -> int:
    return max(1, len(values) // 10)
