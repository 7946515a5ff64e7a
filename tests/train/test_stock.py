"""Real Isaac Lab 3.0 and real mjlab, on the CPU."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence
from support import call, isaac_lab, mcp_session
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from train_support import pairs, require_trainer

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]

TASK = {"task": "Isaac-Cartpole", "num_envs": 64, "device": "cpu"}
REWARD = {"skrl": "Reward / Total reward (mean)", "rsl_rl": "Train/mean_reward"}


def adam_steps(row):
    import torch

    saved = torch.load(row["file"], weights_only=True)
    return int((saved.get("optimizer") or saved["optimizer_state_dict"])["state"][0]["step"])


def test_isaac_lab_trains_cartpole_with_both_libraries_through_mcp(new_trainer):
    require_trainer()
    trainer = new_trainer(PYTHON=isaac_lab("python"))

    async def script(client):
        async def tool(name, run_name=None, **args):
            return await call(client, f"train_{name}", **({"run_name": run_name} if run_name else {}), **args)

        async def finish(name):
            status = await tool("wait", name, timeout=1000)
            assert status["state"] == "succeeded", (await tool("logs", name))["text"]
            return status

        listed = (await tool("tasks", match="Isaac-Cartpole"))["tasks"]
        assert all("Isaac-Cartpole" in listed[library] for library in REWARD)
        unknown = await client.call_tool("train_start", {"task": "Isaac-Cartpol"})
        assert (unknown.is_error, "Did you mean 'Isaac-Cartpole'" in unknown.content[0].text) == (True, True)

        assert (await tool("start", "007", **TASK, max_iterations=40))["profile"] == "skrl"
        await tool(
            "start", "half", **TASK, profile="rsl_rl", max_iterations=1000, extra_args=["agent.save_interval=10"]
        )
        waited = await tool("wait", "half", tag="Train/mean_episode_length", above=120, timeout=1000)
        assert (waited["outcome"], waited["state"]) == ("crossed", "running")
        assert (await tool("stop", "half"))["state"] == "stopped"
        last = (await tool("checkpoints", "half"))["checkpoints"][-1]
        assert last["step"] >= 10
        more = {"max_iterations": 25, "extra_args": ["env.episode_length_s=4.0"]}
        assert (await tool("start", "rest", **TASK, checkpoint=last["file"], **more))["profile"] == "rsl_rl"

        for name, library in (("007", "skrl"), ("rest", "rsl_rl")):
            status = await finish(name)
            assert (status["seed"], Path(status["log_dir"]).parts[-3], status["reason"]) == (42, library, None)
            theirs = EventAccumulator(status["log_dir"]).Reload()
            assert (await tool("metrics", name))["tags"] == sorted(theirs.Tags()["scalars"])
            points = pairs(await tool("metrics", name, tag="reward"))
            assert points == [(each.step, each.value) for each in theirs.Scalars(REWARD[library])]
            assert "Training time" in (await tool("logs", name, tail=30))["text"]
            assert (await tool("plot", name))["curves"][0]["trend"] == "rising"
        assert points[0][0] >= last["step"]
        assert adam_steps(status["checkpoints"][-1]) == adam_steps(last) + 25 * 20  # 5 epochs of 4 mini-batches.
        assert {run["run_name"]: run["state"] for run in (await tool("list"))["runs"]} == {
            "007": "succeeded",
            "half": "stopped",
            "rest": "succeeded",
        }
        compared = await tool("compare", run_names=["half", "rest"])
        assert {"key": "env.episode_length_s", "values": ["5", "4"]} in compared["differences"]

        await tool("eval", "007", episodes=7, timeout=0)
        score = await tool("eval", "rest", episodes=20, timeout=600)
        assert score["success_rate"] >= 0.8
        rows = [json.loads(line) for line in Path(score["job_dir"], "episodes.jsonl").read_text().splitlines()]
        # Success is to last the run's own 4 s at 60 Hz, and a second of that earns at most 1.
        assert [row["success"] for row in rows] == [row["length"] == 240 for row in rows]
        assert 2 < score["mean_return"] <= 4
        await tool("start", "tuned", **TASK, checkpoint="007", fine_tune=True, max_iterations=1)
        assert (await tool("eval", "007", episodes=7, timeout=600))["episodes"] == 7
        clip = await tool("play", "rest", seconds=1, timeout=600)
        assert adam_steps((await finish("tuned"))["checkpoints"][-1]) == 64  # 8 epochs of 8 mini-batches.
        return clip

    clip = mcp_session(trainer, script)
    frames = [np.array(frame.convert("RGB"), int) for frame in ImageSequence.Iterator(Image.open(clip["path"]))]
    poles = [frame[..., 0] > frame[..., 2] + 60 for frame in frames]  # It alone is orange.
    assert all(pole.any() for pole in poles)
    assert (poles[0] != poles[-1]).any()


def test_mjlab_is_named_resumed_and_fine_tuned_by_its_own_flags(new_trainer):
    require_trainer()
    trainer, task = new_trainer(PYTHON=isaac_lab("mjlab")), "Mjlab-Cartpole-Balance"
    trainer.start(task, run_name="a", num_envs=8, max_iterations=3, seed=5)
    first = trainer.wait("a", timeout=1000)
    assert (first["state"], first["seed"], first["log_dir"][-2:]) == ("succeeded", 5, "_a"), trainer.text("a")
    for name in ("resumed", "tuned"):
        trainer.start(task, run_name=name, num_envs=8, max_iterations=1, checkpoint="a", fine_tune=name == "tuned")
    steps = [adam_steps(trainer.wait(name, timeout=1000)["checkpoints"][-1]) for name in ("a", "resumed", "tuned")]
    assert steps == [3 * steps[2], 4 * steps[2], steps[2]]
    assert "your own `script`" in trainer.refusal("eval", "a").hint
