"""What a guard concludes from a metric whose values are given."""

import numpy as np
import pytest

from dex_isaac_mcp.live.envs.base import EnvAdapter
from dex_isaac_mcp.live.guard import Guard
from dex_isaac_mcp.live.steered_run import SteeredRun
from dex_isaac_mcp.live.writer import SessionWriter


@pytest.fixture
def judged(tmp_path):
    writer = SessionWriter(tmp_path / "live")

    def judge(before, after, guard="success", knob="env.gain", **constant):
        """An iteration has one step, and a metric that is None is not logged in it."""
        run = SteeredRun(EnvAdapter(None, 1, 0.02), writer)

        def iterate(value):
            run.iteration += 1
            run.meter.add(np.zeros(1), np.zeros(1, bool), False, None)
            run.meter.end_iteration(run.iteration, constant | ({} if value is None else {guard.split(":")[-1]: value}))

        for value in before:
            iterate(value)
        watcher = Guard(run, guard, len(after), [knob])
        for value in after:
            iterate(value)
            watcher.judge()
        return watcher.report

    yield judge
    writer.close()


def noisy(count, level=0.8, scatter=0.02, seed=0):
    return level + np.random.default_rng([seed, count]).normal(0, scatter, count)


def test_three_falling_values_are_too_little_evidence(judged):
    report = judged(noisy(30), [0.8, None, 0.8, 0.8, 0.79, None, 0.78, 0.76])
    assert (report.outcome, "rests on 3 value(s)" in report.verdict) == ("inconclusive", True)


def test_few_values_can_still_show_harm(judged):
    assert judged(noisy(30), [0.7, 0.2]).outcome == "rolled_back"


@pytest.mark.parametrize(("guard", "sign"), [("success", 1), ("min:distance", -1)])
def test_a_metric_that_is_still_sliding_is_not_kept(judged, guard, sign):
    before = 0.8 + 0.02 * (-1) ** np.arange(30)
    report = judged(before, 0.8 - sign * np.linspace(0, 0.04, 20), guard)
    assert (report.outcome, "still getting worse" in report.verdict) == ("inconclusive", True)
    assert judged(before, 0.8 + sign * np.linspace(0, 0.04, 20), guard).outcome == "kept"


def test_a_noisy_metric_confirms_only_a_clear_gain(judged):
    assert "would hide real harm" in judged(noisy(30, 1, 0.3), noisy(20, 1, 0.3)).verdict
    assert judged(noisy(30, 1, 0.3), noisy(20, 3, 0.3)).outcome == "kept"


def test_a_reward_cannot_confirm_a_change_of_itself(judged):
    """A penalty whose sign is flipped raises the return."""
    assert judged(noisy(30), noisy(20, 5), "mean_return", "reward.distance.weight").outcome == "inconclusive"
    assert judged(noisy(30), noisy(20), "success", "reward.distance.weight").outcome == "kept"


def test_episodes_that_outlast_the_guard_confirm_nothing(judged):
    assert "Episodes last 1000 steps" in judged(noisy(30), noisy(20), mean_length=1000).verdict
    assert judged(noisy(30), noisy(20), mean_length=5).outcome == "kept"


def test_a_harmless_change_is_nearly_always_kept(judged):
    outcomes = [judged(noisy(30, seed=seed), noisy(20, seed=seed)).outcome for seed in range(200)]
    assert outcomes.count("kept") >= 190
