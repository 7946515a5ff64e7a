"""What a run's log says of how it went: what the reward was made of, how episodes ended, and where it was heading."""

import re
from collections.abc import Iterable, Sequence

from dex_isaac_mcp.core.stats import mean, trend
from dex_isaac_mcp.errors import NotFoundError
from dex_isaac_mcp.experiments.tools.conditions import StopCondition
from dex_isaac_mcp.experiments.tools.results import Analysis
from dex_isaac_mcp.protocol.mailbox import CHANGES, Record
from dex_isaac_mcp.train.host.metrics.history import History
from dex_isaac_mcp.train.host.runs.episodes import Episode

_INTERVENTIONS = (*CHANGES, "stop")
_FOLLOWED = re.compile(r"(?i)Metrics/|episode_length$|timesteps \(mean\)$|standard deviation$|std$")
_MOST_ROWS, _MOST_TRENDS = 10, 6
_POINTS_IN_A_ROW = 3


def analyse(name: str, history: History, episodes: Sequence[Episode], events: Iterable[Record]) -> Analysis:
    """Shares and terminations are of the last tenth of training. Without a log of those, the evaluation tells."""
    terms, endings = _lately(history, "Episode_Reward/"), _lately(history, "Episode_Termination/")
    if not endings and episodes and all("terminated" in each for each in episodes):
        early = mean([each["terminated"] for each in episodes])
        endings = {"terminated": early, "time_out": 1 - early}
    tags = dict.fromkeys([*filter(None, [history.reward_tag()]), *filter(_FOLLOWED.search, sorted(history.pieces))])
    changes = [row for row in events if row["kind"] in _INTERVENTIONS and row["by"] != "the curriculum"]
    told = [f"Iteration {row['iteration']}, {row['kind']}: {row['what']}"[:300] for row in changes]
    return Analysis(
        name,
        reward_shares=_shares(terms),
        terminations=_shares(endings),
        trends=dict([(tag, words) for tag in tags if (words := _course(history, tag))][:_MOST_TRENDS]),
        interventions=(*told[:_MOST_ROWS], *[f"And {len(told) - _MOST_ROWS} more."] * (len(told) > _MOST_ROWS)),
    )


def tripped(wire: StopCondition, history: History) -> str | None:
    """In words. One point may be noise, so it takes a few in a row."""
    try:
        series = history.series(tag := history.tag(wire.test.metric))
    except NotFoundError:
        return None
    streak = 0
    for step, value in zip(series.steps, series.values, strict=True):
        streak = streak + 1 if step >= wire.after and wire.test.holds_for(value) else 0
        if streak == _POINTS_IN_A_ROW:
            return f"{tag} was {value:.4g} at step {step}"
    return None


def _lately(history: History, group: str) -> dict[str, float]:
    values = {tag.partition(group)[2]: history.series(tag).finite().values for tag in history.pieces if group in tag}
    return {name: mean(each[-max(1, len(each) // 10) :]) for name, each in values.items() if each}


def _shares(parts: dict[str, float]) -> dict[str, float]:
    whole, largest = sum(map(abs, parts.values())), sorted(parts, key=lambda name: -abs(parts[name]))
    return {name: round(parts[name] / whole, 3) + 0.0 for name in largest[:_MOST_ROWS] if whole}


def _course(history: History, tag: str) -> str | None:
    """None for what never changed."""
    if len(set(values := history.series(tag).finite().values)) < 2:
        return None
    tenth, recent = max(1, len(values) // 10), trend(values[len(values) * 2 // 3 :])
    return f"{mean(values[:tenth]):.3g} to {mean(values[-tenth:]):.3g}" + f", lately {recent}" * (recent != "too_short")
