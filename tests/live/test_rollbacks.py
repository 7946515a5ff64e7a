"""A stretch that was rolled back is no part of a run's figures."""

import json
import shutil
import sys

import numpy as np
import pytest
from live_support import Steered, tensors
from support import DATA, ROOT, eventually, isaac_lab
from train_support import pairs, require_trainer, write_events

from dex_isaac_mcp.live.meter import Meter
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.train.host.runs import rollbacks
from dex_isaac_mcp.train.host.runs.checkpoints import checkpoint_of
from dex_isaac_mcp.train.host.runs.store import Run, Store

REWARD, LOSS = "Reward / Total reward (mean)", "Loss / Value loss"


def event(iteration, kind, what="", **more):
    return {"time": 1.0, "iteration": iteration, "kind": kind, "what": what, "by": "a test", "why": None, **more}


@pytest.mark.parametrize(
    ("story", "expected"),
    [
        ([(30, "to iteration 10; env.g: 3 → 10")], [(10, 30)]),
        ([(30, "to iteration 10"), (50, "to iteration 40")], [(10, 30), (40, 50)]),
        ([(30, "to iteration 20"), (32, "to iteration 30")], [(20, 30), (30, 32)]),
        ([(5, "a"), (30, "to iteration 10"), (50, "to a, of iteration 5")], [(5, 50)]),
        ([(25, "a"), (30, "to iteration 10"), (35, "to a, of iteration 25")], [(25, 35)]),
        ([(30, "a"), (30, "to iteration 10"), (30, "to a, of iteration 30")], []),
        ([(30, "to iteration 10"), (30, "a"), (40, "to a, of iteration 30")], [(10, 30), (30, 40)]),
    ],
)
def test_only_what_did_not_lead_to_the_present_is_undone(story, expected):
    events = [event(at, "rollback" if what.startswith("to ") else "checkpoint", what) for at, what in story]
    assert [each.iterations for each in rollbacks.undone_spans(events)] == expected


def test_a_restart_in_the_same_folder_keeps_the_rollbacks_before_its_first_step(tmp_path):
    stories = {
        "live-1": [
            event(0, "start", step=0),
            event(3, "rollback", "to iteration 1", step=30, to_step=10),
            event(4, "recovered", step=40),
            event(9, "rollback", "to iteration 7", step=90, to_step=70),
        ],
        "live": [event(0, "start", step=60)],
    }
    for name, story in stories.items():
        (folder := tmp_path / name).mkdir()
        (folder / "events.jsonl").write_text("".join(json.dumps(each) + "\n" for each in story))
        for file in ("session.json", "run.lock"):
            (folder / file).touch()
    (stretch,) = rollbacks.undone_in(Run("a", tmp_path), 0)
    assert (stretch.steps, stretch.mixed_until) == ((10, 30), 40)


def test_an_episode_that_spans_a_rollback_is_not_counted():
    meter = Meter(2, 0)
    meter.add(np.array([100.0, 100.0]), np.array([False, True]), False, None)
    meter.end_iteration(1, {})
    meter.forget_after(0, episodes_averaged=2)
    assert meter.headline() == {}
    for iteration, is_mixed in ((2, True), (3, False)):
        meter.add(np.ones(2), np.ones(2, bool), False, None)
        assert (meter.end_iteration(iteration, {})["mean_return"], meter.is_mixed) == (1, is_mixed)


@pytest.fixture
def stored(new_trainer):
    """A run as the last release wrote it, whose events have no steps. It earns 2.8, and 8.1 in iterations 21 to 40."""
    trainer = new_trainer()
    shutil.copytree(ROOT / "tests" / "golden" / "home-1", trainer.home)
    folder = trainer.logs / "runs" / "steered"
    next(folder.glob("events.out.*")).unlink()
    curve = [(1024 * at, 8.1 if 20 < at <= 40 else 2.8) for at in range(1, 42)]
    write_events(folder, {REWARD: curve, LOSS: curve})
    write_events(trainer.logs / "x" / "plain", {REWARD: [(step, 4) for step, _ in curve]})
    rows = [{"iteration": step // 1024, "metrics": {"mean_return": value}} for step, value in curve]
    (folder / "live" / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "live" / "events.jsonl").write_text(json.dumps(event(40, "rollback", "to iteration 20")) + "\n")
    for at in (20, 30):
        shutil.copy(folder / "checkpoints" / "agent_4096.pt", folder / "checkpoints" / f"agent_{1024 * at}.pt")
    return trainer


def test_the_readers_of_a_stored_run_leave_it_out(stored):
    points = stored.metrics("steered", tag="reward")
    assert [step // 1024 for step, _ in pairs(points)] == [*range(1, 21), 41]
    assert points["rolled_back"] == [{"first_step": 21 * 1024, "last_step": 40 * 1024, "points": 20}]
    assert len(pairs(stored.metrics("steered", tag="reward", attempt=1))) == 41
    assert "undid iterations 21 to 40" in stored.status("steered")["reason"]
    assert stored.wait("steered", above=5)["outcome"] == "ended"
    live = Steered(stored, "steered").metrics(names=["return"])
    assert {each["value"] for each in live["points"]} == {2.8}
    rows = stored.checkpoints("steered")["checkpoints"]
    assert [(row["step"] // 1024, row.get("rolled_back")) for row in rows] == [(4, None), (20, None), (30, True)]
    store = Store(Settings.from_env(stored.env))
    assert checkpoint_of(store.find("steered"), None, store).name == "agent_20480.pt"


def test_skrls_best_is_chosen_again_without_it(stored):
    folder = stored.logs / "runs" / "steered" / "checkpoints"
    shutil.copy(folder / "agent_30720.pt", folder / "best_agent.pt")
    assert stored.checkpoints("steered")["checkpoints"][0]["rolled_back"]
    store = Store(Settings.from_env(stored.env))
    assert checkpoint_of(store.find("steered"), "best", store).name == "agent_4096.pt"  # The first of equals.


def test_a_log_whose_steps_cannot_be_matched_says_so(stored):
    (stored.logs / "runs" / "steered" / "params" / "config.json").unlink()
    points = stored.metrics("steered", tag="reward")
    assert (points["total_points"], "its figures include them" in points["warnings"][0]) == (41, True)


@pytest.mark.slow
def test_plots_and_comparisons_of_a_stored_run_leave_it_out(stored):
    compared = stored.compare(["steered", "x/plain"])
    assert "highest first: x/plain 4 (lately flat), steered 2.8" in compared["verdict"]
    (curve,) = stored.plot("steered", tags=["reward"])["curves"]
    assert (curve["final"], curve["max"], curve["trend"]) == (2.8, 2.8, "flat")


def rolled_back(run, knobs, iterations):
    """Returns the iterations of the checkpoint and of the rollback. The run is left paused."""
    run.control(action="pause")
    saved = run.checkpoint(name="good")["checkpoints"][0]["iteration"]
    run.change(knobs)
    run.control(action="resume")
    run.after(iterations)
    last = run.control(action="pause")["iteration"]
    run.checkpoint(name="bad")
    run.checkpoint(action="rollback", name="good", why="a test")
    return saved, last


@pytest.mark.slow
def test_a_run_that_earns_3_is_never_said_to_earn_30(new_trainer):
    """The tip is always within 10 m, so an episode of 1 s earns the weight of at_goal. It spans iterations."""
    require_trainer()
    trainer = new_trainer()
    args = [f"reward.{name}.weight=0" for name in ("distance", "near", "action_rate", "joint_speed")]
    args += ["reward.at_goal.weight=3", "env.tolerance=10", "env.episode_seconds=1", "agent.rollouts=8"]
    args += ["agent.hidden=4", "agent.checkpoint_every=2"]
    trainer.start("Reach", run_name="a", robot="arm", num_envs=8, max_iterations=10**5, extra_args=args)
    (run := Steered(trainer, "a")).after(4)
    saved, last = rolled_back(run, {"reward.at_goal.weight": 30}, 10)
    assert run.status()["headline"]["mean_return"] == pytest.approx(3)
    assert trainer.status("a")["latest_metrics"][REWARD]["value"] == pytest.approx(3)
    assert [row.get("rolled_back") for row in run.checkpoint(action="list")["checkpoints"]] == [None, True]
    run.control(action="resume")
    (recovered,) = eventually(lambda: run.story("recovered"), 60)
    run.after(3)
    run.control(action="stop")

    assert max(value for _, value in pairs(trainer.metrics("a", tag="reward", attempt=1))) > 15
    (curve,) = trainer.plot("a", tags=["reward"])["curves"]
    assert (curve["min"], curve["final"], curve["max"]) == pytest.approx((3, 3, 3))
    assert curve["last_step"] > 8 * recovered["iteration"]
    assert {each["value"] for each in run.metrics(names=["return"])["points"]} == {3}
    rows = trainer.checkpoints("a")["checkpoints"]
    undone = [row for row in rows if row.get("rolled_back")]
    assert [row["step"] // 8 for row in undone] == [at for at in range(saved + 1, last) if at % 2 == 0]
    score = trainer.eval("a", checkpoint=undone[-1]["name"], episodes=2)
    assert score["mean_return"] == pytest.approx(3)
    assert "a rollback undid" in str(score["warnings"])
    assert "reward.at_goal.weight is 3.0 here and was 30.0 in training" in str(score["warnings"])
    assert "at_goal" not in str(trainer.eval("a", episodes=2).get("warnings"))


@pytest.mark.slow
@pytest.mark.parametrize(("library", "stride", "offset"), [("skrl", 10, 0), ("rsl_rl", 1, -1)])
def test_the_steps_are_those_of_the_librarys_own_log(steered, library, stride, offset):
    """rsl_rl counts its iterations from 0."""
    require_trainer()
    run, python = steered(), sys.executable if library == "skrl" else isaac_lab("python")
    run.launch(python, DATA / "steered_ppo.py", library, run.folder, 10**6, env={**run.trainer.env, "PYTHONPATH": ROOT})
    saved, last = rolled_back(run.begun(), {"agent.learning_rate": 0.002}, 3)
    final = run.control(action="stop")["checkpoint"]
    (stretch,) = rollbacks.undone_spans(rollbacks.events_of(run.live))
    assert stretch.steps == (stride * saved + offset, stride * last + offset)
    good = run.checkpoint(action="list")["checkpoints"][0]["file"]
    assert good.endswith(f"_{stretch.steps[0]}.pt")
    store = Store(Settings.from_env(run.trainer.env))
    assert str(checkpoint_of(store.find(run.name), None, store)) == final
    assert tensors(final) == tensors(good)
    assert not run.trainer.checkpoints(run.name)["checkpoints"][-1].get("rolled_back")
