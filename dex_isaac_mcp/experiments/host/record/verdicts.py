"""The rules: Go or No-Go after a smoke run, and the verdict after a full one.

docs/guides/experiments.md gives them in words.
"""

import math
from typing import NamedTuple

from dex_isaac_mcp.core.metric_names import find_metric
from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.experiments.host.record.records import Cause, Revision
from dex_isaac_mcp.experiments.host.record.scores import Evaluations, Improvement, describe_score, improvement, score
from dex_isaac_mcp.experiments.tools.conditions import Criterion
from dex_isaac_mcp.experiments.tools.results import Role, Score, Verdict

# The verdict of an experiment that ended before its full run was evaluated.
VERDICT_BY_CAUSE: dict[Cause, Verdict] = {
    "crash": "interrupted",
    "unmeasured": "interrupted",
    "infrastructure": "interrupted",
    "stopped": "interrupted",
    "nan": "falsified",
    "falsifier": "falsified",
    "worse": "inconclusive",
    "guard": "inconclusive",
}

OVERRULABLE_CAUSES = ("worse", "guard", "unmeasured")
SMOKE_EPISODES = 20

# A change is of no use if it cannot close this share of the parent's distance to the goal.
_USEFUL_SHARE = 1 / 4
# A smoke run is mostly luck, so to be a No-Go it must be worse by more than both of these.
_SHARE_OF_PARENTS_SCORE = 1 / 3
_SHARE_OF_TARGET = 1 / 20


class CriterionCheck(NamedTuple):
    """A criterion, with an experiment's score on it, and its parent's if that was evaluated."""

    criterion: Criterion
    score: Score
    parent_score: Score | None

    @property
    def role(self) -> Role:
        return self.score.role

    @property
    def passes(self) -> bool:
        return self.score.passes

    @property
    def parent_passed(self) -> bool:
        return bool(self.parent_score and self.parent_score.passes)

    @property
    def surely_fails(self) -> bool:
        return self.score.sure and not self.passes

    @property
    def improvement(self) -> Improvement:
        return improvement(self.criterion, self.score)

    @property
    def is_better(self) -> bool:
        """Whether it surely improved. A guard or `expect` counts only if it passes now and did not before."""
        matters = self.role == "goal" or (self.passes and not self.parent_passed)
        return matters and self.improvement.least > 0

    @property
    def is_worse(self) -> bool:
        """Whether it is one of the goal's criteria that fails, and surely got worse."""
        return self.role == "goal" and not self.passes and self.improvement.most < 0

    @property
    def gains_too_little(self) -> bool:
        """Whether it fails, and even the best end of its interval is no useful step towards the goal."""
        parent_gap = (self.parent_score and self.parent_score.gap) or 0
        return not self.passes and self.improvement.most < _USEFUL_SHARE * parent_gap


def check_criteria(
    goal: Revision, expect: Criterion | None, own: Evaluations, parent: Evaluations | None
) -> list[CriterionCheck]:
    """Score the goal's criteria, then its guards, then `expect`."""
    by_role: dict[Role, tuple[Criterion, ...]] = {
        "goal": goal.criteria,
        "guard": goal.guards,
        "expect": (expect,) if expect else (),
    }
    checks = []
    for role, criteria in by_role.items():
        for criterion in criteria:
            parent_score = score(criterion, role, parent) if parent else None
            checks.append(CriterionCheck(criterion, score(criterion, role, own, parent), parent_score))
    return checks


def smoke_decision(
    goal: Revision, expect: Criterion | None, own: Evaluations, parent: Evaluations | None
) -> tuple[Cause | None, str]:
    """Decide whether a smoke run may go on. Give the cause of a No-Go, or None for Go, and the reason in words."""
    checks = check_criteria(goal, expect, own, parent)
    reported = dict.fromkeys(key for episode in own[0] for key in episode)
    missing = [check.criterion.metric for check in checks if not find_metric(check.criterion.metric, reported)]
    if missing:
        return "unmeasured", (
            f"The evaluation of the smoke run does not report {join_names(missing)}, so it cannot be scored. "
            f"It reports: {join_names(reported, 30)}."
        )
    if not all(math.isfinite(episode.get("return", 0)) for episode in own[0]):
        return "nan", "An episode in the evaluation of the smoke run had a return that is NaN or infinite."
    broken_guards = [check for check in checks if check.role == "guard" and check.parent_passed and check.surely_fails]
    if broken_guards:
        return "guard", (
            "The smoke run clearly fails a guard that the parent passed, so the full run was not started. "
            + _scores_text(broken_guards)
        )
    first = checks[0]
    if first.parent_score and first.parent_score.value is not None:
        allowance = max(
            _SHARE_OF_PARENTS_SCORE * abs(first.parent_score.value), _SHARE_OF_TARGET * abs(first.criterion.target)
        )
        if not first.passes and first.improvement.most < -allowance:
            return "worse", (
                "The smoke run did clearly worse than the parent did, so the full run was not started. "
                + _scores_text([first])
            )
    return None, _scores_text([first])


def verdict(checks: list[CriterionCheck], is_repeat: bool) -> tuple[Verdict, str]:
    """Give the verdict on an experiment whose full run was evaluated, and the reason in words.

    Args:
        is_repeat: Nothing was changed, so any difference from the parent is luck.
    """
    if unmeasured := [check for check in checks if check.score.value is None]:
        reason = "It cannot be judged, because a metric was missing or not finite in at least one episode."
        return "inconclusive", f"{reason} {_scores_text(unmeasured)}"
    if ruled_out := [check for check in checks if check.role == "expect" and check.surely_fails]:
        return "falsified", f"The result that the proposal expected is ruled out. {_scores_text(ruled_out)}"
    if is_repeat or not checks[0].parent_score:
        return _verdict_against_goal(checks, is_repeat)
    return _verdict_against_parent(checks)


def _verdict_against_goal(checks: list[CriterionCheck], is_repeat: bool) -> tuple[Verdict, str]:
    failing = [check for check in checks if not check.passes]
    if not failing:
        criteria = [check for check in checks if check.role == "goal"]
        return "validated", f"It meets the goal. {_scores_text(criteria)}"
    if is_repeat:
        reason = "It changes nothing from its parent, so it tests no change."
    else:
        reason = "It has no evaluated parent to be compared with, so it only sets a baseline."
    return "inconclusive", f"{reason} It falls short on {_scores_text(failing)}"


def _verdict_against_parent(checks: list[CriterionCheck]) -> tuple[Verdict, str]:
    broken_guards = [check for check in checks if check.role == "guard" and check.parent_passed and not check.passes]
    if broken_guards:
        return "falsified", f"It breaks a guard that its parent passed. {_scores_text(broken_guards)}"

    better = [check for check in checks if check.is_better]
    worse = [check for check in checks if check.is_worse]
    if better and worse:
        return "inconclusive", (
            f"It trades one result for another. It is better than its parent on {_scores_text(better)} "
            f"It is worse on {_scores_text(worse)}"
        )
    if worse:
        return "falsified", f"It is worse than its parent on {_scores_text(worse)}"
    if better:
        reason = f"It is better than its parent on {_scores_text(better)}"
        if failing := [check for check in checks if check.role != "goal" and not check.passes]:
            return "inconclusive", (
                f"{reason} To be validated it must also pass every guard and `expect`, but it falls short on "
                + _scores_text(failing)
            )
        return "validated", reason

    parent_failed = [check for check in checks if check.role != "expect" and not check.parent_passed]
    if parent_failed and all(check.gains_too_little for check in parent_failed):
        return "falsified", (
            "The change helps too little, if at all: even at best, it closes less than a quarter of its parent's "
            f"distance to the goal. {_scores_text(parent_failed)}"
        )
    shown = parent_failed or [check for check in checks if check.role == "goal"]
    return "inconclusive", (
        f"These episodes do not show that it is better than its parent. {_scores_text(shown)} "
        "More episodes or more seeds might decide."
    )


def _scores_text(checks: list[CriterionCheck]) -> str:
    return "; ".join(dict.fromkeys(describe_score(check.score) for check in checks)) + "."
