"""The verdicts of experiments stored in version 1 of the record, which keep the verdict that they were given.

These rules judge by 95% intervals, which with one seed are those of its episodes alone. No new experiment uses them.
"""

from dex_isaac_mcp.experiments.host.record.checks import CriterionCheck, scores_text
from dex_isaac_mcp.experiments.tools.results import Verdict

# A change is of no use if it cannot close this share of the parent's distance to the goal.
_USEFUL_SHARE = 1 / 4


def verdict(checks: list[CriterionCheck], is_repeat: bool) -> tuple[Verdict, str]:
    """Give the verdict on an experiment whose full run was evaluated, and the reason in words.

    Args:
        is_repeat: Nothing was changed, so any difference from the parent is luck.
    """
    if unmeasured := [check for check in checks if check.score.value is None]:
        reason = "It cannot be judged, because a metric was missing or not finite in at least one episode."
        return "inconclusive", f"{reason} {scores_text(unmeasured)}"
    if ruled_out := [check for check in checks if check.role == "expect" and check.surely_fails]:
        return "falsified", f"The result that the proposal expected is ruled out. {scores_text(ruled_out)}"
    if is_repeat or not checks[0].parent_score:
        return _verdict_against_goal(checks, is_repeat)
    return _verdict_against_parent(checks)


def _verdict_against_goal(checks: list[CriterionCheck], is_repeat: bool) -> tuple[Verdict, str]:
    failing = [check for check in checks if not check.passes]
    if not failing:
        criteria = [check for check in checks if check.role == "goal"]
        return "validated", f"It meets the goal. {scores_text(criteria)}"
    if is_repeat:
        reason = "It changes nothing from its parent, so it tests no change."
    else:
        reason = "It has no evaluated parent to be compared with, so it only sets a baseline."
    return "inconclusive", f"{reason} It falls short on {scores_text(failing)}"


def _verdict_against_parent(checks: list[CriterionCheck]) -> tuple[Verdict, str]:
    broken_guards = [check for check in checks if check.role == "guard" and check.parent_passed and not check.passes]
    if broken_guards:
        return "falsified", f"It breaks a guard that its parent passed. {scores_text(broken_guards)}"

    better = [check for check in checks if _is_better(check)]
    worse = [check for check in checks if _is_worse(check)]
    if better and worse:
        return "inconclusive", (
            f"It trades one result for another. It is better than its parent on {scores_text(better)} "
            f"It is worse on {scores_text(worse)}"
        )
    if worse:
        return "falsified", f"It is worse than its parent on {scores_text(worse)}"
    if better:
        reason = f"It is better than its parent on {scores_text(better)}"
        if failing := [check for check in checks if check.role != "goal" and not check.passes]:
            return "inconclusive", (
                f"{reason} To be validated it must also pass every guard and `expect`, but it falls short on "
                + scores_text(failing)
            )
        return "validated", reason

    parent_failed = [check for check in checks if check.role != "expect" and not check.parent_passed]
    if parent_failed and all(_gains_too_little(check) for check in parent_failed):
        return "falsified", (
            "The change helps too little, if at all: even at best, it closes less than a quarter of its parent's "
            f"distance to the goal. {scores_text(parent_failed)}"
        )
    shown = parent_failed or [check for check in checks if check.role == "goal"]
    return "inconclusive", (
        f"These episodes do not show that it is better than its parent. {scores_text(shown)} "
        "More episodes or more seeds might decide."
    )


def _is_better(check: CriterionCheck) -> bool:
    """A guard or `expect` counts only if it passes now and did not before."""
    matters = check.role == "goal" or (check.passes and not check.parent_passed)
    return matters and check.improvement.least > 0


def _is_worse(check: CriterionCheck) -> bool:
    return check.role == "goal" and not check.passes and check.improvement.most < 0


def _gains_too_little(check: CriterionCheck) -> bool:
    """Whether it fails, and even the best end of its interval is no useful step towards the goal."""
    parent_gap = (check.parent_score and check.parent_score.gap) or 0
    return not check.passes and check.improvement.most < _USEFUL_SHARE * parent_gap
