"""A checkpoint is scored in the task as it was launched, and sees what it was trained to see."""

import json

import numpy as np
import pytest
from live_support import Steered
from train_support import require_trainer

from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.tasks.catalogue import default_config, env_maker, load_scene


def observations(config, robot, home, steered_to=()):
    config = config.with_overrides([])
    env = env_maker(config, load_scene(config, robot, Settings(home, home / "none")))()
    for key, value in steered_to:
        env.task.set(key, value)
    return np.array([env.reset(seed=0)[0], env.step(np.ones(env.action_space.shape))[0]])


def conditions(task, launched=(), live=(), asked=(), without=()):
    require_trainer()
    from dex_isaac_mcp.train.ppo.conditions import ReplayConditions
    from dex_isaac_mcp.train.ppo.recipe import Recipe

    return ReplayConditions(Recipe(task, [*launched, *live], None), default_config(task), len(launched), without, asked)


@pytest.mark.parametrize(("task", "robot"), [("Reach", "arm"), ("CubeHold", "hand"), ("CubeReorient", "hand")])
@pytest.mark.slow
def test_no_policy_sees_the_success_rule_or_the_weights(home, task, robot):
    config = default_config(task)
    words = [
        f"{key}=0.011" for key in config.describe_settings() if key.startswith("reward.") or key == "env.tolerance"
    ]
    seen = observations(config, robot, home)
    assert np.array_equal(observations(config, robot, home, [(word[:-6], 0.011) for word in words]), seen)
    assert np.array_equal(observations(conditions(task, asked=words).config(), robot, home), seen)


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["launched", "live"])
def test_a_checkpoint_of_the_last_release_sees_its_error_over_its_own_tolerance(home, origin):
    """That release gave the policy the error, tanh(error / tolerance) and the goal, and kept no scale of its own."""
    for more in ({}, {"asked": ["env.tolerance=0.01"]}, {"without": ["env.tolerance"]}):
        seen = observations(conditions("Reach", **{origin: ["env.tolerance=0.2"]}, **more).config(), "arm", home)
        assert seen[:, -6:-3] == pytest.approx(np.tanh(seen[:, -9:-6] / 0.2), abs=1e-6)


@pytest.mark.slow
def test_what_differs_from_the_training_is_said():
    live = ["env.tolerance=0.3", "reward.near.weight=4", "action.ema_alpha=0.5", "env.target_speed=0.1"]
    steered = conditions("Reach", ["env.goal_size=0.2"], live)
    config, warnings = steered.config(), " ".join(steered.warnings())
    assert (config.env.tolerance, config.reward["near"].weight, config.env.goal_size) == (0.05, 1, 0.2)
    assert (config.action.ema_alpha, config.env.target_speed) == (0.5, 0.1)
    for words in (
        "env.tolerance is 0.05 here and was 0.3",
        "near.weight is 1.0 here and was 4.0",
        "alpha stays at 0.5",
    ):
        assert words in warnings
    assert not list(conditions("Reach", asked=["env.tolerance=0.01"]).warnings())
    assert "default of Reach is 0.05" in next(conditions("Reach", ["env.tolerance=1"]).warnings())
    assert "default of Velocity is 5.0" in next(conditions("Velocity", ["env.success_distance=1"]).warnings())
    for task, word in (
        ("Reach", "env.goal_centre=[1,0,0]"),
        ("Velocity", "action.legs.scale=0.6"),
        ("CubeHold", "env.episode_seconds=6"),
        ("CubeReorient", "env.cube_size=0.02"),
    ):
        assert "does not run as it was trained to" in next(conditions(task, asked=[word]).warnings())


@pytest.mark.slow
def test_a_run_steered_to_a_lax_tolerance_is_scored_by_the_tasks_own(new_trainer):
    """No goal is 10 m away, and an arm that has learnt nothing is seldom within 5 cm of one."""
    require_trainer()
    trainer = new_trainer()
    same = {"robot": "arm", "num_envs": 2, "extra_args": ["agent.learning_rate=0", "agent.hidden=4"]}
    trainer.start("Reach", run_name="a", max_iterations=10**5, **same)
    (run := Steered(trainer, "a")).after(1)
    run.checkpoint(name="early")
    run.change({"env.tolerance": 10})
    run.control(action="stop")
    own = trainer.eval("a", episodes=10)
    assert own["success_rate"] <= 0.2
    as_steered = own["warnings"][-1].partition("extra_args: ")[2].removesuffix(".").split(", ")
    lax = trainer.eval("a", episodes=10, extra_args=as_steered)
    assert (lax["success_rate"], lax["metrics"]["distance"]) == (1, own["metrics"]["distance"])
    assert "warnings" not in trainer.eval("a", episodes=1, checkpoint="early")

    same["extra_args"].append("env.tolerance=0.01")
    trainer.start("Reach", run_name="b", checkpoint="a", max_iterations=1, **same)
    last = trainer.wait("b")["checkpoints"][-1]["file"]
    assert json.loads((trainer.logs / "runs/b/params/config.json").read_text())["env.error_scale"] == 0.05
    from dex_isaac_mcp.train.ppo.agent import read_checkpoint
    from dex_isaac_mcp.train.ppo.conditions import trained_config

    assert trained_config(read_checkpoint(trainer.home / last)[0], default_config("Reach")).env.error_scale == 0.05


@pytest.mark.slow
def test_the_warning_is_of_the_checkpoints_changes_and_not_of_the_runs_last(new_trainer):
    require_trainer()
    trainer, args = new_trainer(), ["agent.hidden=4", "agent.checkpoint_every=1", "env.g=9"]
    trainer.start("Pendulum-v1", run_name="a", num_envs=2, max_iterations=10**5, extra_args=args)
    (run := Steered(trainer, "a")).after(1)
    at = run.change({"env.g": 3})["iteration"]
    run.after(2)
    run.set(reset=["*"], knobs={"env.m": 2}, why="a test")
    run.control(action="stop")
    assert "warnings" not in trainer.eval("a", episodes=1, checkpoint=str(32 * at))
    (warning,) = trainer.eval("a", episodes=1, checkpoint=str(32 * (at + 1)))["warnings"]
    assert warning.endswith("the checkpoint was trained with: env.g=3.")
