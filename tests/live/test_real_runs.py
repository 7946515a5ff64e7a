"""Runs that train_start began, with no call of `wrap`: real Isaac Lab 3.0, real mjlab and the built-in Franka."""

import json
import os

import numpy as np
import pytest
from live_support import Steered, check_rollback, tensors
from support import DATA, ROOT, call, eventually, isaac_lab, mcp_session, pixels
from train_support import pairs, require_trainer

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]

CARTPOLE = {"num_envs": 16, "device": "cpu", "max_iterations": 10_000}


def started(trainer, task, name="a", **args):
    require_trainer()
    trainer.start(task, run_name=name, **args)
    run = Steered(trainer, name)
    assert run.status()["state"] == "starting"
    run.after(1, 1000)
    return run


def logged_after(run, metric, iteration):
    return [value for at, value in run.series(metric).items() if at > iteration]


@pytest.mark.parametrize("library", ["rsl_rl", "skrl"])
def test_cartpole_under_the_stock_script(new_trainer, tmp_path, library):
    """Episodes of 20 steps are too short to fail, so a whole one logs `alive` as its weight."""
    trainer = new_trainer(PYTHON=isaac_lab("python"))
    short = ["env.episode_length_s=0.33333", *["agent.agent.experiment.write_interval=16"] * (library == "skrl")]
    run = started(trainer, "Isaac-Cartpole", profile=library, extra_args=short, **CARTPOLE)
    (file := tmp_path / "terms.py").write_text("def steady(env):\n    return 2 + 0 * env.episode_length_buf")

    async def script(client):
        knobs = {row["name"]: row["value"] for row in (await call(client, "live_knobs"))["knobs"]}
        assert {
            "reward.alive.weight": 1,
            "reward.pole_pos.target": 0,
            "event.reset_cart_position.position_range": [-1, 1],
            "termination.cart_out_of_bounds.bounds": [-3, 3],
            "action.joint_effort.scale": 100,
        }.items() <= knobs.items()
        assert "agent.learning_rate" in knobs
        run.after(2)
        knobs = {"reward.alive.weight": 3, "event.reset_cart_position.position_range": [2, 2]}
        changed = await call(client, "live_set", knobs={**knobs, "action.joint_effort.scale": 0}, why="a test")
        await call(client, "live_add_reward", function=f"{file}:steady", weight=0.25, why="a test")
        run.after(4)
        assert [each.type for each in (await client.call_tool("live_look", {"env": 5})).content] == ["image", "text"]
        return changed["iteration"], await call(client, "live_diagnose", seconds=1, env="worst")

    at, report = mcp_session(trainer, script)
    alive = run.series("Episode_Reward/alive")
    assert (alive[at], alive[max(alive)]) == pytest.approx((1, 3), rel=0.02)
    assert run.metrics(names=["*steady"])["summaries"][0]["latest"] == pytest.approx(0.5, rel=0.02)
    shares = report["reward_per_step"]
    assert (shares["alive"], shares["steady"]) == pytest.approx((3 / 60, 0.5 / 60), rel=0.01)
    trace = np.load(report["trace"])
    cart = list(trace["joint_names"]).index("slider_to_cart")
    assert trace["joint_pos"][trace["reset"], cart].tolist() == pytest.approx([2] * 3)
    assert np.abs(trace["torque"]).max() < 20  # Only its damping: the actions had a scale of 100 N.
    picture = pixels(run.look(env=5)).astype(int)
    assert (picture[..., 0] > picture[..., 2] + 60).any()  # The pole alone is orange.

    check_rollback(run, "reward.pole_pos.weight", -5)
    final = run.control(action="stop")["checkpoint"]
    status = trainer.status("a")
    assert (status["state"], status["checkpoints"][-1]["file"], bool(tensors(final))) == ("stopped", final, True)
    theirs = [value for _, value in pairs(trainer.metrics("a", tag="Episode_Reward/alive", max_points=1000))]
    assert theirs[:10] == pytest.approx(list(alive.values())[:10], rel=1e-4)


def test_a_direct_env_and_a_nan(new_trainer):
    trainer = new_trainer(PYTHON=isaac_lab("python"))
    run = started(trainer, "Isaac-Cartpole-Direct", profile="rsl_rl", **CARTPOLE)
    scales = {row["name"]: 0 for row in run.knobs(match="rew_scale")["knobs"]}
    at = run.change({**scales, "env.rew_scale_alive": 6, "env.max_cart_pos": 100, "env.action_scale": 0})["iteration"]
    report = run.diagnose(seconds=0.3)
    assert logged_after(run, "mean_reward", at)[0] == pytest.approx(6 / 60)
    assert "reward shares" in report["absent"]
    assert max(row["peak_effort"] for row in report["joints"]) < 40  # Its actions had a scale of 100 N.
    run.change({"env.action_scale": 1e12, "env.max_cart_pos": 1e12})
    eventually(lambda: run.story("rollback"), 300)
    assert (run.after(3)["changed"]["env.action_scale"], len(run.story("rollback"))) == (0, 1)
    assert "watchdog" in trainer.status("a")["reason"]


def test_mjlab(new_trainer, tmp_path):
    trainer = new_trainer(PYTHON=isaac_lab("mjlab"))
    run = started(trainer, "Mjlab-Cartpole-Balance", num_envs=4, max_iterations=10_000)
    (weight,) = [row["name"] for row in run.knobs(match="reward.*.weight")["knobs"]]
    (file := tmp_path / "terms.py").write_text("def steady(env):\n    return 2 + 0 * env.episode_length_buf")
    run.change({weight: 0})
    at = run.add_reward(function=f"{file}:steady", weight=0.25, why="a test")["iteration"]
    report = run.diagnose(seconds=1)
    seconds = float(np.load(report["trace"])["dt"])
    assert report["reward_shares"]["steady"] == 1
    run.after(1)
    assert logged_after(run, "mean_reward", at)[0] == pytest.approx(0.5 * seconds)
    assert pixels(run.look(env=3)).std() > 5
    check_rollback(run, weight, 2)
    run.control(action="stop")
    assert trainer.status("a")["state"] == "stopped"


def test_the_built_in_franka(new_trainer, page):
    trainer = new_trainer()
    run = started(trainer, "Reach", robot="franka", max_iterations=10_000, extra_args=["env.episode_seconds=2"])
    assert "only at the start" in run.refusal("change", knobs={"env.dt": 0.01}).message
    run.after(14)
    guard = run.change({"env.target_speed": 0.01}, guard="min:Metrics/distance", iterations=6, timeout=600)["guard"]
    assert (guard["outcome"], run.value("env.target_speed")) == ("rolled_back", 0.3)

    at = run.change({"env.tolerance": 5, "reward.at_goal.weight": 3})["iteration"]
    report = run.diagnose()
    assert logged_after(run, "Episode_Reward/at_goal", at + 1)[0] == pytest.approx(3 * 2)  # All of its 2 s.
    assert {row["joint"] for row in report["joints"]} >= {f"panda_joint{n}" for n in range(1, 8)}
    pictures = (pixels(run.look(env=env)).astype(int) for env in ("best", *range(8)))
    # The goal alone is green. It is small, so in any one env the arm may hide it.
    assert any((picture[..., 1] > picture[..., 0] + 60).any() for picture in pictures)
    run.change({"env.tolerance": 0.6})

    url = run.look(browser=True)["view_url"]
    assert url.startswith("http://127.0.0.1:")
    page.goto(url)
    shown = page.get_by_role("textbox").nth(1)
    eventually(lambda: "iteration" in (text := shown.input_value()) and not text.endswith("0.0 s"), 200)
    page.close()
    assert run.look(browser=False)["notes"] == ["The view is closed."]

    check_rollback(run, "agent.entropy_loss_scale", 0.1)
    run.control(action="pause")
    assert "paused" in trainer.status("a")["reason"]
    assert trainer.stop("a")["state"] == run.status()["state"] == "stopped"
    assert "train_play" in run.refusal("look").hint
    assert "changed while it ran" in trainer.plot("a")["warnings"][-1]
    score = trainer.eval("a", episodes=3, checkpoint="good")
    assert score["metrics"]["reward/at_goal"]["mean"] <= 0.5 * 2
    as_steered = score["warnings"][-1].partition("extra_args: ")[2].removesuffix(".").split(", ")
    score = trainer.eval("a", episodes=3, checkpoint="good", extra_args=as_steered)
    assert score["metrics"]["reward/at_goal"]["mean"] == pytest.approx(6)
    assert "warnings" not in score


def test_a_replay_with_the_same_seed_is_the_same_run(new_trainer, tmp_path):
    require_trainer()
    trainer, same = new_trainer(), {"num_envs": 4, "max_iterations": 8, "seed": 1}
    stages = [{"name": "a", "min_iterations": 4}, {"name": "b", "knobs": {"env.g": 3, "agent.learning_rate": 0.01}}]
    (file := tmp_path / "stages.json").write_text(json.dumps(stages))
    trainer.start("Pendulum-v1", run_name="staged", curriculum=file, **same)
    trainer.start("Pendulum-v1", run_name="unfit", curriculum="terrain", **same)
    assert trainer.wait("staged")["state"] == "succeeded"
    assert "no terrains" in trainer.wait("unfit")["reason"]
    trainer.start("Pendulum-v1", run_name="again", replay="staged", **same)
    last = [tensors(trainer.wait(name)["checkpoints"][-1]["file"]) for name in ("staged", "again")]
    assert last[0] == last[1]
    assert Steered(trainer, "again").status()["changed"] == stages[1]["knobs"]


def test_isaac_labs_terrain_and_contact_sensor_under_wrap(steered):
    run = steered()
    run.launch(
        isaac_lab("python"),
        DATA / "isaac" / "steered_terrain.py",
        run.folder,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
    ).begun()

    def levels():
        return json.loads(run.control(action="call", name="levels", why="a test")["returned"])

    assert (run.status()["terrains"], run.curriculum()["stages"]) == (
        ["flat", "stairs"],
        [f"level_{n}" for n in range(3)],
    )
    assert levels() == [0] * 4
    assert run.diagnose(env="flat", seconds=0.4)["feet"] == [
        {"foot": "foot", "on_ground": 1, "touchdowns_per_second": 0}
    ]
    pictures = [run.look(env=name) for name in ("flat", "stairs")]
    assert [each["env"] // 2 for each in pictures] == [0, 1]
    for picture in map(pixels, pictures):  # The robot alone, on no floor, would cover under 1%.
        assert (picture != picture[0, 0]).any(axis=2).mean() > 0.05
    run.curriculum(action="goto", stage="level_2", why="a test")
    eventually(lambda: max(levels()) == 2, 120)


def test_a_mujoco_env_of_gymnasium_is_drawn_and_diagnosed_with_no_opengl(new_trainer):
    run = started(new_trainer(), "Hopper-v5", num_envs=2, max_iterations=10_000)
    assert run.value("env.healthy_z_range") == [0.7, None]
    assert run.change({"env.healthy_z_range": [0.5, None]})["changes"][0]["value"] == [0.5, None]
    assert "no knob" in run.refusal("change", knobs={"env.exclude_current_positions_from_observation": False}).message
    at = run.change({"env.healthy_reward": 7, "env.terminate_when_unhealthy": True})["iteration"]
    report = run.diagnose(seconds=1)
    assert 6 < logged_after(run, "reward_survive", at)[0] <= 7
    trace = np.load(report["trace"])
    assert trace["effort_limit"][-3:].tolist() == [200] * 3  # The gear of its motors, in hopper.xml.
    assert list(trace["action_names"]) == ["thigh_joint", "leg_joint", "foot_joint"]
    picture = pixels(run.look(env=1)).astype(int)
    assert (picture[..., 0] > picture[..., 2] + 40).any()  # It alone is tan.
