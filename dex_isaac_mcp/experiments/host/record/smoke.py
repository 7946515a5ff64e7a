"""Go or No-Go after a smoke run. docs/guides/verdicts.md gives the rule in words."""

import math

from dex_isaac_mcp.core.metric_names import find_metric
from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.experiments.host.record.checks import check_criteria, scores_text
from dex_isaac_mcp.experiments.host.record.records import Cause, Revision
from dex_isaac_mcp.experiments.host.record.scores import Evaluations
from dex_isaac_mcp.experiments.tools.conditions import Criterion

OVERRULABLE_CAUSES = ("worse", "guard", "unmeasured")
SMOKE_EPISODES = 20

# A smoke run is mostly luck, so to be a No-Go it must be worse by more than both of these.
_SHARE_OF_PARENTS_SCORE = 1 / 3
_SHARE_OF_TARGET = 1 / 20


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
            + scores_text(broken_guards)
        )
    first = checks[0]
    if first.parent_score and first.parent_score.value is not None:
        allowance = max(
            _SHARE_OF_PARENTS_SCORE * abs(first.parent_score.value), _SHARE_OF_TARGET * abs(first.criterion.target)
        )
        if not first.passes and first.improvement.most < -allowance:
            return "worse", (
                "The smoke run did clearly worse than the parent did, so the full run was not started. "
                + scores_text([first])
            )
    return None, scores_text([first])
