"""Tasks of named terms, really training: a user's file, steering, export, the loop and a stored checkpoint."""

import json
import time
from pathlib import Path

import numpy as np
import pytest
from live_support import Steered
from PIL import Image
from support import ROOT, eventually, pixels, require
from task_support import batch, robot_json, walker_urdf
from train_support import require_trainer

from dex_isaac_mcp.config.paths import has_robot_data
from dex_isaac_mcp.tasks.symmetry import find_symmetry

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

SMALL = ["agent.hidden=8", "agent.learning_epochs=1"]


@pytest.fixture
def trainer(new_trainer):
    require_trainer()
    return new_trainer()


@pytest.fixture
def walker(tmp_path):
    (folder := tmp_path / "project").mkdir()
    return robot_json(folder, walker_urdf())


def finished(trainer, name):
    status = trainer.wait(name, timeout=800)
    assert status["state"] == "succeeded", trainer.text(name)
    return status


def test_a_urdf_becomes_a_walking_exported_policy_with_a_term_of_ones_own(trainer, walker):
    written = trainer.call("task_init", robot=walker.with_suffix(".urdf"), path=walker.with_name("walk.py"))
    file = Path(written["path"])
    file.write_text(file.read_text().replace("power, weight=0.0", "power, weight=-0.001"))
    started = trainer.start(written["task"], run_name="a", max_iterations=130)
    assert started["choices"] == written["choices"]
    file.write_text("raise ValueError")  # The run has its own copy.
    assert finished(trainer, "a")["latest_metrics"]["Episode_Reward/power"]["value"] < 0

    score = trainer.eval("a", episodes=10)
    means = {name: estimate["mean"] for name, estimate in score["metrics"].items()}
    assert (score["success_rate"] >= 0.9, means["alternation"] > 0.7, means["reward/power"] < 0) == (True, True, True)
    assert trainer.eval("a", episodes=5, engine="batch")["success_rate"] >= 0.6
    assert pixels(trainer.play("a", seconds=0.3)).std() > 10

    policy = trainer.call("policy_export", run_name="a")["path"]
    for engine in ("mujoco", "physx"):
        walked = trainer.call("policy_run", policy=policy, engine=engine, command=[0.8, 0, 0], seconds=10)
        assert (walked["fell"], walked["distance"] > 5) == (False, True)
    assert trainer.start(resume="a", run_name="b", max_iterations=1)["task"] == written["task"]
    finished(trainer, "b")


def test_a_faulty_term_leaves_no_run(trainer, tmp_path):
    file = Path(trainer.call("task_init", robot="arm", kind="reach", path=tmp_path / "mine.py")["path"])
    file.write_text(text := file.read_text().replace(".sum(axis=1)", ""))
    line = text.splitlines().index("def power(env):") + 1
    assert (
        f"'power' in {file}, line {line}, gave an array of the shape"
        in trainer.refusal("start", f"{file}:Task").message
    )
    assert trainer.refusal("start", f"{tmp_path}/none.py:Task").code == "not_found"
    assert "only for skrl" in trainer.refusal("start", f"{file}:Task", profile="rsl_rl").message
    file.write_text(text.replace("ROBOT =", "# "))
    assert "names no robot" in trainer.refusal("start", f"{file}:Task").message
    assert "16,384 envs" in trainer.refusal("start", "Reach", robot="arm", num_envs=20_000).message


def test_a_walker_on_rough_ground_is_steered_and_diagnosed(trainer, walker, tmp_path):
    settings = {"num_envs": 6, "extra_args": [*SMALL, "env.terrain=rough", "env.episode_seconds=1"]}
    trainer.start("Velocity", robot=walker, run_name="a", max_iterations=10**6, curriculum="terrain", **settings)
    (run := Steered(trainer, "a")).after(1)
    assert run.status()["stage"] == "level_0"
    run.curriculum(action="goto", stage="level_9", why="a test")
    knobs = (
        "reward.gait.std",
        "command.base_velocity.lin_vel_x",
        "event.push.velocity_range",
        "event.reset_base.yaw_range",
    )
    changed = run.change(dict(zip(knobs, (0.3, [0, 2], [-3, 3], [0, 0]), strict=True)))["changes"]
    assert [change["takes_effect"] for change in changed] == [
        "at the next step",
        "when each env's command is next drawn",
        "when the event next fires",
        "at each env's next reset",
    ]
    assert "only at the start" in run.refusal("change", knobs={"event.mass.scale_range": [1, 2]}).message

    (file := tmp_path / "terms.py").write_text("def steady(env):\n    return 2 + 0 * env.robot.root_height")
    at = run.add_reward(function=f"{file}:steady", weight=1, why="a test")["iteration"]
    run.change({"event.push.interval_range_s": [0.2, 0.2]})
    report = run.diagnose(seconds=4)
    assert len(report["feet"]) == 4
    assert "falls" in {finding["code"] for finding in report["findings"]}
    assert report["reward_per_step"]["steady"] == pytest.approx(2 * 0.02)
    assert max(run.series("Episode_Reward/steady")) > at
    assert "It is on steps" in run.look(env="steps")["picked"]

    kinds = [event["kind"] for event in run.events(changes=True, last=99)["events"]]
    assert kinds == ["stage", "stage", "set", "add_reward", "set"]
    run.control(action="stop")
    warnings = " ".join(trainer.eval("a", episodes=2)["warnings"])
    assert "level 5 of the rough ground" in warnings
    assert "reward.gait.std is 0.45 here and was 0.3" in warnings
    policy = json.loads(Path(trainer.call("policy_export", run_name="a")["path"]).read_text())
    assert policy["observations"][-1]["grid"] == [7, 5]


def test_a_run_films_itself_until_it_is_told_not_to(trainer):
    trainer.start(
        "Reach",
        robot="arm",
        run_name="a",
        num_envs=2,
        max_iterations=10**6,
        extra_args=[*SMALL, "agent.checkpoint_every=1000000"],
    )
    (run := Steered(trainer, "a")).after(1)
    run.control(action="pause")  # Time passes all the same, at no cost.
    time.sleep(56)
    run.control(action="resume")
    eventually(lambda: list(run.live.glob("media/progress/iteration_*.gif")), 120)
    (clip,) = run.look(every=0)["progress_clips"]
    with Image.open(clip) as gif:
        assert (gif.size, gif.n_frames > 5, np.array(gif.convert("RGB")).std() > 10) == ((320, 240), True, True)


def test_a_reward_function_for_one_robot_env_still_works(trainer, tmp_path):
    """It checks for itself that the engine which it is given has its env's state."""
    (file := tmp_path / "terms.py").write_text(
        "def old(env):\n"
        "    links = [link.name for link in env.rig.setup.model.links]\n"
        "    tip, goal = env.engine.body_poses()[links.index(env.config.env.tip), :3, 3], env.view()[1][-1, :3, 3]\n"
        "    assert abs(sum((tip - goal) ** 2) ** 0.5 - env.errors()['distance']) < 1e-6\n"
        "    assert len(env.targets()) == len(env.efforts()) == len(env.engine.joint_state()[0])\n"
        "    assert env.assess().terms['distance'] == env.errors()['distance'] and 'near' in env.parts\n"
        "    error, _, _ = env.assess().observation\n"
        "    assert abs(error - (goal - tip)).max() < 1e-5\n"
        "    return 3.0 if env.steps <= env.episode_steps else 0.0\n"
    )
    settings = [*SMALL, "env.episode_seconds=1", "env.tip=tool"]
    trainer.start("Reach", robot="arm", run_name="a", num_envs=3, max_iterations=10**6, extra_args=settings)
    (run := Steered(trainer, "a")).after(1)
    run.add_reward(function=f"{file}:old", weight=0.5, why="a test")
    run.after(3)
    assert list(run.series("Episode_Reward/old").values())[-1] == pytest.approx(3 * 0.5)
    assert not run.story("problem")
    file.write_text("def bad(env):\n    return env.engine.nose")
    assert "no attribute 'nose'" in run.refusal("add_reward", function=f"{file}:bad", weight=1, why="a test").message


@pytest.mark.parametrize(("task", "robot", "file"), [("Reach", "arm", "reach"), ("CubeReorient", "hand", "cube")])
def test_a_checkpoint_of_version_1_scores_as_it_did_and_trains_on(trainer, tmp_path, task, robot, file):
    """tests/golden/tasks-1 has the first release's checkpoints, less their robots' absolute paths, and its scores."""
    import torch

    golden = ROOT / "tests" / "golden" / "tasks-1"
    settings = {"robot": robot, "num_envs": 2, "max_iterations": 1, "extra_args": ["agent.hidden=8"]}
    trainer.start(task, run_name="a", checkpoint=golden / f"{file}.pt", **settings)
    finished(trainer, "a")
    stored = [json.loads(line) for line in (golden / f"{file}.jsonl").read_text().splitlines()]
    assert trainer.eval("a", episodes=1)["mean_length"] == stored[0]["length"]

    saved = torch.load(golden / f"{file}.pt", weights_only=True)
    saved["dex_isaac_mcp"]["robot"] = (trainer.logs / "runs" / "a" / "robot.json").read_text()
    torch.save(saved, checkpoint := tmp_path / "agent_1.pt")
    score = trainer.eval("a", checkpoint=checkpoint, episodes=len(stored), seed=7)
    for name in stored[0]:
        assert score["metrics"][name]["mean"] == pytest.approx(np.mean([each[name] for each in stored]), abs=0.05)


def test_a_symmetric_policy_stays_so_as_it_learns(walker, tmp_path, own_home):
    require_trainer()
    import torch

    from dex_isaac_mcp.train.ppo.agent import likeliest_action, make_agent
    from dex_isaac_mcp.train.ppo.rollouts import Rollouts

    env = batch("Velocity", walker, "agent.hidden=9,8")
    agent = make_agent(env.config.agent, env, env.num_envs, "cpu", tmp_path / "logs")
    agent.enable_training_mode(True)
    before = torch.nn.utils.parameters_to_vector(agent.policy.parameters()).clone()
    rollouts = Rollouts(agent, env, 0)
    for _ in range(5):
        rollouts.iterate()
    assert (torch.nn.utils.parameters_to_vector(agent.policy.parameters()) - before).abs().max() > 0.02
    symmetry = find_symmetry(env)[0]
    for seen in env.observations:
        mirrored = likeliest_action(agent, symmetry.observations.image(seen).astype(np.float32))
        assert mirrored == pytest.approx(symmetry.actions.image(likeliest_action(agent, seen)), abs=1e-5)


def test_a_checkpoint_of_another_kind_of_network_is_refused(trainer, walker):
    settings = {"robot": walker, "num_envs": 4, "max_iterations": 1}
    trainer.start("Velocity", run_name="a", extra_args=["agent.symmetry=false", "agent.activation=elu"], **settings)
    finished(trainer, "a")
    assert "agent.activation=elu" in trainer.refusal("start", "Velocity", checkpoint="a", **settings).hint
    refusal = trainer.refusal("start", "Velocity", checkpoint="a", extra_args=["agent.activation=elu"], **settings)
    assert "agent.symmetry=false" in refusal.hint


def test_the_franka_learns_to_lift_and_the_export_does_it_too(trainer):
    require(has_robot_data(), "the 'robots' extra")
    trainer.start("Lift", run_name="a", max_iterations=70)
    finished(trainer, "a")
    assert trainer.eval("a", episodes=20)["success_rate"] >= 0.7
    policy = trainer.call("policy_export", run_name="a")["path"]
    assert trainer.call("policy_run", policy=policy, seconds=4)["goal_error"] < 0.12  # It lies 0.15 m below.


def test_the_loop_audits_a_task_file_and_trains_its_snapshot(trainer, walker):
    written = trainer.call("task_init", robot=walker, path=walker.with_name("walk.py"))
    settings = {"num_envs": 4, "max_iterations": 2, "env.episode_seconds": 0.4, "agent.hidden": 8}
    goal = {"criteria": ["distance >= 5 in 80%"], "guards": ["alternation >= 0.7"], "episodes": 3, "seeds": 1}
    trainer.call("exp_goal", name="walk", task=written["task"], settings=settings, **goal)
    assert trainer.call("exp_audit", goal="walk")["state"] == "done"
    trainer.call("exp_propose", goal="walk", hypothesis="It walks.", prediction="It gets 5 m away.")
    trainer.call("exp_run", id="walk-001", wait=600)
    (experiment,) = trainer.call("exp_status", goal="walk")["experiments"]
    assert experiment["state"] in ("falsified", "inconclusive")
    tasks = {trainer.status(run["run_name"])["task"] for run in trainer.list()["runs"]}
    assert tasks
    assert all(Path(task).is_relative_to(trainer.home) and task.endswith("walk.py:Task") for task in tasks)
