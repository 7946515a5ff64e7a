"""The Runs, Goals and Activity pages in real Chromium, on a real training."""

import os
import signal
import subprocess

import numpy as np
import pytest
from dashboard_support import HOSTILE, PHONE, beyond_the_screen
from live_support import Steered
from support import BIN, eventually
from train_support import FOREVER, require_trainer, write_events

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def points(line):
    return dict(zip(line["x"], line["y"], strict=True))


def test_a_training_is_watched_steered_filmed_paused_and_stopped(new_trainer, new_tab):
    require_trainer()
    trainer = new_trainer()
    tab = new_tab(trainer.env)
    tab.open("/run?name=reach")
    tab.shows("#problem", "no run 'reach'")
    settings = {"num_envs": 32, "max_iterations": 100_000, "extra_args": ["env.episode_seconds=1"]}
    started = trainer.start("Reach", robot="arm", run_name="reach", **settings)
    assert started["dashboard_url"] == tab.url
    run = Steered(trainer, "reach")
    tab.shows("#state", "running", 200)
    run.after(12)
    tab.shows("#iterations", "of 100,000")
    assert tab.text("#time-left").endswith((" h", " min"))

    eventually(lambda: tab.locator("#still img").evaluate("picture => picture.naturalWidth") == 640, 200)
    tab.keep_picture("run-still")
    tab.press("Show it live")  # This Chromium draws WebGL on the CPU.
    first = eventually(lambda: (picture := tab.view()).std() > 12 and picture.tolist(), 200)
    eventually(lambda: np.abs(tab.view() - first).max(axis=2).clip(0, 1).sum() > 2000, 200)  # The robot moves.

    tab.locator("#knobs summary").press("Enter")
    tab.get_by_label("reward.at_goal.weight").fill("much")
    tab.get_by_label("Why").fill(HOSTILE)
    tab.press("Apply the changes")
    tab.shows("#answer", "reward.at_goal.weight: “much” is not a number")
    tab.get_by_label("reward.at_goal.weight").fill("2.5")
    tab.press("Apply the changes")
    tab.shows("#marks", HOSTILE)
    agents = run.set(knobs={"env.tolerance": 0.2}, why="An easier goal")
    tab.shows("#marks", "An easier goal")
    by_hand, _ = run.story("set")
    assert (by_hand["why"], run.value("reward.at_goal.weight")) == (HOSTILE, 2.5)
    assert [event["by"].endswith("(dashboard)") for event in run.story("set")] == [True, False]
    tab.press("Save one now")

    tab.press("Diagnose now")
    tab.shows("#diagnosed", "At iteration", 200)
    tab.press("Film 4 s of training")
    tab.shows("#answer", "The clip is ready", 200)
    eventually(lambda: tab.locator("#clips img").first.evaluate("clip => clip.naturalWidth") >= 320)

    tab.press("Pause")
    tab.shows("#condition", "The run is paused")
    status = run.status()
    tab.shows("#iterations", f"{status['iteration']:,} of")
    assert tab.text("#success") == f"{status['headline']['Metrics/success_rate']:.2f}"
    assert tab.locator("#time-left").count() == 0
    logged = run.series("mean_return")
    eventually(lambda: tab.drawn("mean_return")["lines"][0]["x"][-1] == max(logged))
    chart = tab.drawn("mean_return")
    drawn = points(chart["lines"][0])
    assert drawn == pytest.approx({iteration: logged[iteration] for iteration in drawn}, rel=1e-4)
    assert chart["marks"]["x"] == [by_hand["iteration"], agents["iteration"]]
    assert chart["marks"]["why"] == [HOSTILE, "An easier goal"]
    terms = {line["label"][0]: points(line) for line in tab.drawn("Reward by term")["lines"]}
    assert sum(term[max(logged)] for term in terms.values()) == pytest.approx(logged[max(logged)], rel=1e-2, abs=1e-2)
    assert "at_goal" in terms
    tab.shows("#log", "iteration")
    tab.keep_picture("run")
    tab.check_on_a_phone_in_the_dark("run")

    tab.press("Go back to it")
    tab.shows("#marks", "rollback to")
    tab.press("Resume")
    tab.shows("#state", "running")
    eventually(lambda: tab.drawn("mean_return")["lines"][0]["x"][-1] > status["iteration"] + 1)
    (saved,) = run.checkpoint(action="list")["checkpoints"]
    drawn = points(tab.drawn("mean_return")["lines"][0])
    assert [np.isnan(drawn[at]) for at in drawn if saved["iteration"] < at <= status["iteration"]] == [True]
    tab.press("Stop")
    tab.shows("#condition", "was stopped")
    assert [event["kind"] for event in run.story("pause", "resume", "stop")] == ["pause", "resume", "stop"]
    assert tab.locator("#view").count() == tab.locator("#control button").count() == 0
    score = trainer.eval("reach", episodes=10)["metrics"]["success"]
    tab.shows("#evaluations", f"success {score['mean']:.3g} ({score['low']:.3g} to {score['high']:.3g})")
    tab.keep_picture("run-rolled-back")
    tab.get_by_label("From the trainer's own log").check()
    tab.shows("#curves", "Total reward (mean)")
    tab.press("Film the last checkpoint")
    tab.shows("#clips", "A checkpoint", 200)
    tab.keep_picture("run-ended")


def test_the_list_follows_runs_filters_them_and_overlays_their_curves(trainer, steered, new_tab):
    tab = new_tab(trainer.env)
    tab.open("/runs")
    tab.shows("main", "There is no run yet")
    write_events(trainer.logs / "old/slow", {"Train/mean_reward": [(step, step / 10) for step in range(50)]})
    spike = [(step, 100.0 if step == 3333 else 1.0) for step in range(9000)]
    write_events(trainer.logs / "old/spiky", {"Train/mean_reward": spike, "Loss/value": [(1, 0.5)]})
    trainer.finished("broken", "raise ValueError('no such joint')")
    trainer.do("killed", FOREVER)
    trainer.until_it_says("killed", "begun")
    tab.shows("#run-killed", "running")
    os.killpg(int((trainer.logs / "runs/killed/pid").read_text()), signal.SIGKILL)
    tab.shows("#run-killed", "lost")

    tab.get_by_label("State").select_option("unknown")
    tab.shows("#count", "2 of 4")
    assert tab.get_by_label("State").input_value() == "unknown"
    tab.get_by_label("State").select_option("")
    tab.get_by_label("Find").press_sequentially("OLD/")
    tab.shows("#count", "2 of 4")
    for name in ("broken", "killed"):
        with_box = tab.get_by_label(name, exact=True)
        if with_box.count():
            with_box.click()
            eventually(lambda box=with_box: not box.count())
    for name in ("old/slow", "old/spiky"):
        tab.get_by_label(f"Draw the curve of {name}").check()
    tab.shows("#overlay .legend", "old/slow 4.9")
    eventually(lambda: len(tab.drawn("Train/mean_reward")["lines"]) == 2)
    lines = {line["label"][0]: points(line) for line in tab.drawn("Train/mean_reward")["lines"]}
    assert (len(lines["old/slow"]), lines["old/spiky"][3333], len(lines["old/spiky"]) < 700) == (50, 100, True)
    tab.keep_picture("runs")
    tab.check_on_a_phone_in_the_dark("runs")
    tab.get_by_label("Metric").select_option("Loss/value")
    tab.shows("#overlay", "Not logged by old/slow")
    tab.reload()
    tab.shows("#overlay", "Not logged by old/slow")

    tab.open("/run?name=broken")
    tab.shows("#condition", "ValueError: no such joint")
    own = steered("own", TRAIN_SCRIPT=trainer.settings["TRAIN_SCRIPT"]).dial()
    tab.open("/runs")
    tab.get_by_role("link", name="mine/own").click()
    tab.shows("#state", "running")
    tab.press("Show it live")
    eventually(lambda: (tab.view()[..., 0] - tab.view()[..., 1] > 150).mean() > 0.5, 100)  # This env renders red.
    own.end()
    tab.shows("#condition", "The run is gone")


def test_a_goal_shows_its_tree_search_and_next_step_and_takes_feedback(project, new_tab):
    tab = new_tab(project.trainer.env)
    tab.open("/goals")
    tab.shows("#goals", "g not met")
    tab.get_by_role("link", name="g", exact=True).press("Enter")
    tab.shows("#due", "Due next: propose")
    project.goal(seeds=1, why="Quicker.")
    baseline = project.tried(hypothesis=HOSTILE)
    assert baseline["dashboard_url"] == tab.url
    project.conclude(1)
    project.tried({"agent.skill": 0.5})
    project.conclude(2)
    search = project.search({"agent.skill": "0.85..1"}, trials=3, wait=200)
    status = project.status()

    tab.shows("#g-search-1", search["why"])
    tab.shows("#due", status["how"])
    assert tab.text("#state") == ("met" if status["met"] else "not met")
    (low, high), value = baseline["scores"][0]["interval"], baseline["scores"][0]["value"]
    assert f"{value:.3g} ({low:.3g} to {high:.3g})" in tab.text("#g-001 summary")
    assert "agent.skill = 0.5" in tab.text("#g-002 summary")
    assert [caveat in tab.text("#g-002 summary") for caveat in status["experiments"][1]["caveats"]] == [True]
    starts = [tab.locator(f"#g-00{number} summary b").bounding_box()["x"] for number in (1, 2, 3)]
    assert starts == sorted(set(starts))
    tab.locator("#g-001 summary").press("Enter")
    tab.shows("#g-001", HOSTILE)

    tab.get_by_label("Tell the agent").fill(HOSTILE)
    tab.keyboard.press("Enter")
    tab.shows("#due", "Due next: answer")
    assert project.status()["unanswered"] == [HOSTILE]
    tab.keep_picture("goal")
    tab.check_on_a_phone_in_the_dark("goal")
    tab.press("Stop all work")
    tab.shows("#state", "stopped")
    tab.press("Allow work again")
    eventually(lambda: project.status()["next"] == "answer")

    tab.press("Write a report to keep")
    tab.get_by_role("link", name="Open it").click()
    tab.shows("#standing", "Experiments:")
    tab.set_viewport_size(PHONE)
    for details in tab.locator("article summary").all():
        details.click()
    assert not beyond_the_screen(tab.page)
    assert tab.locator("td[data-label=Result]").first.is_visible()
    tab.check_on_a_phone_in_the_dark("goal-report")
    tab.open("/")
    tab.shows("#runs", "succeeded")
    tab.keep_picture("overview")


def test_activity_shows_calls_as_they_come_with_verdicts_and_pictures(new_sim, new_tab, tmp_path):
    sim = new_sim(home=tmp_path)
    tab = new_tab(sim.env)
    tab.open("/activity")
    tab.shows("#calls", "No tool has been called")
    sim.up(robot="arm")
    response = sim.step_response(joints=["elbow"])
    sim.refusal("set_pose", name=HOSTILE)
    stepping = subprocess.Popen([BIN / "dex-isaac", "sim", "step", "10000000"], env=sim.env)
    tab.shows("#calls", "sim_step running by CLI")
    stepping.kill()
    stepping.wait()
    tab.shows("#calls", "sim_step interrupted by CLI")
    assert response["verdict"] in tab.text("#calls")
    assert f"name={HOSTILE}" in tab.text("#calls")
    eventually(lambda: tab.locator("#calls img").evaluate("picture => picture.naturalWidth") > 300)
    tab.keep_picture("activity")
    tab.check_on_a_phone_in_the_dark("activity")
    tab.get_by_label("Only failures").check()
    eventually(lambda: tab.locator("#calls li").count() == 1)
    tab.get_by_label("Find").fill("nothing like it")
    tab.shows("#calls", "No call matches")
