"""live_look and live_diagnose on envs that this process steps."""

from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest
from support import eventually, pixels, slider_urdf

import dex_isaac_mcp
from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.gym import ROBOT_ID, GymMCPClient
from dex_isaac_mcp.live import recording_queue

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*WARN")]


class Task(gymnasium.Env):
    """It is built around another env, without being a `Wrapper`."""

    def __init__(self, robot):
        self.robot, self.metadata = robot, robot.metadata
        self.action_space, self.observation_space = robot.action_space, robot.observation_space
        self.reset, self.step, self.render, self.close = robot.reset, robot.step, robot.render, robot.close


def answer(env, ask, noise=0):
    """Steps the env with no action but that noise until the tool has answered."""
    chance = np.random.default_rng(0)
    with ThreadPoolExecutor(1) as pool:
        asked = pool.submit(ask)
        while not asked.done():
            if any(env.step(np.float32(chance.normal(0, noise, env.action_space.shape)))[2:4]):
                env.reset()
        return asked.result()


@pytest.mark.parametrize("around", [Task, gymnasium.Wrapper])
def test_a_task_around_the_daemons_robot_is_drawn(sim, steered, monkeypatch, around):
    monkeypatch.setenv("ISAAC_MCP_SOCKET", str(sim.socket))
    sim.load_urdf(slider_urdf())
    run, robot = steered(), GymMCPClient(ROBOT_ID, width=64, height=48)
    with dex_isaac_mcp.wrap(around(robot), run.folder, service_every_steps=5) as env:
        env.reset()
        eventually((run.live / "session.json").exists)
        assert np.array_equal(pixels(answer(env, run.look)), pixels(sim.capture(width=64, height=48)))
        assert robot.unwrapped.render_mode is None


@pytest.mark.parametrize("seconds", [0, 0.1])
def test_an_env_that_draws_nothing_is_told_how_to(steered, seconds):
    run, env = steered(), Task(gymnasium.make("Pendulum-v1"))
    env.render = lambda: None
    with dex_isaac_mcp.wrap(env, run.folder):
        env.reset()
        eventually((run.live / "session.json").exists)
        with pytest.raises(WorkbenchError, match="gave no picture") as caught:
            answer(env, lambda: run.look(seconds=seconds))
    assert (caught.value.code, "rgb_array" in caught.value.hint) == ("unsupported", True)


@pytest.mark.parametrize(
    ("task", "codes"),
    [("Humanoid-v5", {"falls", "terminated"}), ("Hopper-v5", {"terminated"}), ("HalfCheetah-v5", {"idle"})],
)
def test_with_no_torque_a_biped_falls_and_a_quadruped_stays(steered, task, codes):
    run = steered()
    with dex_isaac_mcp.wrap(gymnasium.make(task, reset_noise_scale=0), run.folder) as env:
        env.reset(seed=0)
        eventually((run.live / "session.json").exists)
        report = answer(env, run.diagnose, 1e-3)
    assert codes & {each["code"] for each in report["findings"]}, report


def test_unasked_clips_keep_within_their_share_of_the_time(monkeypatch):
    """A run of an hour, with an iteration each second, whose clips each take 3 s to draw."""
    now, drawing, made = 0, 0.0, []
    monkeypatch.setattr(recording_queue.time, "monotonic", lambda: now)
    monkeypatch.setattr(recording_queue.FilmingBudget, "_children_cpu", staticmethod(lambda: drawing))
    budget = recording_queue.FilmingBudget()
    for now in range(1, 3601):
        if budget.spend_if_due(now):
            drawing += 3
            made.append(now)
            assert drawing <= 0.03 * now or len(made) == 1
    assert (made[0] <= 60, made[-1] > 2000, len(made) > 5) == (True, True, True)
