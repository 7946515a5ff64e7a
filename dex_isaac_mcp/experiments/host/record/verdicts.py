"""Whether a change helps, from the seeds of an experiment and of its parent. See docs/guides/verdicts.md."""

from collections.abc import Sequence
from typing import NamedTuple

from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.experiments.host.record.checks import CriterionCheck, scores_text
from dex_isaac_mcp.experiments.host.record.evidence import FEWEST_SEEDS, SeedTest, look_level
from dex_isaac_mcp.experiments.tools.results import Lead, Verdict


class Decision(NamedTuple):
    """An experiment's verdict and the reason for it. Both are None until it has ended.

    Attributes:
        lead: For an inconclusive one, which way the evidence points.
        is_open: Whether more seeds might decide it.
    """

    verdict: Verdict | None
    why: str | None
    lead: Lead | None = None
    is_open: bool = False


def judge(checks: list[CriterionCheck], number: int, looks: Sequence[int], seeds: int, is_repeat: bool) -> Decision:
    """Give the verdict on an experiment whose full runs were evaluated.

    Args:
        number: The experiment's, within its goal.
        looks: The numbers of seeds at which it was to be judged.
        seeds: How many it has.
        is_repeat: Nothing was changed, so any difference from the parent is luck.
    """
    if unmeasured := [check for check in checks if check.score.value is None]:
        reason = "It cannot be judged, because a metric was missing or not finite in at least one episode."
        return Decision("inconclusive", f"{reason} {scores_text(unmeasured)}")
    level = look_level(number, looks, seeds) / len(checks)
    if ruled_out := [check for check in checks if _is_surely_below(check.against_target, level)]:
        return Decision("falsified", f"The result that the proposal expected is ruled out. {scores_text(ruled_out)}")
    compared = [check for check in checks if check.against_parent]
    if is_repeat or not compared:
        return _with_nothing_to_compare(checks, is_repeat)
    last_level = look_level(number, looks, looks[-1]) / len(checks)
    decision = _decisive(checks, level)
    if not decision:
        is_open = any(_may_yet_decide(check, level, looks[-1], last_level) for check in checks)
        budget_note = _what_the_budget_could_show(compared[0], looks[-1], last_level)
        decision = _undecided(checks, level, budget_note)._replace(is_open=is_open)
    if lacking := [check.criterion.metric for check in checks if not check.against_parent]:
        return decision._replace(why=f"{decision.why} Its parent has no finite {join_names(lacking)} to compare with.")
    return decision


def _with_nothing_to_compare(checks: list[CriterionCheck], is_repeat: bool) -> Decision:
    if is_repeat:
        reason = "It changes nothing from its parent, so it tests no change."
    elif checks[0].parent_score:
        reason = "It cannot be compared with its parent, in whose episodes the metrics are missing or not finite."
    else:
        reason = "It has no evaluated parent to be compared with, so it only sets a baseline."
    if failing := [check for check in checks if not check.mean_passes]:
        return Decision("inconclusive", f"{reason} It falls short on {scores_text(failing)}")
    return Decision("inconclusive", f"{reason} It passes on {scores_text(checks)}")


def _decisive(checks: list[CriterionCheck], level: float) -> Decision | None:
    better = [check for check in checks if _gain_counts(check) and _is_surely_above(check.against_parent, level)]
    worse = [check for check in checks if _loss_counts(check) and _is_surely_below(check.against_parent, level)]
    if broken_guards := [check for check in worse if check.role == "guard"]:
        return Decision("falsified", f"It breaks a guard that its parent passed. {scores_text(broken_guards)}")
    if worse and not _seemingly_better(checks):
        return Decision("falsified", f"It is worse than its parent on {scores_text(worse)}")
    if better and not (_seemingly_worse(checks) or _failed_conditions(checks)):
        return Decision("validated", f"It is better than its parent on {scores_text(better)}")
    return None


def _undecided(checks: list[CriterionCheck], level: float, budget_note: str) -> Decision:
    better, worse, failed = _seemingly_better(checks), _seemingly_worse(checks), _failed_conditions(checks)
    lead: Lead | None = None
    if better and worse:
        why = (
            f"It seems to trade one result for another. It looks better than its parent on {scores_text(better)} "
            f"It looks worse on {scores_text(worse)}"
        )
    elif better and failed:
        why = (
            f"It looks better than its parent on {scores_text(better)} To be validated it must also pass every guard "
            f"and `expect`, but it falls short on {scores_text(failed)}"
        )
    elif better or worse:
        lead = "better" if better else "worse"
        why = f"This is a lead, not a verdict: it looks {lead} than its parent on {scores_text(better or worse)}"
        if all(check.score.p_value is not None for check in better or worse):
            why += f" A verdict needs p under {level:.2g}, which allows for several looks and experiments."
        why += f" {budget_note}"
    else:
        shown = [check for check in checks if check.role == "goal" or not check.mean_passes]
        why = f"Its seeds show neither a gain nor a failure that its parent lacks. {scores_text(shown)} {budget_note}"
    return Decision("inconclusive", why, lead)


def _what_the_budget_could_show(check: CriterionCheck, budget: int, level: float) -> str:
    test = check.against_parent
    if not (test and test.can_decide):
        return f"A verdict needs at least {FEWEST_SEEDS} seeds a side."
    return (
        f"It has {test.seeds[0]} seeds against {test.seeds[1]}. With their noise, {budget} a side could show "
        f"{test.describe_detectable(budget, level)} in {check.criterion.metric}, and may miss a smaller one."
    )


def _gain_counts(check: CriterionCheck) -> bool:
    """A guard or `expect` counts only if it passes now and did not before."""
    return check.role == "goal" or (check.mean_passes and not check.parents_mean_passed)


def _loss_counts(check: CriterionCheck) -> bool:
    """A loss counts on a criterion that fails, and on a guard that fails now and did not before."""
    return not check.mean_passes and (check.role == "goal" or (check.role == "guard" and check.parents_mean_passed))


def _seemingly_better(checks: list[CriterionCheck]) -> list[CriterionCheck]:
    return [check for check in checks if _gain_counts(check) and check.improvement.least > 0]


def _seemingly_worse(checks: list[CriterionCheck]) -> list[CriterionCheck]:
    return [check for check in checks if _loss_counts(check) and check.improvement.most < 0]


def _failed_conditions(checks: list[CriterionCheck]) -> list[CriterionCheck]:
    return [check for check in checks if check.role != "goal" and not check.mean_passes]


def _is_surely_above(test: SeedTest | None, level: float) -> bool:
    return bool(test and test.gain > 0 and test.p_value < level)


def _is_surely_below(test: SeedTest | None, level: float) -> bool:
    return bool(test and test.gain < 0 and test.p_value < level)


def _may_yet_decide(check: CriterionCheck, level: float, budget: int, last_level: float) -> bool:
    expected = check.against_target
    if expected and expected.gain < 0 and expected.is_promising(budget, last_level):
        return True
    test = check.against_parent
    if not test or test.p_value < level:
        return False
    counts = _gain_counts(check) if test.gain > 0 else _loss_counts(check)
    return not test.can_decide or (counts and test.is_promising(budget, last_level))
