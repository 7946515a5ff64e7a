"""Intervals, verdicts, the gate, the audit's findings and gait, on episodes that are written out here."""

import math

import numpy as np
import pytest
from scipy import stats

from dex_isaac_mcp.errors import BadArgumentError
from dex_isaac_mcp.experiments.host.auditing import judge_reward
from dex_isaac_mcp.experiments.host.notes import claims_success
from dex_isaac_mcp.experiments.host.record import run_settings, verdicts_v1
from dex_isaac_mcp.experiments.host.record.checks import check_criteria
from dex_isaac_mcp.experiments.host.record.records import Revision
from dex_isaac_mcp.experiments.host.record.scores import score
from dex_isaac_mcp.experiments.host.record.smoke import smoke_decision
from dex_isaac_mcp.experiments.tools.conditions import Criterion, StopCondition
from dex_isaac_mcp.tasks.gait import Gait
from dex_isaac_mcp.train.host.overrides import defines_evaluation

of = Criterion.from_text
GOAL = Revision("", "", "T", (of("success >= 0.8"),), (of("posture > 0.5"),), 100, {})


def episodes(wins, count=100, posture=0.9, **more):
    return [{"success": float(number < wins), "posture": posture, **more} for number in range(count)]


def measured(values):
    return [{"x": float(value)} for value in values]


@pytest.mark.parametrize(
    ("first", "second", "interval"),
    [((56, 70), (48, 80), (0.0524, 0.3339)), ((9, 10), (3, 10), (0.1705, 0.8090)), ((10, 10), (0, 20), (0.6791, 1))],
)
def test_a_change_of_rate_has_the_interval_in_newcombes_table(first, second, interval):
    """Statistics in Medicine 17 (1998), 873-890, method 10."""
    scored = score(of("success >= 0.8"), "goal", [episodes(*first)], [episodes(*second)])
    assert scored.change_interval == pytest.approx(interval, abs=1e-4)


def test_seeds_that_disagree_widen_a_change_to_the_t_test_of_their_means():
    ours, theirs, noise = [5, 9, 7], [4, 6], np.linspace(-0.1, 0.1, 50)
    scored = score(of("x >= 6"), "goal", *([measured(each + noise) for each in means] for means in (ours, theirs)))
    assert scored.change_interval == pytest.approx(stats.ttest_ind(ours, theirs).confidence_interval(), abs=1e-3)
    assert scored.interval == pytest.approx(stats.ttest_1samp(ours, 0).confidence_interval(), abs=1e-3)
    assert (scored.value, scored.by_seed, scored.passes, scored.gap) == (7, (5, 9, 7), False, 1)


def test_a_share_counts_episodes_and_a_mean_that_is_the_goal_meets_it():
    scored = score(of("mean_X >= 5 in 80%"), "goal", [measured([5] * 8 + [0] * 2)])
    assert (scored.value, scored.passes, scored.sure) == (0.8, True, False)
    assert scored.interval == pytest.approx(stats.binomtest(8, 10).proportion_ci(method="wilson"), abs=1e-4)
    assert all(score(of(f"x {op} 0.1"), "goal", [measured([0.1] * 49)]).passes for op in (">=", "<="))
    assert not score(of("x > 0.1"), "goal", [measured([0.1] * 49)]).passes


@pytest.mark.parametrize("odd", [{"x": math.nan}, {"x": math.inf}, {}])
@pytest.mark.parametrize("text", ["x >= 0", "x <= 9", "x >= 0 in 50%"])
def test_what_was_not_measured_in_every_episode_never_passes(odd, text):
    scored = score(of(text), "goal", [[*measured([1, 2, 3]), odd]])
    assert (scored.value, scored.passes) == (None, False)


@pytest.mark.parametrize(
    ("parent", "own", "expect", "verdict", "words"),
    [
        (episodes(20), episodes(60), None, "validated", "better than its parent"),
        (episodes(60), episodes(20), None, "falsified", "worse"),
        (episodes(0), episodes(2), None, "falsified", "less than a quarter"),
        (episodes(50), episodes(56), None, "inconclusive", "do not show that it is better"),
        (episodes(20), episodes(95, posture=0.1), None, "falsified", "breaks a guard"),
        (episodes(20, posture=0.1), episodes(95, posture=0.1), None, "inconclusive", "posture"),
        (episodes(90, posture=0.1), episodes(90), None, "validated", "posture"),
        (episodes(90, posture=0.1), episodes(30), None, "inconclusive", "trades"),
        (episodes(20), episodes(60), "success >= 0.9", "falsified", "ruled out"),
        (episodes(20), episodes(60), "success >= 0.62", "inconclusive", "falls short"),
        (episodes(20), episodes(60), "success >= 0.5", "validated", "better"),
        (None, episodes(90), None, "validated", "meets the goal"),
        (None, episodes(60), None, "inconclusive", "no evaluated parent"),
    ],
)
def test_the_verdicts_of_version_1(parent, own, expect, verdict, words):
    result = verdicts_v1.verdict(check_criteria(GOAL, expect and of(expect), [own], parent and [parent]), False)
    assert (result[0], words in result[1]) == (verdict, True)


@pytest.mark.parametrize(
    ("parent", "own", "cause"),
    [
        (episodes(15, 20), episodes(1, 20), "worse"),
        (episodes(15, 20), episodes(11, 20), None),
        (episodes(2, 20), episodes(0, 20), None),
        (episodes(5, 20), episodes(5, 20, posture=0.1), "guard"),
        (episodes(5, 20, posture=0.1), episodes(5, 20, posture=0.1), None),
        (None, episodes(5, 20, posture=math.nan), None),
        (None, episodes(5, 20, **{"return": math.nan}), "nan"),
        (None, measured([1, 2]), "unmeasured"),
    ],
)
def test_go_or_no_go(parent, own, cause):
    assert smoke_decision(GOAL, None, [own], parent and [parent])[0] == cause


def test_the_audit_names_what_pays_and_the_term_to_blame():
    def played(wins, paid, effort):
        return [
            episodes(wins, 20, **{"return": paid, "length": 9, "reward/effort": effort, "reward/near": paid - effort})
        ]

    def codes(**policies):
        return [each.code for each in judge_reward(GOAL, policies, "search").findings]

    lazy = {"idle": played(0, -1, 0), "random": played(0, -9, -8), "quit": played(0, -0.1, 0)}
    assert codes(**lazy, progress=played(18, 3, -1)) == []
    assert codes(**lazy, progress=played(18, -0.5, -1)) == ["quitting_pays"]
    assert codes(**lazy, progress=played(18, -20, -25) + played(12, 1, -1)) == []
    assert codes(**lazy, progress=played(1, -20, -25)) == ["no_progress_found"]
    assert codes(idle=played(20, 1, 0), progress=played(20, 2, 0)) == ["goal_too_easy", "no_progress_found"]
    findings = judge_reward(GOAL, lazy | {"progress": played(18, -5, -9)}, "search").findings
    assert [each.code for each in findings] == ["idling_pays", "quitting_pays"]
    assert "The term effort favours doing nothing most, by 9" in findings[0].message


@pytest.mark.parametrize(
    ("stride", "single_support", "flight", "alternation"),
    [
        ([("L", 1), ("LR", -1), ("R", -1), ("LR", 1)], 0.5, 0, 1),  # A walk: each foot lands ahead.
        ([("L", 1), ("", 0), ("R", -1), ("", 0)], 0.5, 0.5, 1),  # A run.
        ([("L", 1), ("", 0), ("R", 1), ("", 0)], 0.5, 0.5, 0.5),  # A gallop: the left is always ahead.
        ([("L", 1), ("", 1)], 0.5, 0.5, 0),  # Hopping on one leg.
        ([("LR", 0), ("", 0)], 0, 0.5, 0),  # Hopping on both.
        ([("LR", 1)], 0, 0, 0),  # Standing, or falling over.
    ],
)
def test_gaits(stride, single_support, flight, alternation):
    gait = Gait(0.01)
    for down, left_ahead in [("", 0)] + stride * 50:
        for _ in range(10):
            gait.record_step(["L" in down, "R" in down], [left_ahead, 0])
    result = gait.measures()
    assert [result[key] for key in ("single_support", "flight", "alternation")] == pytest.approx(
        [single_support, flight, alternation], abs=0.01
    )


def test_conditions_are_read_as_people_write_them():
    assert of(" Success≥80 % ") == Criterion(metric="Success", op=">=", value=0.8)
    assert of("a/b c <-1E-3 IN 7% of episodes") == Criterion(metric="a/b c", op="<", value=-0.001, share=0.07)
    assert StopCondition.from_text("Reward / Total (mean) < 5 after step 200") == (of("Reward / Total (mean) < 5"), 200)
    for text in ("success", "success = 1", "x >= nan", "x >= 1e999", "x >= 5 in 80", ">= 3"):
        with pytest.raises(BadArgumentError):
            of(text)


def test_settings_become_a_trainers_words_and_only_the_env_is_put_back_for_the_test():
    values = {
        "num_envs": 4,
        "agent.hidden": (8, 8),
        "env.a": True,
        "--lr": 0.1,
        "--on": True,
        "--off": False,
        "+x.y": "a b",
    }
    start = run_settings.start_arguments(values)
    assert (start["num_envs"], tuple(start["extra_args"])) == (
        4,
        ("agent.hidden=[8,8]", "env.a=true", "--lr", "0.1", "--on", "+x.y=a b"),
    )
    keys = [
        "env.tolerance",
        "reward.a.weight",
        "+env.rewards.a.weight",
        "env.action_rate_reward_scale",
        "env.actions.a.scale",
        "env.control_hz",
        "agent.a",
    ]
    assert list(filter(defines_evaluation, keys)) == keys[:4]


@pytest.mark.parametrize("text", ["Goal met!", "No NaN; the goal is now achieved.", "It meets the goal at 0.9."])
def test_a_claim_of_success_is_recognised(text):
    assert claims_success(text)
    assert not any(map(claims_success, ["The goal is not met.", "It never met the goal.", "The arm reaches the goal."]))
