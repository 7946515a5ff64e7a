"""The rules: Go or No-Go after a smoke run, and the verdict after a full one.

docs/guides/experiments.md gives them in words.
"""

import math
from typing import NamedTuple

from dex_isaac_mcp.core.metric_names import find_metric
from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.experiments.host.record.records import Cause, Revision
from dex_isaac_mcp.experiments.host.record.scores import Evaluations, Role, gain, in_words, score
from dex_isaac_mcp.experiments.tools.conditions import Criterion
from dex_isaac_mcp.experiments.tools.results import Score, Verdict

BY_CAUSE: dict[Cause, Verdict] = {
    "crash": "interrupted",
    "unmeasured": "interrupted",
    "infrastructure": "interrupted",
    "stopped": "interrupted",
    "nan": "falsified",
    "falsifier": "falsified",
    "worse": "inconclusive",
    "guard": "inconclusive",
}

OVERRULABLE = ("worse", "guard", "unmeasured")
SMOKE_EPISODES = 20

_USEFUL = 1 / 4  # Of the parent's distance to the goal.
# A smoke run is mostly luck, so it must be worse by both: this much of the parent's score, and of the goal's value.
_WORSE_THAN_PARENT, _WORSE_FOR_GOAL = 1 / 3, 1 / 20


class Judged(NamedTuple):
    criterion: Criterion
    now: Score
    before: Score | None

    @property
    def is_better(self) -> bool:
        """Beyond its interval. More of what both have enough of counts only for the goal's own criteria."""
        matters = self.now.role == "goal" or (self.now.passes and not self.held_before)
        return matters and gain(self.criterion, self.now)[0] > 0

    @property
    def is_worse(self) -> bool:
        return self.now.role == "goal" and not self.now.passes and gain(self.criterion, self.now)[1] < 0

    @property
    def held_before(self) -> bool:
        return bool(self.before and self.before.passes)


def judge(goal: Revision, expect: Criterion | None, own: Evaluations, parent: Evaluations | None) -> list[Judged]:
    asked: dict[Role, tuple[Criterion, ...]] = {"goal": goal.criteria, "guard": goal.guards}
    asked["expect"] = (expect,) if expect else ()
    return [
        Judged(each, score(each, role, own, parent), score(each, role, parent) if parent else None)
        for role, criteria in asked.items()
        for each in criteria
    ]


def gate(
    goal: Revision, expect: Criterion | None, own: Evaluations, parent: Evaluations | None
) -> tuple[Cause | None, str]:
    """The cause of a No-Go, or None for Go; and the reason."""
    rows = judge(goal, expect, own, parent)
    given = dict.fromkeys(key for episode in own[0] for key in episode)
    if absent := [row.criterion.metric for row in rows if not find_metric(row.criterion.metric, given)]:
        return "unmeasured", f"No episode gives {join_names(absent)}. They give: {join_names(given, 30)}."
    if not all(math.isfinite(episode.get("return", 0)) for episode in own[0]):
        return "nan", "A return is NaN or infinite in the evaluation."
    if tripped := [row for row in rows if row.now.role == "guard" and row.held_before and _surely_fails(row)]:
        return "guard", f"A guard that the parent held fails. {_said(tripped)}"
    headline = rows[0]
    if headline.before and headline.before.value is not None:
        slack = max(_WORSE_THAN_PARENT * abs(headline.before.value), _WORSE_FOR_GOAL * abs(headline.criterion.target))
        if not headline.now.passes and gain(headline.criterion, headline.now)[1] < -slack:
            return "worse", f"It is clearly worse than its parent was. {_said([headline])}"
    return None, _said([headline])


def verdict(rows: list[Judged], is_repeat: bool) -> tuple[Verdict, str]:
    """`is_repeat`: nothing was changed, so that a difference from the parent is luck."""
    goals = [row for row in rows if row.now.role == "goal"]
    guards = [row for row in rows if row.now.role == "guard" and not row.now.passes]
    missed = [row for row in rows if row.now.role == "expect" and not row.now.passes]
    if unknown := [row for row in rows if row.now.value is None]:
        return "inconclusive", _said(unknown)
    if any(map(_surely_fails, missed)):
        return "falsified", f"What it expected is ruled out. {_said(missed)}"
    if is_repeat or not rows[0].before:
        if all(row.now.passes for row in rows):
            return "validated", f"It meets the goal. {_said(goals)}"
        told = "It changes nothing" if is_repeat else "It has no evaluated parent to be compared with"
        return "inconclusive", f"{told}, and falls short. {_said([row for row in rows if not row.now.passes])}"
    if broken := [row for row in guards if row.held_before]:
        return "falsified", f"It breaks a guard that its parent held. {_said(broken)}"
    better, worse = [row for row in rows if row.is_better], [row for row in rows if row.is_worse]
    if worse:
        if better:
            return "inconclusive", f"It trades one thing for another. {_said(better + worse)}"
        return "falsified", f"It is worse than its parent. {_said(worse)}"
    if better and (short := guards + missed):
        return "inconclusive", f"It is better than its parent. {_said(better)} But it falls short here. {_said(short)}"
    if better:
        return "validated", f"It is better than its parent. {_said(better)}"
    lacking = [row for row in rows if row.now.role != "expect" and not row.held_before]
    if lacking and all(map(_is_of_no_use, lacking)):
        return "falsified", f"It closes less than a quarter of its parent's distance to the goal. {_said(lacking)}"
    return "inconclusive", f"It cannot be told from its parent: more episodes or seeds might. {_said(lacking or goals)}"


def _surely_fails(row: Judged) -> bool:
    return row.now.sure and not row.now.passes


def _is_of_no_use(row: Judged) -> bool:
    needed = _USEFUL * ((row.before and row.before.gap) or 0)
    return not row.now.passes and gain(row.criterion, row.now)[1] < needed


def _said(rows: list[Judged]) -> str:
    return "; ".join(dict.fromkeys(in_words(row.now) for row in rows)) + "."
