"""The built-in trainer, really training. Each job takes seconds to import torch, so these are slow tests."""

import io
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import BIN, eventually, pixels, require
from train_support import pairs, require_trainer

from dex_isaac_mcp.config.paths import has_robot_data

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture
def trainer(new_trainer):
    require_trainer()
    return new_trainer()


def trained(trainer, task, name, **args):
    started = trainer.start(task, run_name=name, **args)
    status = trainer.wait(name, timeout=800)
    assert status["state"] == "succeeded", trainer.text(name)
    return started | status


def weights(status, module="policy", index=-1):
    import torch

    return torch.load(status["checkpoints"][index]["file"], weights_only=True)[module]


def test_cartpole_is_solved_scored_and_filmed(trainer):
    assert trained(trainer, "CartPole-v1", "a", max_iterations=50)["reason"] is None
    tags = (f"Episode / Total timesteps ({kind})" for kind in ("min", "mean", "max"))
    lengths = [[value for _, value in pairs(trainer.metrics("a", tag=tag))] for tag in tags]
    assert (np.diff(lengths, axis=0) >= 0).all()
    score = trainer.eval("a", episodes=20)
    assert score["mean_return"] >= 475  # Gymnasium's own threshold.
    assert (score["mean_length"], "success_rate" in score) == (score["mean_return"], False)
    clip = trainer.play("a", seconds=2)
    assert (Image.open(clip["path"]).n_frames, clip["seconds"]) == (50, 2)
    assert pixels(clip).std() > 10


def test_the_franka_learns_to_reach(trainer):
    require(has_robot_data(), "the 'robots' extra")
    status = trained(trainer, "Reach", "a", max_iterations=30, extra_args=["agent.checkpoint_every=1"])
    terms = [value["value"] for tag, value in status["latest_metrics"].items() if tag.startswith("Episode_Reward/")]
    assert sum(terms) == pytest.approx(status["latest_metrics"]["Reward / Total reward (mean)"]["value"], abs=1e-4)
    before, after = (trainer.eval("a", checkpoint=name, episodes=40) for name in ("32", "last"))
    assert before["metrics"]["success"]["high"] < 0.5 < after["metrics"]["success"]["low"]
    assert trainer.eval("a", episodes=10, extra_args=["env.tolerance=1e-4"])["success_rate"] == 0
    assert pixels(trainer.play("a", seconds=0.5)).std() > 10


def test_stop_saves_resume_goes_on_and_fine_tuning_starts_its_optimiser_afresh(trainer):
    small = {"num_envs": 4, "extra_args": ["agent.learning_epochs=1", "agent.kl_threshold=0"]}
    trainer.start("Pendulum-v1", run_name="a", max_iterations=10**6, **small)
    trainer.until_it_says("a", "iteration 3/")
    assert trainer.stop("a")["state"] == "stopped"
    first = trainer.status("a")
    step = first["checkpoints"][-1]["step"]
    assert step == first["latest_metrics"]["Loss / Value loss"]["step"]

    def updates(status):
        return int(weights(status, "optimizer")["state"][0]["step"])

    resumed = trained(trainer, "Pendulum-v1", "b", checkpoint="a", max_iterations=2, **small)
    assert (resumed["checkpoints"][-1]["step"], updates(resumed)) == (step + 64, updates(first) + 8)
    frozen = {**small, "extra_args": ["agent.learning_rate=0", *small["extra_args"][1:]]}
    tuned = trained(trainer, "Pendulum-v1", "c", checkpoint="a", fine_tune=True, max_iterations=1, **frozen)
    assert (tuned["checkpoints"][-1]["step"], updates(tuned)) == (32, 20)
    assert "agent.learning_epochs=1" in tuned["warnings"][0]
    assert all((weights(first)[key] == value).all() for key, value in weights(tuned).items())
    assert "do not fit" in trainer.refusal("start", "CartPole-v1", checkpoint="a").message
    changes = {row["key"]: row["values"] for row in trainer.compare(["b", "c"], tag="Loss / Value loss")["differences"]}
    assert changes["agent.learning_rate"] == ["0.001", "0"]


def test_a_seed_repeats_a_run_and_gymnasiums_mujoco_tasks_train(trainer):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        trainer.start("Hopper-v5", run_name=name, seed=seed, num_envs=4, max_iterations=3)
    assert [trainer.wait(name)["state"] for name in "abc"] == ["succeeded"] * 3
    a, b, c = (pairs(trainer.metrics(name, tag="reward")) for name in "abc")
    assert a == b != c


def test_the_loaded_hand_trains_as_it_was_tuned(trainer, new_sim):
    sim = new_sim()
    trainer.settings["SOCKET"] = sim.socket
    sim.up(robot="hand")
    sim.set_params(stiffness=2.5)
    started = trainer.start("cubehold", run_name="a", num_envs=2, max_iterations=2, extra_args=["reward.held.weight=0"])
    assert "gains" in trainer.start("CubeReorient", robot="hand", num_envs=1, max_iterations=1)["warnings"][-1]
    sim.down()
    assert json.loads(Path(started["run_dir"], "robot.json").read_text())["actuator"]["stiffness"] == 2.5
    metrics = trainer.wait("a")["latest_metrics"]
    assert (metrics["Episode_Reward/held"]["value"], metrics["Episode_Reward/drift"]["value"] < 0) == (0, True)


def test_what_cannot_be_trained_leaves_no_run(trainer, tmp_path):
    assert "Did you mean 'Reach'" in trainer.refusal("start", "Reech").hint
    assert "uses no robot" in trainer.refusal("start", "CartPole-v1", robot="arm").message
    assert "1,024 envs" in trainer.refusal("start", "CartPole-v1", num_envs=4096).message
    assert trainer.refusal("start", "LunarLander-v3").code == "dependency_missing"
    (tmp_path / "agent_1.pt").write_text("not torch")
    assert (
        "no checkpoint of the built-in"
        in trainer.refusal("start", "CartPole-v1", checkpoint=tmp_path / "agent_1.pt").message
    )
    listing = trainer.tasks("reach")
    assert listing["tasks"]["builtin"] == ["Reach", "Reacher-v5"]
    assert {"reward.distance.weight", "action.ema_alpha"} <= {word.partition("=")[0] for word in listing["overrides"]}


def test_the_live_view_shows_the_policy_in_a_browser(trainer, page):
    def shows_the_green_goal():
        picture = Image.open(io.BytesIO(page.screenshot(path=trainer.home / "live.png"))).convert("RGB")
        red, green, blue = np.array(picture, int)[:, :480].transpose(2, 0, 1)  # The panel's icon is green too.
        return ((green > red + 40) & (green > blue + 40)).sum() > 20

    trained(trainer, "Reach", "a", robot="arm", num_envs=2, max_iterations=1)
    command = [BIN / "dex-isaac", "train", "play", "a", "--live"]
    with subprocess.Popen(
        command, env=trainer.env, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as player:
        try:
            page.goto(next(match[0] for line in player.stdout if (match := re.search(r"(?<=is at )http\S+", line))))
            page.wait_for_function("[...document.querySelectorAll('input')].some(i => /episode [3-9]/.test(i.value))")
            eventually(shows_the_green_goal, 120)
        finally:
            os.killpg(player.pid, signal.SIGTERM)
