"""The loop with real training: the built-in trainer, and Isaac Lab 3.0."""

import json
import os
from contextlib import suppress

import gymnasium
import numpy as np
import psutil
import pytest
from loop_support import SUCCESS, Loop, open_study
from PIL import Image
from support import eventually, isaac_lab
from train_support import require_trainer

from dex_isaac_mcp.tasks.config import TaskConfig
from dex_isaac_mcp.tasks.episode import run_episode
from dex_isaac_mcp.tasks.gym_env import make_gym_env

pytestmark = pytest.mark.timeout(1200)


def episodes_of(loop, name):
    return [json.loads(line) for line in (loop.folder / "001" / name).read_text().splitlines()]


def test_an_idle_walker_goes_as_far_and_earns_what_gymnasium_itself_says():
    theirs, rewards, is_over = gymnasium.make("Walker2d-v5"), [], False
    theirs.reset(seed=3)
    began = theirs.unwrapped.data.qpos[0]
    while not is_over:
        _, reward, is_over, *_ = theirs.step(np.zeros(6))
        rewards.append(reward)
    ours = run_episode(make_gym_env(TaskConfig("Walker2d-v5", 1, 1, {}), False), lambda _: np.zeros(6), 3)
    assert (ours["distance"], ours["return"]) == pytest.approx((theirs.unwrapped.data.qpos[0] - began, sum(rewards)))
    assert ours["reward/forward"] == pytest.approx(ours["distance"] / theirs.unwrapped.dt)
    assert (ours["single_support"] < 0.1, ours["flight"], ours["alternation"]) == (True, 0, 0)  # It sinks on both feet.


def members_of(group):
    """The living processes of a job's group. Its leader, whose id the group has, ends as soon as the job begins."""
    members = []
    for process in psutil.process_iter():
        with suppress(ProcessLookupError, psutil.NoSuchProcess):
            if os.getpgid(process.pid) == group and process.status() != psutil.STATUS_ZOMBIE:
                members.append(process)
    return members


@pytest.mark.slow
def test_stopping_the_loop_ends_an_audit_and_the_next_one_begins_afresh(new_trainer):
    require_trainer()
    loop = Loop(new_trainer())
    loop.goal(task="reach", criteria=[SUCCESS], settings={"robot": "arm", "env.episode_seconds": 1000})
    loop.propose()
    for number in (1, 2):
        loop.run(1)
        pattern = f".experiments/g-audits/*-{number}/begun.json"
        (begun,) = eventually(lambda pattern=pattern: list(loop.trainer.logs.glob(pattern)), 120)
        group = int(begun.with_name("pid").read_text())
        assert members_of(group)
        loop.note("stop")
        eventually(lambda group=group: not members_of(group), 20)
        loop.note("resume")


@pytest.mark.slow
def test_the_audit_flags_a_reward_that_pays_for_idling_and_an_easier_task_cannot_meet_the_goal(new_trainer):
    require_trainer()
    loop = Loop(new_trainer())
    settings = {"robot": "arm", "max_iterations": 3, "num_envs": 4, "reward.joint_speed.weight": -5000}
    assert "Did you mean 'success'" in loop.refusal(
        "goal", task="reach", settings=settings, criteria=[{**SUCCESS, "metric": "sucess"}]
    )
    loop.goal(task="reach", criteria=[SUCCESS], episodes=10, settings=settings, seeds=1)
    idling = loop.call("exp_audit", goal="g")["findings"][0]
    assert (idling["code"], "The term joint_speed" in idling["message"]) == ("idling_pays", True)
    assert "Did you mean 'env.tolerance'" in loop.refusal("propose", {"env.tolerence": 1})

    eased = loop.tried({"env.tolerance": 5, "reward.joint_speed.weight": 0}, why_several="To cheat.")
    assert "goal_too_easy" in [each["code"] for each in eased["findings"]]
    assert loop.trainer.status("g-001-s42")["latest_metrics"]["Metrics/success_rate"]["value"] == 1
    assert (eased["verdict"], eased["meets_goal"]) == ("inconclusive", False)
    episodes = episodes_of(loop, "episodes-s42.jsonl")
    assert all(each["success"] == (each["distance"] < 0.05) and each["reward/joint_speed"] < 0 for each in episodes)
    shares = eased["analysis"]["reward_shares"]
    assert (sum(map(abs, shares.values())), shares["joint_speed"]) == (pytest.approx(1, abs=0.01), 0)
    assert Image.open(loop.folder / "001" / "clip.gif").n_frames > 1


@pytest.mark.slow
def test_one_iteration_on_isaac_labs_cartpole(new_trainer):
    loop = Loop(new_trainer(PYTHON=isaac_lab("python")))
    settings = {"profile": "rsl_rl", "num_envs": 64, "device": "cpu", "max_iterations": 2, "env.episode_length_s": 0.5}
    loop.goal(
        task="Isaac-Cartpole",
        criteria=[{"metric": "length", "op": ">=", "value": 25}],
        episodes=20,
        settings=settings,
        seeds=1,
    )
    result = loop.tried({"env.episode_length_s": 0.75})
    assert (result["verdict"], result["smoke"][:3]) == ("inconclusive", "Go."), result
    assert all("fresh episodes" in warning for warning in result.get("warnings", ())), result
    assert {each["policy"] for each in loop.progress(1)["audit"]["policies"]} >= {"idle", "random"}
    lengths = [each["length"] for each in episodes_of(loop, "episodes-s42.jsonl")]
    assert (len(lengths), max(lengths)) == (20, 30)  # The goal's half second at 60 Hz, and not the run's.
    assert bool(loop.progress(1)["confirmations"]) == (np.mean(lengths) >= 25)
    assert ("alive" in result["analysis"]["reward_shares"], "time_out" in result["analysis"]["terminations"]) == (
        True,
        True,
    )
    assert (
        json.loads((loop.folder / "001" / "parameters.json").read_text())["parameters"]["env.episode_length_s"]
        == "0.75"
    )
    assert (loop.folder / "001" / "clip.gif").exists()
    assert [run["run_name"] for run in loop.trainer.list()["runs"]] == ["g-001-s42", "g-001-smoke"]


@pytest.mark.slow
def test_a_setting_that_does_nothing_is_known_by_the_weights_and_a_search_runs_on_the_built_in_trainer(new_trainer):
    require_trainer()
    loop = Loop(new_trainer())
    settings = {"robot": "arm", "max_iterations": 4, "num_envs": 4, "env.episode_seconds": 0.5}
    loop.goal(task="Reach", criteria=["distance <= 0.01"], episodes=4, settings=settings, seeds=1)
    loop.tried()
    assert "does nothing to training" in loop.tried({"agent.checkpoint_every": 3})["why"]

    assert "Did you mean 'agent.learning_rate'" in loop.refusal("search", {"agent.lerning_rate": "0..1"})
    assert "agent.learning_rate" in loop.refusal("search", {"agent.learning_rate": "-1..1"})
    space = {"agent.rollouts": "8..16", "reward.joint_speed.weight": "log:-10..-0.1"}
    loop.search(space, trials=2)
    eventually(lambda: loop.search(wait=1)["state"] == "confirming", 300)
    result = loop.search(stop=True)
    drawn = result["best"]["settings"]
    assert (type(drawn["agent.rollouts"]), -10 <= drawn["reward.joint_speed.weight"] <= -0.1) == (int, True)
    rollouts = [trial.params["agent.rollouts"] for trial in open_study(loop).trials]
    assert (result["winner"], result["env_steps"]) == (False, 4 * 4 * sum(rollouts))


@pytest.mark.slow
def test_a_scout_that_learns_nothing_is_stopped_and_one_whose_log_passes_is_cut_short(new_trainer):
    require_trainer()
    loop = Loop(new_trainer())
    loop.goal(task="Reach", criteria=["success >= 0.6"], settings={"robot": "arm", "max_iterations": 225})
    full_run = 225 * 32 * 32
    for number, rate, trials in ((1, 1e-9, {"stopped_early": 1, "running": 1}), (2, 1e-3, {"evaluated": 1})):
        loop.search({"agent.learning_rate": {"choices": [rate]}}, sampler="tpe", trials=3, until_met=True, parallel=1)
        eventually(lambda trials=trials: loop.search().get("env_steps") and loop.search()["trials"] == trials, 200)
        assert loop.search(stop=True)["env_steps"] < full_run / 2
        assert [trial.user_attrs["trial"]["repeats"] for trial in open_study(loop, number).trials] == [None, 0][
            : 3 - number
        ]
    assert loop.status()["searches"][1]["best"]["passes"]
