"""policy_export of real runs: the exported files must do what the trainer's own policy does."""

import json
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from policy_support import Policies, trace_of
from support import ROOT, isaac_lab, require
from train_support import require_trainer

from dex_isaac_mcp.config.paths import has_robot_data
from dex_isaac_mcp.control.controller import PolicyController
from dex_isaac_mcp.control.onnx_network import OnnxGraph
from dex_isaac_mcp.control.policy import Policy
from dex_isaac_mcp.control.robot_setup import set_up_robot
from dex_isaac_mcp.policy.files import PolicyFile
from dex_isaac_mcp.policy.staging import new_scene
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.tasks.catalogue import default_config, env_maker, load_scene

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


@pytest.fixture
def trainer(new_trainer):
    return new_trainer()


def exported(trainer, task, path, **args):
    require_trainer()
    trainer.start(task, run_name=path.stem, **args)
    assert trainer.wait(path.stem, timeout=1000)["state"] == "succeeded", trainer.text(path.stem)
    return Policies(trainer).export(path.stem, path=path)


def gym_return(network, task, seed):
    """One episode with the ONNX file and Gymnasium alone."""
    session, env = OnnxGraph(Path(network)).session, gymnasium.make(task)
    (observation, _), total, is_over = env.reset(seed=seed), 0, False
    while not is_over:
        action = session.run(None, {"obs": observation[None]})[0][0]
        observation, reward, *ends, _ = env.step(
            action.reshape(env.action_space.shape).astype(env.action_space.dtype)[()]
        )
        total, is_over = total + reward, any(ends)
    return total


def test_reach_scores_the_same_in_forty_lines_and_on_physx(trainer, tmp_path):
    require(has_robot_data() and find_spec("sapien"), "the 'robots' and 'physx' extras")
    result = exported(trainer, "Reach", tmp_path / "reach.json", robot="franka", max_iterations=30)
    trainer.call("robot_export", robot=tmp_path / "reach.robot.json", path=tmp_path / "reach.xml")
    script = ROOT / "examples" / "run_exported_reach.py"
    assert (len(script.read_text().splitlines()) <= 40, "dex_isaac" in script.read_text()) == (True, False)
    printed = subprocess.check_output([sys.executable, script, result["path"], tmp_path / "reach.xml"], text=True)
    ours = trainer.eval("reach")["success_rate"]
    assert (ours > 0.5, float(printed.partition("=")[2])) == (True, pytest.approx(ours, abs=0.05))

    here, there = (trainer.eval("reach", episodes=10, engine=engine) for engine in ("mujoco", "physx"))
    assert 0 < abs(here["mean_return"] - there["mean_return"]) < 0.3
    rows = re.findall(r"^\| \d+ \|.*", Path(result["description"]).read_text(), re.MULTILINE)
    assert len(rows) == (4 * 7 + 9) + 7
    assert "already exists" in Policies(trainer).refusal("export", "reach", path=result["path"]).message


@pytest.mark.parametrize(
    ("task", "robot", "fixed_start"),
    [
        ("Reach", "arm", ""),
        ("CubeReorient", "allegro_hand", ""),
        ("CubeHold", "allegro_hand", "env.tilt=0"),
        ("Lift", "franka", "env.area_size=0 event.place_cube.yaw_range=0,0"),
        (
            "Velocity",
            "solo12",
            "event.reset_joints.position_range=0,0 event.reset_base.yaw_range=0,0 event.reset_base.velocity_range=0,0",
        ),
    ],
)
def test_an_exported_policy_observes_what_its_task_does(trainer, tmp_path, task, robot, fixed_start):
    require(has_robot_data(), "the 'robots' extra")
    overrides = ["action.ema_alpha=0.7", *fixed_start.split()]
    result = exported(
        trainer, task, tmp_path / "a.json", robot=robot, max_iterations=2, num_envs=2, extra_args=overrides
    )
    settings, config = Settings.from_env(trainer.env), default_config(task).with_overrides(overrides)
    env = env_maker(config, load_scene(config, robot, settings))()
    observation, _ = env.reset(seed=3)
    goal = env.task.command[0]

    file = PolicyFile.open(result["path"], settings)
    loaded = set_up_robot(file.read_robot(), file.config, settings)
    policy, rig = Policy(file.config, file.network, loaded.start), new_scene(file, loaded).rig
    rig.controller = controller = PolicyController(policy, rig, policy.checked_command(goal))
    for _ in range(5):
        rig.run(controller.period, Progress())
        assert controller.memory.history[0] == pytest.approx(observation, abs=0.05 if "Cube" in task else 1e-3)
        observation, *_ = env.step(controller.memory.action.clipped)


def test_a_checkpoint_of_the_first_release_and_a_discrete_policy_give_their_envs_own_actions(trainer, tmp_path):
    require_trainer()
    shutil.copytree(ROOT / "tests" / "golden" / "home-1", trainer.home)
    old = Policies(trainer).export("steered")
    new = exported(trainer, "CartPole-v1", tmp_path / "pole.json", max_iterations=3, num_envs=4)
    for name, task, result in (("steered", "Pendulum-v1", old), ("pole", "CartPole-v1", new)):
        score = trainer.eval(name, episodes=1, seed=7)["mean_return"]
        assert (gym_return(result["network"], task, 7), result["can_run"]) == (pytest.approx(score, rel=1e-3), False)
    assert "its own physics" in str(trainer.refusal("eval", "pole", engine="physx"))


@pytest.mark.parametrize("library", ["rsl_rl", "skrl"])
def test_isaac_labs_cartpole(new_trainer, tmp_path, library):
    trainer = new_trainer(PYTHON=isaac_lab("python"))
    overrides = ["env.observations.policy.history_length=2"]
    overrides += ["agent.actor.obs_normalization=True", "agent.clip_actions=3.0"] if library == "rsl_rl" else []
    small = {"profile": library, "num_envs": 16, "max_iterations": 3, "device": "cpu", "extra_args": overrides}
    result = exported(trainer, "Isaac-Cartpole", tmp_path / "pole.json", **small)
    written = json.loads(Path(result["path"]).read_text())
    assert (written["action_mode"], written["action_scale"], written["history"]["length"]) == ("effort", 100, 2)
    assert (result["can_run"], result["largest_difference"] < 1e-4) == (True, True)
    assert written.get("action_clip") == (3 if library == "rsl_rl" else None)

    # The run's own env.yaml, which Isaac Lab wrote, must describe the same policy.
    config = Path(trainer.status("pole")["log_dir"], "params", "env.yaml")
    policies = Policies(trainer)
    again = policies.import_(result["network"], config=config, robot=ROOT / "tests/data/isaac/cartpole.usda")
    first, second = (trace_of(policies.run(each["path"], seconds=1))["action"] for each in (result, again))
    assert first == pytest.approx(second)
    assert "policy_export" in trainer.refusal("eval", "pole", engine="physx").hint


def test_mjlabs_go1_and_its_own_onnx_file_agree(new_trainer, tmp_path):
    trainer = new_trainer(PYTHON=isaac_lab("mjlab"))
    result = exported(trainer, "Mjlab-Velocity-Flat-Unitree-Go1", tmp_path / "go1.json", num_envs=4, max_iterations=1)
    (own,) = Path(trainer.status("go1")["log_dir"]).glob("*.onnx")
    policies = Policies(trainer)
    again = policies.import_(own, robot=tmp_path / "go1.robot.xml", known={"base_height": 0.278})
    first, second = (trace_of(policies.run(each["path"], command=[0.5, 0, 0], seconds=0.5)) for each in (result, again))
    assert first["joint_pos"] == pytest.approx(second["joint_pos"], abs=5e-3)
    assert np.abs(first["action"]).max() > 0.01
