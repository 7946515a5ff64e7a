"""What users have stored keeps opening. tests/golden/home-N is a home with version N of each format, and never changes.

It is read in another place than it was written in. The expected values are what was typed into it.
"""

import json
import shutil
from statistics import mean

import pytest
from live_support import Steered
from support import ROOT
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from train_support import pairs, require_trainer

from dex_isaac_mcp.host.activity import ActivityLog
from dex_isaac_mcp.settings import Settings


@pytest.fixture
def stored(new_trainer):
    trainer = new_trainer()
    shutil.copytree(ROOT / "tests" / "golden" / "home-1", trainer.home)
    return trainer


def test_a_robot_json(stored, sim):
    params = sim.reload(robot=stored.home / "gripper.json")["params"]
    assert (params["stiffness"], params["damping"]) == (321, 12)


def test_a_run_folder_and_its_mailbox(stored):
    status, run = stored.status("steered"), Steered(stored, "steered")
    assert (status["state"], status["task"], status["checkpoints"][0]["step"]) == ("stopped", "Pendulum-v1", 4096)
    logged = EventAccumulator(str(run.folder)).Reload().Scalars("Reward / Total reward (mean)")
    assert pairs(stored.metrics("steered", tag="reward")) == [(each.step, each.value) for each in logged]
    assert (run.status()["state"], run.value("agent.learning_rate")) == ("stopped", 0.002)
    assert [each.get("why", each["what"]) for each in run.story("set", "note")] == ["It is slow.", "Looks fine."]
    assert run.checkpoint(action="list")["checkpoints"][0]["name"] == "good"
    assert run.metrics()["iterations"] == [1, 4]
    assert stored.call("live_diagnose", trace=next(run.live.glob("media/*.npz")))["seconds"] == 1


def test_a_ledger(stored):
    status = stored.call("exp_status", goal="pole")
    first, second = status["experiments"]
    assert (first["state"], first["conclusion"], second["state"]) == ("falsified", "They are not.", "proposed")
    assert (status["met"], status["next"], "feedback: Try a higher rate." in status["notes"]) == (False, "run", True)
    assert all("rests on one seed" in each["caveats"][0] for each in (first, status["last"]))
    episodes = (stored.home / "experiments/pole/001/episodes-s42.jsonl").read_text().splitlines()
    assert status["distance"][0]["value"] == pytest.approx(mean(json.loads(each)["length"] for each in episodes))

    stored.call("exp_goal", name="pole", criteria=["length >= 5"], why="So that the stored policy passes.")
    status = stored.call("exp_status", goal="pole")
    assert (status["met"], "has not been confirmed" in status["shortfall"], status["seeds"]) == (False, True, 3)
    assert "rests on one seed" in (stored.home / "experiments/pole/iterations.md").read_text()


def test_a_ledger_of_version_2_with_controls_a_confirmation_and_a_search(new_trainer, tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "golden" / "experiments-2", tmp_path / "experiments")
    status = new_trainer(EXPERIMENTS_DIR=folder).call("exp_status", goal="g")
    last, (search,) = status["last"], status["searches"]
    assert (status["met"], status["policy"]["episodes"], last["verdict"]) == (True, 100, "validated")
    assert (last["scores"][0]["by_seed"], last["scores"][0]["parent_by_seed"]) == ([1] * 3, [0.2] * 3)
    assert (search["trials"], search["best"]["settings"], search["winner"]) == (
        {"evaluated": 2},
        {"agent.skill": 1},
        True,
    )


@pytest.mark.slow
def test_a_checkpoint_a_curriculum_and_a_replay_train_on(stored):
    require_trainer()
    ladder = {"curriculum": stored.home / "ladder.json"}
    for name, more, rate in (("a", {"replay": "steered"}, 0.002), ("b", ladder, 0.01)):
        args = {"num_envs": 2, "max_iterations": 4, "extra_args": ["agent.rollouts=16", "agent.hidden=4"], **more}
        stored.start("Pendulum-v1", run_name=name, checkpoint="steered", **args)
        assert stored.wait(name)["state"] == "succeeded", stored.text(name)
        assert Steered(stored, name).value("agent.learning_rate") == rate


def test_a_record_of_calls(tmp_path):
    shutil.copytree(ROOT / "tests" / "golden" / "activity-1", tmp_path / ".cache" / "activity")
    (call,) = ActivityLog(Settings(tmp_path, tmp_path / "s")).calls()
    assert (call["client"], call["args"], call["ok"], call["seconds"]) == ("CLI", {"n": "60"}, True, 0.5)
