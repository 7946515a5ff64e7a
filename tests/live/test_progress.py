"""The live_* results give progress both as `iteration` and as `env_steps`."""

import os
import shutil
import sys

import pytest
from live_support import Steered
from support import DATA, ROOT
from train_support import require_trainer


def progress(result):
    return result["iteration"], result["env_steps"]


def check_every_result(run, steps_per_iteration, knobs):
    """Each result's `env_steps` must be its `iteration` times the env steps of one iteration. The run stays paused."""
    run.after(2)
    paused = run.control(action="pause")
    results = [run.change(knobs), run.status(), run.metrics(), run.events(note="a note")["events"][-1]]
    results += run.trainer.call("live_status", root=str(run.folder))["sessions"]
    assert {progress(result) for result in results} == {progress(paused)}
    results += run.events()["events"] + run.metrics(names=["mean_reward"])["points"]
    assert [result["env_steps"] for result in results] == [
        steps_per_iteration * result["iteration"] for result in results
    ]


def test_a_single_env_without_a_runner(steered):
    check_every_result(steered().dial(service_every_steps=7), 7, {"env.gain": 2})


@pytest.mark.slow
def test_four_envs_under_skrl_through_a_rollback(steered):
    require_trainer()
    run = steered()
    run.launch(sys.executable, DATA / "steered_ppo.py", "skrl", run.folder, 10**6).begun()
    envs, rollout_steps = 4, 10
    check_every_result(run, envs * rollout_steps, {"agent.learning_rate": 0.002})
    (saved,) = run.checkpoint(name="good")["checkpoints"]
    assert progress(saved) == progress(run.status())
    assert saved["file"].endswith(f"agent_{saved['env_steps'] // envs}.pt")  # skrl's own count of timesteps.
    run.control(action="resume")
    run.after(2)
    (restored,) = run.checkpoint(action="rollback", name="good", why="a test")["checkpoints"]
    (listed,) = run.checkpoint(action="list")["checkpoints"]
    assert progress(restored) == progress(listed) == progress(saved)
    iteration, env_steps = progress(run.control(action="stop"))
    assert iteration > saved["iteration"]
    assert env_steps == envs * rollout_steps * iteration


def check_no_env_steps(run):
    metrics = run.metrics(names=["mean_reward"])
    results = [run.status(), metrics, *metrics["points"], *run.events(note="a note")["events"]]
    results += run.checkpoint(action="list")["checkpoints"]
    assert all("iteration" in result and "env_steps" not in result for result in results)


def test_a_distributed_run_cannot_know_the_steps_of_its_other_processes(steered):
    run = steered()
    run.launch(sys.executable, DATA / "steered_gym.py", run.folder, "{}", env={**os.environ, "WORLD_SIZE": "2"})
    check_no_env_steps(run.begun())


def test_a_session_of_the_last_release_did_not_record_them(new_trainer):
    trainer = new_trainer()
    shutil.copytree(ROOT / "tests" / "golden" / "home-1", trainer.home)
    check_no_env_steps(Steered(trainer, "steered"))
