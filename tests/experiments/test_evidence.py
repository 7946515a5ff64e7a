"""The tests over seeds, the verdicts that follow from them, and confirmation, on episodes that are written out here."""

import random

import numpy as np
import pytest
from benchmarks import simulated_goals
from scipy import stats

from dex_isaac_mcp.core.stats import rate_interval, t_critical
from dex_isaac_mcp.experiments.host.record import confirmation, evidence
from dex_isaac_mcp.experiments.host.record.checks import check_criteria
from dex_isaac_mcp.experiments.host.record.records import Revision
from dex_isaac_mcp.experiments.host.record.verdicts import judge
from dex_isaac_mcp.experiments.tools.conditions import Criterion

of = Criterion.from_text
GOAL = Revision("", "", "T", (of("success >= 0.8"),), (of("posture > 0.5"),), 100, {})
LOOKS = (3, 5, 8, 12)


def episodes(wins, count=100, posture=0.9):
    return [{"success": float(number < wins), "posture": posture} for number in range(count)]


def seeds(*wins, posture=0.9):
    return [episodes(each, posture=posture) for each in wins]


def around(*means):
    return [[{"x": mean + offset} for offset in np.linspace(-0.01, 0.01, 20)] for mean in means]


def test_the_test_over_seeds_is_students():
    ours, theirs = [5, 9, 7, 8], [4, 6, 3]
    test = evidence.seed_test(of("x <= 6"), around(*ours), around(*theirs))
    assert (test.gain, test.p_value) == pytest.approx(
        (np.mean(theirs) - np.mean(ours), stats.ttest_ind(ours, theirs)[1])
    )
    assert evidence.seed_test(of("x >= 6"), around(*ours)).p_value == pytest.approx(stats.ttest_1samp(ours, 6)[1])


@pytest.mark.parametrize("level", [0.4, 0.05, 1e-3, 1e-6])
def test_critical_values_at_any_level(level):
    for freedom in (4, 22, 999):
        assert t_critical(freedom, level) == pytest.approx(stats.t.isf(level / 2, freedom), rel=1e-4)
    assert rate_interval(93, 100, level)[1:] == pytest.approx(
        stats.binomtest(93, 100).proportion_ci(1 - level, "wilson")
    )


def test_the_detectable_change_has_the_power_that_is_claimed():
    test = evidence.seed_test(of("x >= 0"), around(1, 2, 3))
    shift = test.detectable(12, 0.0025) / np.sqrt(2 / 12)
    assert stats.nct.sf(stats.t.isf(0.00125, 22), 22, shift) == pytest.approx(0.8, abs=0.02)


def test_seeds_that_agree_by_chance_are_no_surer_than_their_episodes():
    test = evidence.seed_test(of("success >= 0.8"), seeds(52, 52, 52), seeds(48, 48, 48))
    assert test.noise == pytest.approx(np.sqrt(0.5 * 0.5 / 100), rel=0.01)


def test_all_looks_and_experiments_together_risk_what_the_docs_say():
    assert (evidence.plan_looks(3, 12), evidence.plan_looks(1, 1), evidence.plan_looks(1, 4)) == (
        LOOKS,
        (1,),
        (1, 3, 4),
    )
    risks = [sum(evidence.look_level(number, LOOKS, look) for look in LOOKS) for number in range(1, 1000)]
    assert (sum(risks[:10]), sum(risks) < 0.1) == (pytest.approx(0.05), True)


@pytest.mark.parametrize(
    ("parent", "own", "expect", "outcome", "words"),
    [
        (seeds(18, 20, 22), seeds(68, 70, 72), None, ("validated", None, False), "better than its parent"),
        (seeds(68, 70, 72), seeds(18, 20, 22), None, ("falsified", None, False), "worse than its parent"),
        (seeds(20), seeds(99), None, ("inconclusive", "better", True), "at least 3 seeds a side"),
        (seeds(20), seeds(98, 99, 100), None, ("inconclusive", "better", True), "at least 3 seeds a side"),
        (seeds(70, 70), seeds(0, 0), None, ("inconclusive", "worse", True), "a lead, not a verdict"),
        (seeds(45, 50, 55), seeds(62, 67, 72), None, ("inconclusive", "better", True), "A verdict needs p under"),
        (seeds(40, 50, 60), seeds(50, 60, 70), None, ("inconclusive", None, True), "12 a side could show"),
        (seeds(0, 1, 0), seeds(1, 0, 0), None, ("inconclusive", None, False), "neither a gain nor a failure"),
        (seeds(99, 100, 99), seeds(82, 81, 82), None, ("inconclusive", None, False), "neither a gain nor a failure"),
        (seeds(20, 20, 20), seeds(95, 95, 95, posture=0.1), None, ("falsified", None, False), "breaks a guard"),
        (seeds(9, 9, 9, posture=0.1), seeds(95, 95, 95, posture=0.1), None, ("inconclusive", None, False), "posture"),
        (seeds(90, 90, 90, posture=0.1), seeds(90, 90, 90), None, ("validated", None, False), "posture"),
        (seeds(90, 90, 90, posture=0.1), seeds(20, 20, 20), None, ("inconclusive", None, False), "trade"),
        (seeds(0, 0, 0), seeds(0, 0, 0), "success >= 0.5", ("falsified", None, False), "ruled out"),
        (seeds(0, 0, 0), seeds(58, 60, 62), "success >= 0.5", ("validated", None, False), "better"),
        (seeds(0, 0, 0), seeds(58, 60, 62), "success >= 0.7", ("inconclusive", None, True), "falls short"),
        (None, seeds(99, 99, 99), None, ("inconclusive", None, False), "only sets a baseline. It passes"),
    ],
)
def test_verdicts(parent, own, expect, outcome, words):
    decision = judge(check_criteria(GOAL, expect and of(expect), own, parent), 1, LOOKS, len(own), False)
    assert (decision.verdict, decision.lead, decision.is_open) == outcome
    assert words in decision.why


def test_less_is_better_where_the_goal_says_so():
    goal = Revision("", "", "T", (of("x <= 1"),), (), 20, {})
    near, far = around(2, 2.1, 2.2), around(5, 5.1, 5.2)
    verdicts = [
        judge(check_criteria(goal, None, *pair), 1, LOOKS, 3, False).verdict for pair in ((near, far), (far, near))
    ]
    assert verdicts == ["validated", "falsified"]


@pytest.mark.parametrize(
    ("chosen_on", "fresh", "is_confirmed", "wanted"),
    [
        (episodes(99), [], False, 100),
        (episodes(79), [], False, 0),
        (episodes(99), episodes(95), True, 0),
        (episodes(99), episodes(82), False, 200),
        (episodes(99), episodes(60), False, 0),
        (episodes(99), episodes(820, 1000), True, 0),
        (episodes(99), episodes(801, 1000), False, 0),
        (episodes(99), episodes(99, posture=0.4), False, 0),
        (episodes(700, 1000), episodes(95), False, 0),
    ],
)
def test_confirmation(chosen_on, fresh, is_confirmed, wanted):
    policy = confirmation.Policy("a", None, chosen_on, fresh, evidence.experiment_level(1))
    assert (confirmation.is_confirmed(GOAL, policy), confirmation.episodes_wanted(GOAL, policy)) == (
        is_confirmed,
        wanted,
    )


def test_a_mean_whose_rare_failures_went_unseen_is_not_confirmed():
    """With 3% of failures, 100 episodes show none one time in 21, and 300 one time in 9,300."""
    goal = Revision("", "", "T", (of("length >= 500"),), (), 50, {})
    policies = [confirmation.Policy("a", None, [], [{"length": 500.0}] * count, 0.005) for count in (100, 300)]
    assert [confirmation.is_confirmed(goal, policy) for policy in policies] == [False, True]


def test_a_larger_budget_goes_on_looking_for_a_smaller_change():
    checks = check_criteria(GOAL, None, seeds(*[48, 62] * 4), seeds(*[45, 59] * 4))
    assert [judge(checks, 1, evidence.plan_looks(3, budget), 8, False).is_open for budget in (12, 24)] == [False, True]


def test_a_parent_with_a_nan_is_still_compared_on_the_rest():
    parent = seeds(20, 20, 20, posture=0.1)
    parent[0][0]["success"] = float("nan")
    decision = judge(check_criteria(GOAL, None, seeds(90, 90, 90), parent), 1, LOOKS, 3, False)
    assert (decision.verdict, "no finite success" in decision.why) == ("validated", True)


def test_a_few_simulated_goals():
    """The benchmark has a thousand of each kind."""
    draw = random.Random(0)
    inert = [simulated_goals.inert_goal(draw) for _ in range(30)]
    assert simulated_goals.share_with(inert, "validated", "falsified") < 0.05
    assert sum(bool(simulated_goals.missed_goal(draw).confirmed) for _ in range(40)) <= 2
    assert simulated_goals.share_with([simulated_goals.goal_with_gains(draw) for _ in range(20)], "validated") > 0.8
