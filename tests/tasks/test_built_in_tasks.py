"""The built-in tasks as Gymnasium envs. None of this needs torch."""

import json
import math

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from support import GRAVITY, ROOT, require, slider_urdf

from dex_isaac_mcp.config.paths import has_robot_data
from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.protocol import Client
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.tasks.catalogue import default_config, env_maker, load_scene
from dex_isaac_mcp.train.host.trainers import tuned_robot

pytestmark = pytest.mark.filterwarnings("ignore:.*(infinity|render modes)")


@pytest.fixture
def make(home):
    def made(task, robot=None, *overrides):
        if robot in ("franka", "allegro_hand"):
            require(has_robot_data(), "the 'robots' extra")
        config = default_config(task).with_overrides(overrides)
        return env_maker(config, load_scene(config, robot and str(robot), Settings(home, home / "none")))()

    return made


@pytest.fixture
def rail(tmp_path):
    """A cart that travels from -1 to 1 m along X, and follows its target closely."""
    (tmp_path / "rail.urdf").write_text(slider_urdf())
    (path := tmp_path / "rail.json").write_text(
        json.dumps({"usd": "rail.urdf", "actuator": {"stiffness": 1e9, "damping": 1e3}})
    )
    return path


def idle(env, seed=0):
    env.reset(seed=seed)
    total = 0
    while True:
        _, reward, terminated, truncated, info = env.step(np.zeros(env.action_space.shape))
        total += reward
        if terminated or truncated:
            return total, info


@pytest.mark.parametrize(
    ("task", "robot"), [("reach", "franka"), ("CubeHold", "hand"), ("CubeReorient", "allegro_hand")]
)
def test_each_is_a_sound_env_that_idling_does_not_solve(make, task, robot):
    check_env(env := make(task, robot), skip_render_check=True)
    total, info = idle(env)
    assert (info["success"], info["diverged"]) == (0, 0)
    assert total == pytest.approx(sum(value for key, value in info.items() if key.startswith("reward/")))


def test_the_frankas_goals_fill_a_40_cm_cube_about_its_tool_frame(make):
    env, goals = make("Reach", "franka"), []
    for seed in range(300):
        env.reset(seed=seed)
        goals.append(env.view()[1][-1][:3, 3])
    tool = env.engine.body_poses()[[link.name for link in env.rig.setup.model.links].index("panda_hand_tcp")][:3, 3]
    assert np.ptp(goals, axis=0) == pytest.approx([0.4] * 3, abs=0.01)
    assert np.min(goals, axis=0) == pytest.approx(tool - 0.2, abs=0.01)
    assert (env.action_space.shape, env.config.env.tolerance, env.advice()) == ((7,), 0.05, [])


def test_rewards_are_weight_times_term_times_time(make, rail):
    goal = "env.goal_centre=[0.5,0,0]", "env.goal_size=0", "env.tip=cart", "env.ground=False"
    _, info = idle(make("Reach", rail, *goal, "reward.distance.weight=-7"))
    assert info["reward/distance"] == pytest.approx(-7 * 0.5 * 3)
    assert info["reward/near"] == pytest.approx((1 - math.tanh(5)) * 3)
    assert idle(make("Reach", rail, *goal, "env.tolerance=.6"))[1]["success"] == 1
    assert "sampled goals" in make("Reach", rail, "env.tip=cart").advice()[0]


def test_the_action_filter_is_an_exponential_moving_average(make, rail):
    env = make("Reach", rail, "action.ema_alpha=0.25")
    for _ in range(4):
        env.step(np.ones(1))
    a_step = 0.3 * 2 / 15
    assert env.engine.joint_state()[0] == pytest.approx([a_step * sum(1 - 0.75**n for n in range(1, 5))], rel=1e-3)


def test_a_cube_rests_on_the_palm_until_the_hand_rolls(make):
    assert idle(make("CubeHold", "allegro_hand", "env.tilt=0"))[1]["success"] == 1
    assert idle(make("CubeHold", "allegro_hand"))[1]["dropped"] == 1


def test_the_task_gets_the_gains_that_were_just_tuned(make, sim, tmp_path):
    sim.load_urdf(slider_urdf(mass=2, axis="0 0 1"), actuator={"stiffness": 1e4, "damping": 100})
    sim.set_params(stiffness=400)
    with Client(sim.socket) as client:
        robot = tuned_robot.from_daemon(client.call("tuned"), has_floor=True)
    (tmp_path / "tuned.json").write_text(json.dumps(robot.config))
    idle(env := make("Reach", tmp_path / "tuned.json", *robot.overrides))
    assert env.engine.joint_state()[0] == pytest.approx([-2 * GRAVITY / 400], rel=1e-3)


def test_gymnasium_actions_span_the_envs_own_range(make):
    ours, theirs = make("Pendulum-v1", None, "env.g=3.7"), gymnasium.make("Pendulum-v1", g=3.7)
    for env in (ours, theirs):
        env.reset(seed=1)
    assert ours.step(np.array([0.5]))[0] == pytest.approx(theirs.step(np.array([1.0]))[0])
    assert make("Blackjack-v1").reset(seed=0)[0].sum() == 3  # Three one-hot parts.


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (("CartPol-v1",), "Did you mean 'CartPole-v1'"),
        (("no_such_module:A-v0",), "cannot be imported"),
        (("Reach", "arm", "reward.distanse.weight=1"), "Did you mean 'reward.distance.weight'"),
        (("Reach", "arm", "agent.learning_rate=fast"), "must be a number"),
        (("Reach", "arm", "reward.near.weight=nan"), "finite"),
        (("Reach", "arm", "--headless"), "takes key=value"),
        (("Reach", "arm", "env.tip=nose"), "no link"),
        (("CubeHold", "arm"), "needs a hand"),
        (("CubeHold", "hand", "env.friction=0", "env.palm_normal=[1,1,1]"), "does not stay"),
        (("CartPole-v1", None, "action.ema_alpha=0.5"), "cannot be filtered"),
        (("CartPole-v1", None, "env.mass=3"), "mass"),
    ],
)
def test_bad_tasks_and_overrides(make, given, words):
    with pytest.raises(WorkbenchError, match=words):
        make(*given)


@pytest.mark.parametrize("task", ["Reach", "CubeHold", "CubeReorient"])
def test_the_first_releases_episodes_repeat(make, task):
    """Its checkpoints need the same observations. tests/golden/tasks-1 has what it gave for these actions."""
    stored = json.loads((ROOT / "tests" / "golden" / "tasks-1" / "episodes.json").read_text())[task]
    as_they_were = ("env.control_hz=15", "env.target_speed=1") if task == "CubeReorient" else ()
    env = make(task, stored["robot"], *as_they_were, *stored["overrides"])
    assert set(stored["settings"]) <= set(env.config.settings())
    within = 1e-5 if task == "Reach" else 0.03  # The engine's contacts have been corrected since.
    assert env.reset(seed=3)[0] == pytest.approx(stored["first"], abs=within)
    for step in range(stored["steps"]):
        last, _, terminated, truncated, info = env.step(0.3 * np.sin(0.5 * step + np.arange(len(env.joints))))
    assert terminated or truncated
    assert last == pytest.approx(stored["last"], abs=within)
    assert info == pytest.approx(stored["info"], abs=within)
