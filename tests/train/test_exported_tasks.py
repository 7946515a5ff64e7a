"""Exported tasks on real Isaac Lab 3.0, with Newton, on the CPU."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from export_support import contacts_on_the_engine, largest_differences, our_terms, random_states, run_probe, task_env
from live_support import Steered
from support import DATA, call, isaac_lab, mcp_session, pixels, require
from task_support import robot_json, walker_urdf
from train_support import require_trainer

from dex_isaac_mcp.config.paths import has_robot_data

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]

OWN = f"{DATA / 'isaac' / 'own_walk.py'}:Own"
FROM_A_STEP = ("critic/contacts", "critic/effort")  # A state alone does not give these.


@pytest.fixture
def trainer(new_trainer):
    require_trainer()
    require(has_robot_data(), "the 'robots' extra")
    return new_trainer(PYTHON=isaac_lab("python"))


def finished(trainer, name):
    status = trainer.wait(name, timeout=1000)
    assert status["state"] == "succeeded", trainer.text(name)
    return status


def compare(exported, env, **more):
    """Check every term from random states. A value above 1 has to agree to the same share of itself."""
    given = random_states(env)
    ours = our_terms(env)
    found = run_probe(isaac_lab("python"), exported, given | more)
    sizes = {name: max(1, np.abs(values).max()) for name, values in ours.items()}
    differences = largest_differences(ours, found)
    assert {n: d for n, d in differences.items() if d > 1e-4 * sizes.get(n, 1) and n not in FROM_A_STEP} == {}
    assert (found["modules"].tolist(), found.get("is_finite", True)) == ([], True)
    return found, differences


@pytest.mark.parametrize(
    ("task", "robot", "count", "overrides"),
    [
        ("Reach", "franka", 100, []),
        ("Lift", "franka", 20, []),
        ("CubeReorient", "allegro_hand", 20, []),
        ("CubeHold", "allegro_hand", 20, []),
        ("Velocity", "go1", 20, ["env.terrain=rough"]),
        (OWN, "solo12", 20, []),
    ],
    ids=["reach", "lift", "reorient", "hold", "rough", "own"],
)
def test_every_term_agrees_with_ours(trainer, task, robot, count, overrides):
    exported = trainer.call("task_export", task=task, robot=robot, extra_args=overrides)
    found, differences = compare(exported, env := task_env(task, robot, count, overrides))
    if task == "Reach":
        assert max(differences.values()) < 1e-4
    if task == OWN:  # One event of its own lifts the base, and another adds to what Isaac Lab's has drawn.
        assert found["start/position"][:, 2] == pytest.approx(env.scene.legs.base_height + 0.125, abs=1e-5)
        assert np.abs(found["start/joint_offset"] - 0.3).max() == pytest.approx(0.1, abs=0.01)
        assert found["start/command/height"] == pytest.approx(0.25)  # A step event copies the action into it.


def test_randomisation_and_motors_reach_the_physics(trainer, tmp_path):
    robot = robot_json(tmp_path, walker_urdf(), actuator={"stiffness": 30, "damping": 0.5})
    overrides = ["event.delay.delay_range=[0.0125,0.0125]", "event.friction.friction_range=[0.1,0.3]"]
    exported = trainer.call("task_export", task="Velocity", robot=robot, extra_args=overrides)
    env = task_env("Velocity", str(robot), 32)
    found = run_probe(isaac_lab("python"), exported, random_states(env), exported["task"])

    # With physics steps of 5 ms, half of a new target arrives in the third step, and all of it in the fourth.
    arrived = found["start/targets"] / (0.3 * env.scene.action_factor)
    assert arrived == pytest.approx(np.broadcast_to(np.reshape([0, 0, 0.5, 1, 1], (5, 1, 1)), arrived.shape), abs=1e-4)
    ground, shapes = np.split(np.sort(found["start/friction"], axis=1), [1], axis=1)
    assert (np.ptp(shapes, axis=1).max(), len(np.unique(shapes))) == (0, 32)
    assert ground.max() < 0.0999 < shapes.min() < shapes.max() < 0.3001
    assert 0.85 * 30 <= found["start/stiffness"].min() < 27 < 33 < found["start/stiffness"].max() <= 1.15 * 30
    assert 1.2 < found["start/mass"][:, 0].max() / found["start/mass"][:, 0].min() <= 1.15 / 0.85


def test_a_go2_from_the_cpu_walks_there_and_is_trained_on_steered_and_brought_back(trainer, tmp_path):
    trainer.start("Velocity", robot="go2", run_name="cpu", max_iterations=200)
    finished(trainer, "cpu")

    async def script(client):
        exported = await call(client, "task_export", task="Velocity", checkpoint="cpu")
        more = {"run_name": "lab", "num_envs": 16, "extra_args": ["reward.alive.weight=2", "agent.learning_rate=1e-4"]}
        return exported, await call(client, "train_start", task="Velocity", engine="isaac", checkpoint="cpu", **more)

    exported, started = mcp_session(trainer, script)
    found, differences = compare(exported, task_env("Velocity", "go2", 100), checkpoint=exported["checkpoint"])
    assert max(value for name, value in differences.items() if name not in FROM_A_STEP) < 1e-4
    has_walked = ~found["course/fell"].any(axis=0) & (np.linalg.norm(found["course/position"][-1, :, :2], axis=1) > 5)
    assert has_walked.mean() >= 0.9
    duty = contacts_on_the_engine(trainer.call("train_checkpoints", run_name="cpu")["checkpoints"][-1]["file"], 3)
    assert found["course/critic"][..., -4:].mean(axis=(0, 1)) == pytest.approx(duty.mean(axis=(0, 1)), abs=0.05)

    assert (started["profile"], started["task"]) == ("exported", "Velocity")
    (run := Steered(trainer, "lab")).after(1)
    assert (run.value("reward.alive.weight"), run.value("agent.learning_rate")) == (2, 1e-4)
    run.change({"reward.alive.weight": 5, "env.test_command": [0.5, 0, 0], "command.base_velocity.standing": 0})
    assert "only at the start" in run.refusal("change", knobs={"event.mass.scale_range": [1, 2]}).message
    (file := tmp_path / "terms.py").write_text(
        "def steady(env):\n    return 2 + 0 * env.robot.root_height\n"
        "def own_way(env):\n    return 3 + 0 * env.scene['robot'].data.joint_vel.torch[:, 0]\n"
    )
    for name in ("steady", "own_way"):
        run.add_reward(function=f"{file}:{name}", weight=1, why="a test")
    report = run.diagnose(seconds=4, env=1)
    per_step = [report["reward_per_step"][name] for name in ("alive", "steady", "own_way")]
    assert per_step == pytest.approx(np.array([5, 2, 3]) * 0.02, rel=0.01)
    assert [0.3 < foot["on_ground"] < 0.7 for foot in report["feet"]] == [True] * 4
    assert pixels(run.look()).std() > 10
    assert trainer.wait("lab", tag="Metrics/success_rate", above=0, timeout=600)["outcome"] == "crossed"

    # A base that must stay at 1.5 times its height ends every episode at once.
    run.checkpoint(action="save", name="walking")
    run.change({"termination.sunk.share": 1.5})
    last = run.after(3)["iteration"]
    assert run.series("Metrics/fell")[last] == 1
    run.checkpoint(action="rollback", name="walking", why="a test")
    run.control(action="stop")
    trainer.wait("lab", timeout=100)

    resumed = trainer.start(resume="lab", run_name="more", max_iterations=2)["resumed"]
    assert (resumed["num_envs"], resumed["live_changes"]["reward.alive.weight"]) == (16, 5)
    finished(trainer, "more")
    there, here = trainer.eval("more", episodes=10), trainer.eval("more", episodes=10, engine="mujoco")
    assert (there["success_rate"] >= 0.9, here["success_rate"] >= 0.9) == (True, True)
    for name in ("distance", "duty", "single_support", "reward/gait", "reward/alive"):
        assert there["metrics"][name]["mean"] == pytest.approx(here["metrics"][name]["mean"], rel=0.15), name
    assert "reward.alive.weight is 2.0 here and was 5.0" in " ".join(there["warnings"])

    policy = trainer.call("policy_export", run_name="more")["path"]
    walked = trainer.call("policy_run", policy=policy, command=[0.8, 0, 0], seconds=10)
    assert (walked["fell"], walked["distance"] > 5) == (False, True)
    trainer.start("Velocity", checkpoint="more", run_name="back", max_iterations=1, extra_args=["agent.symmetry=false"])
    finished(trainer, "back")


def test_a_task_file_trains_from_scratch_and_is_evaluated_with_its_own_copy(trainer, tmp_path):
    file = Path(trainer.call("task_init", robot="arm", kind="reach", path=tmp_path / "mine.py")["path"])
    file.write_text(file.read_text().replace("power, weight=0.0", "power, weight=-0.001"))
    trainer.start(f"{file}:Task", engine="isaac", run_name="a", num_envs=4, max_iterations=2)
    file.write_text("raise ValueError")
    assert finished(trainer, "a")["latest_metrics"]["Episode_Reward/power"]["value"] < 0
    assert trainer.eval("a", episodes=2, extra_args=["env.tolerance=5"])["success_rate"] == 1
    assert pixels(trainer.play("a", seconds=0.3)).std() > 10
    assert "no setting 'env.tolerence'" in trainer.refusal("eval", "a", extra_args=["env.tolerence=5"]).message


def test_isaac_labs_own_command_finds_an_installed_package(trainer, tmp_path):
    project = trainer.call("task_export", task="Reach", robot="arm", path=tmp_path / "my-reach")["path"]
    subprocess.run(["uv", "pip", "install", "-q", "--no-config", "--target", tmp_path / "site", project], check=True)
    words = ["train", "--rl_library=skrl", "--task=My-Reach-v0", "--device=cpu", "--num_envs=4", "--max_iterations=1"]
    env = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run([isaac_lab("python"), "-m", "isaaclab", *words], env=env, cwd=tmp_path, capture_output=True)
    assert list(tmp_path.glob("logs/skrl/my_reach/*/checkpoints/agent_32.pt")), done.stdout[-2000:] + done.stderr


def test_the_skrl_of_2_3_loads_the_agent_and_its_checkpoint_comes_back(trainer, tmp_path):
    """Isaac Lab 2.3.2 cannot run here, but its release of skrl can."""
    import torch

    from dex_isaac_mcp.train.ppo.agent import likeliest_action, load_modules, make_agent, read_checkpoint

    robot = robot_json(tmp_path, walker_urdf())
    trainer.start("Velocity", robot=robot, run_name="a", max_iterations=3, num_envs=16)
    recipe, saved = read_checkpoint(Path(finished(trainer, "a")["checkpoints"][-1]["file"]))
    exported = trainer.call("task_export", task="Velocity", checkpoint="a", isaaclab="2.3")
    other = robot_json(tmp_path, walker_urdf(), name="other")
    warnings = trainer.call("task_export", task="Velocity", robot=other, checkpoint="a")["warnings"]
    assert "was trained on the robot" in warnings[0]
    env = task_env("Velocity", str(robot), 8)
    random_states(env)
    np.save(tmp_path / "seen.npy", env.observations)
    [config] = Path(exported["path"]).glob("*/agents/*.yaml")
    arguments = [config, exported["checkpoint"], tmp_path / "seen.npy", str(env.action.shape[1]), tmp_path]
    variables = {**os.environ, "PYTHONPATH": str(isaac_lab("2.3.2-libraries"))}
    subprocess.run([isaac_lab("python"), DATA / "isaac" / "skrl_1_runner.py", *arguments], env=variables, check=True)
    load_modules(agent := make_agent(env.config.agent, env, 1, "cpu"), saved, optimizer=False)
    ours = np.array([likeliest_action(agent, seen) for seen in env.observations])
    assert np.load(tmp_path / "actions.npy") == pytest.approx(ours, abs=1e-5)

    stored = json.loads(json.dumps({**vars(recipe), "critic_inputs": env.privileged.shape[1]}))
    torch.save({**torch.load(tmp_path / "trained.pt"), "dex_isaac_mcp": stored}, tmp_path / "agent_1.pt")
    more = {"num_envs": 16, "max_iterations": 1, "extra_args": ["agent.symmetry=false"]}
    trainer.start("Velocity", robot=robot, checkpoint=tmp_path / "agent_1.pt", run_name="b", **more)
    finished(trainer, "b")
