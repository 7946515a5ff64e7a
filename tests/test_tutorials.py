"""Each command and tool call of the tutorials runs, and comes to what the text says."""

import asyncio
import re

import pytest
from support import ROOT, require
from train_support import require_trainer
from write_tutorials import TUTORIALS, run_page

from dex_isaac_mcp.config.paths import has_robot_data

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def run(text):
    """Run a page, and give a function that finds the results of the commands that hold some words."""
    results = asyncio.run(run_page(text))
    return lambda words: [result for command, result in results if words in command]


def test_the_tour_in_the_readme():
    require(has_robot_data(), "the 'robots' extra")
    (tour,) = re.findall(r"<!-- tour: .*?-->\n(```.*?```)", (ROOT / "README.md").read_text(), re.DOTALL)
    results = run(tour)
    assert results("autotune")[0]["met"]
    assert (results("pick")[0]["held"], results("place")[0]["placed"]) == (True, True)
    assert results("sim down") == [{"stopped": True}]


def test_a_first_robot():
    require(has_robot_data(), "the 'robots' extra")
    results = run((TUTORIALS / "first-robot.md").read_text())
    assert "friction_high" in str(results("robot check"))
    before, after = results("range-test")
    assert (before["arrived"], after["arrived"]) == (13, 16)
    assert {blocked["cause"] for blocked in before["blocked"] if blocked["joint"] == "joint_3.0"} == {"effort"}
    assert results("autotune")[0]["met"]


def test_pick_and_place():
    require(has_robot_data(), "the 'robots' extra")
    results = run((TUTORIALS / "pick-and-place.md").read_text())
    assert results("sim ik")[0]["cause"] == "collision"
    assert [move["touched"] or move["arrived"] for move in results("move-to")] == [True, ["wall"], True]
    assert [pick["stage"] for pick in results("sim pick")] == [None, "lift"]
    assert results("sim place")[0]["placed"]


def test_a_first_policy():
    require_trainer()
    results = run((TUTORIALS / "first-policy.md").read_text())
    assert results("train wait")[0]["outcome"] == "crossed"
    assert results("train eval")[0]["metrics"]["success"]["mean"] > 0.5


def test_teaching_a_robot_to_walk():
    require_trainer()
    require(has_robot_data(), "the 'robots' extra")
    results = run((TUTORIALS / "walking.md").read_text())
    assert len(results("dex-isaac")) == 5
    assert results("train wait")[0]["latest_metrics"]["Episode_Reward/stamping"]["value"] < 0
    walked = results("policy run")[0]
    assert (walked["fell"], walked["mean_velocity"]) == (False, pytest.approx([0.8, 0, 0.3], abs=0.2))


def test_working_with_an_agent():
    require_trainer()
    results = run((TUTORIALS / "with-an-agent.md").read_text())
    assert {blocked["cause"] for blocked in results("sim_range_test")[0]["blocked"]} == {"obstacle"}
    assert "idling_pays" in [finding["code"] for finding in results("exp_audit")[0]["findings"]]
    assert results("exp_run")[0]["policy"]["episodes"] >= 100
    assert results("exp_report")[0]["met"]
