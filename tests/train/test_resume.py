"""train_start(resume=RUN), and what a start from a checkpoint alone says that it leaves behind."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from lab_2_support import TASK, given_to_script, new_lab
from live_support import Steered
from support import DATA, ROOT, eventually, isaac_lab
from train_support import FOREVER, OWN_SCRIPT, require_trainer

from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.settings import LAUNCH, Settings
from dex_isaac_mcp.train.host.runs.resuming import carried_steering
from dex_isaac_mcp.train.host.runs.store import Store

SAVES = "open(os.environ['ISAAC_MCP_RUN_DIR'] + '/model_3.pt', 'w').write('weights')\n"
BONUS = "def bonus(env):\n    return 100.0\n"


@pytest.fixture
def stored(new_trainer):
    """A home that the first release wrote. Its run was steered to a learning rate of 0.002, and stopped."""
    trainer = new_trainer()
    shutil.copytree(ROOT / "tests" / "golden" / "home-1", trainer.home)
    return trainer


def finished(trainer, name):
    status = trainer.wait(name, timeout=1000)
    assert status["state"] == "succeeded", trainer.text(name)
    return status


def under_way(trainer, name):
    run = Steered(trainer, name)
    eventually(lambda: run.status().get("iteration"), 300)
    return run


def test_a_script_goes_on_with_its_own_arguments_whatever_the_settings_are_now(trainer):
    first = trainer.do("a", SAVES, num_envs=7, seed=0, max_iterations=9)
    checkpoint = finished(trainer, "a")["checkpoints"][0]["file"]
    del trainer.settings["TRAIN_SCRIPT"]
    trainer.settings |= {"RUNNER": "slurm", "TRAIN_ARGS": "--new"}
    second = trainer.start(resume="a", run_name="b")
    assert second["command"][:-1] == [*first["command"][:11], "--checkpoint", checkpoint, *first["command"][11:-1]]
    assert (second["runner"], "is not known" in second["warnings"][0]) == ("local", True)
    finished(trainer, "b")
    third = trainer.start("t", resume="b", seed=4, max_iterations=2, extra_args=["x=1"])
    assert [third["resumed"][key] for key in ("num_envs", "seed", "max_iterations")] == [7, 4, 2]
    assert third["command"][1:2] + third["command"][13:16] == [str(OWN_SCRIPT), "--do", SAVES, "x=1"]


def test_a_start_from_a_checkpoint_alone_names_the_num_envs_and_seed_that_it_drops(trainer, tmp_path):
    trainer.do("a", SAVES, num_envs=7, seed=0)
    finished(trainer, "a")
    (warning,) = trainer.start("T", checkpoint="a")["warnings"]
    assert "num_envs=7 seed=0" in warning
    assert "resume='a'" in warning
    assert "warnings" not in trainer.start("T", checkpoint="a", num_envs=2, seed=1)

    (params := tmp_path / "theirs" / "params").mkdir(parents=True)
    (params / "agent.yaml").write_text("seed: 5\n")
    (params / "env.yaml").write_text("scene:\n  num_envs: 512\n")
    (checkpoint := params.with_name("model_9.pt")).write_text("weights")
    assert "num_envs=512 seed=5" in trainer.start("T", checkpoint=checkpoint)["warnings"][0]


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ({"resume": None}, "`task` is missing"),
        ({"resume": "steerd"}, "Did you mean 'steered'"),
        ({"task": "CartPole-v1"}, "is Pendulum-v1, not CartPole-v1"),
        ({"profile": "skrl"}, "is builtin, not skrl"),
        ({"fine_tune": True, "robot": "arm"}, "`fine_tune`, `robot` cannot be given"),
        ({"checkpoint": str(OWN_SCRIPT)}, "not a checkpoint of the run"),
        ({"run_name": "steered"}, "is taken"),
    ],
)
def test_what_would_be_another_run_is_refused(stored, args, words):
    given = {name: value for name, value in {"resume": "steered", **args}.items() if value}
    assert words in str(stored.refusal("start", **given))


@pytest.mark.parametrize(
    "name", ["launch.json", "live/interventions.json", "live/status.json", "checkpoints/agent_4096.pt"]
)
def test_a_run_is_not_resumed_without_what_a_damaged_file_held(stored, name):
    (path := stored.logs / "runs" / "steered" / name).write_bytes(path.read_bytes()[:50])
    error = stored.refusal("start", resume="steered")
    assert (error.code, str(path) in error.message) == ("bad_file", True)


def test_only_an_ended_run_that_was_started_here_is_resumed(trainer):
    trainer.do("a", SAVES + FOREVER)
    assert "has not ended" in trainer.refusal("start", resume="a").message
    (folder := trainer.logs / "rsl_rl" / "theirs").mkdir(parents=True)
    (folder / "model_1.pt").write_text("weights")
    assert "checkpoint='rsl_rl/theirs'" in trainer.refusal("start", resume="rsl_rl/theirs").hint


def carried(stored, checkpoint="checkpoints/agent_4096.pt", opening=None, **status):
    """What the stored run hands on, had it begun and ended so. It did 4 iterations, and set a knob after 2."""
    run = Store(Settings.from_env(stored.env)).find("steered")
    mailbox.write(run.folder / "steering.json", opening or {})
    mailbox.write(path := run.folder / "live" / "status.json", mailbox.read(path) | status)
    return carried_steering(run, run.folder / checkpoint, ())


def test_a_replay_goes_on_where_it_was(stored):
    replay = [{"iteration": 2, "knobs": {"agent.learning_rate": 0.002}}, {"iteration": 10, "knobs": {"env.g": 5}}]
    for checkpoint, left in (("checkpoints/agent_4096.pt", 6), ("live/checkpoints/good/agent_2048.pt", 8)):
        steps = carried(stored, checkpoint, {"replay": replay}, to_replay=1)[0]["replay"]
        assert [(step["iteration"], *step["knobs"]) for step in steps] == [(0, "agent.learning_rate"), (left, "env.g")]


def test_the_first_release_kept_a_curriculum_only_if_it_was_given_at_the_start(stored):
    plan = {"stages": [{"name": "a"}, {"name": "b"}]}
    status = {"stage": "b", "curriculum": {"stages": ["a", "b"], "stage": "b", "since": 1, "automatic": True}}
    opening, warnings = carried(stored, opening={"curriculum": plan}, **status)
    assert (opening["curriculum"], opening["stage"], warnings) == (
        plan,
        {"name": "b", "iterations": 3, "automatic": True},
        [],
    )
    opening, warnings = carried(stored, guard={"outcome": "watching"}, **status)
    assert (list(opening), "no promotion" in warnings[0], "not yet judged" in warnings[1]) == (["replay"], True, True)


@pytest.mark.parametrize(
    ("outcome", "verdict", "warns"),
    [
        ("inconclusive", "The metric is too noisy.", True),
        ("cancelled", "The run ended first, so the change is in its last checkpoint, unjudged.", True),
        ("cancelled", "The run was rolled back to good.", False),
        ("kept", "The metric did not fall.", False),
    ],
)
def test_a_change_that_its_guard_did_not_judge_is_warned_of(stored, outcome, verdict, warns):
    _, warnings = carried(stored, guard={"outcome": outcome, "verdict": verdict})
    assert any("not yet judged" in warning for warning in warnings) == warns


@pytest.mark.slow
def test_a_run_of_the_first_release_goes_on_with_its_live_change(stored):
    require_trainer()
    resumed = stored.start(resume="steered", run_name="a", max_iterations=1)["resumed"]
    assert [resumed[key] for key in ("num_envs", "seed", "live_changes")] == [2, 42, {"agent.learning_rate": 0.002}]
    status = finished(stored, "a")
    assert (status["checkpoints"][0]["step"], Steered(stored, "a").series("learning_rate")) == (5120, {1: 0.002})


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_knobs_terms_the_curriculum_and_the_iterations_left_are_carried_through_two_resumes(new_trainer, tmp_path):
    require_trainer()
    trainer, stages = (
        new_trainer(),
        [{"name": name, "knobs": {"env.g": g}} for name, g in (("a", 1), ("b", 2), ("c", 3))],
    )
    (ladder := tmp_path / "ladder.json").write_text(json.dumps(stages))
    (terms := tmp_path / "terms.py").write_text(BONUS)
    small = {"num_envs": 3, "seed": 7, "extra_args": ["agent.rollouts=8", "agent.hidden=4"]}
    trainer.start("Pendulum-v1", run_name="first", max_iterations=10**6, **small)
    first = under_way(trainer, "first")
    first.curriculum(action="load", stage=str(ladder), why="a test")
    first.curriculum(action="advance", why="a test")
    first.curriculum(action="manual", why="a test")
    first.add_reward(function=f"{terms}:bonus", weight=2, why="a test")
    first.change({"env.m": 1.5, "agent.learning_rate": 0.004})
    first.checkpoint(name="good")
    first.change({"env.l": 3})
    first.checkpoint(action="rollback", name="good", why="a test")
    first.checkpoint(name="cut")
    for file in ("learner.state", "checkpoint.json"):
        os.truncate(path := first.live / "checkpoints" / "cut" / file, 50)
        assert f"{path} is damaged" in first.refusal("checkpoint", action="rollback", why="a test").message
    first.after(2)
    done = first.control(action="stop")["iteration"]
    for path in (ladder, terms):
        path.unlink()

    changes = {"env.g": 2, "env.m": 1.5, "agent.learning_rate": 0.004, "reward.bonus.weight": 2}
    started = trainer.start(resume="first", run_name="second")
    assert "warnings" not in started
    assert [started["resumed"][key] for key in ("live_changes", "stage")] == [changes, "b"]
    second = under_way(trainer, "second")
    status = second.curriculum()
    assert (status["stages"], status["stage"], status["automatic"]) == (["a", "b", "c"], "b", False)
    assert ({name: second.value(name) for name in changes}, second.value("env.l")) == (changes, 1)
    second.curriculum(action="advance", why="a test")
    second.after(1)
    done += second.control(action="stop")["iteration"]
    assert 200 - 17 < second.series("mean_reward")[1] <= 200  # The pendulum's own reward is from -16.3 to 0.
    config = json.loads((second.folder / "params" / "config.json").read_text())
    assert [config[key] for key in ("num_envs", "seed", "agent.rollouts")] == [3, 7, 8]

    started = trainer.start(resume="second", run_name="third", extra_args=["agent.learning_rate=0.0005"])
    third = under_way(trainer, "third")
    assert (started["resumed"]["max_iterations"], third.curriculum()["stage"]) == (10**6 - done, "c")
    assert [third.value(name) for name in changes] == [3, 1.5, 0.0005, 2]


@pytest.mark.slow
@pytest.mark.parametrize("profile", ["skrl", "rsl_rl"])
def test_isaac_lab_2_goes_on_for_the_iterations_that_were_left(new_trainer, tmp_path, monkeypatch, profile):
    lab = new_lab(new_trainer, tmp_path, monkeypatch)
    monkeypatch.setenv("ENDS_AFTER", "60")  # Of the task's 150, each of 16 steps.
    given_to_script(lab, TASK, run_name="a", profile=profile, num_envs=32, seed=3, extra_args=["env.x=1"])
    for earlier, name, left in (("a", "b", 90), ("b", "c", 30)):
        words = " ".join(given_to_script(lab, resume=earlier, run_name=name))
        assert f"--num_envs 32 --seed 3 --max_iterations {left} " in words
        assert (" env.x=1 " in words, f"steps before {(150 - left) * 16}\n" in lab.text(name)) == (True, True)
    assert "all its 30 iterations" in lab.start(resume="c")["warnings"][0]


@pytest.mark.slow
def test_the_rsl_rl_of_isaac_lab_2_goes_on_from_the_learning_rate_that_it_had_reached(tmp_path):
    (script := tmp_path / "load.py").write_text(
        f"import runpy, torch\nrunner = runpy.run_path({str(DATA / 'steered_ppo.py')!r})['runner']\n"
        "runner.alg.optimizer.param_groups[0]['lr'] = 0.000123\n"
        "runner.save('a.pt')\nwith torch.inference_mode(): runner.load('a.pt')\nprint('rate', runner.alg.learning_rate)"
    )
    command = [isaac_lab("python"), LAUNCH, "train.external.launcher", "--resumed-at=0", "--", script]
    env = {**os.environ, "PYTHONPATH": str(isaac_lab("2.3.2-libraries"))}
    done = subprocess.run([*command, "rsl_rl", tmp_path, "1", "plain"], env=env, cwd=tmp_path, capture_output=True)
    assert done.stdout.endswith(b"rate 0.000123\n"), done.stderr


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_isaac_lab_goes_on_with_a_live_change(new_trainer):
    trainer, knob = new_trainer(PYTHON=isaac_lab("python")), "reward.alive.weight"
    trainer.start("Isaac-Cartpole", run_name="a", profile="rsl_rl", num_envs=8, seed=3, max_iterations=10**5)
    first = Steered(trainer, "a")
    first.change({knob: 5}, timeout=1000)
    done = first.control(action="stop")["iteration"]
    trainer.start(resume="a", run_name="b", max_iterations=2)
    status, second = finished(trainer, "b"), Steered(trainer, "b")
    assert (status["seed"], second.status()["num_envs"], second.value(knob)) == (3, 8, 5)
    assert status["checkpoints"][-1]["step"] == done  # rsl_rl counts from 0, and repeats the number that it loads.
    assert f"counts its steps on from {16 * done}." in Path(status["run_dir"], "output.log").read_text()
