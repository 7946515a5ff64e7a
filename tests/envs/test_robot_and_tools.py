"""The daemon's robot as an env, and the env_* tools."""

import json
import subprocess

import gymnasium
import numpy as np
import pytest
from env_support import Server, history
from gymnasium.utils.env_checker import check_env
from support import BIN, DATA, DT, GRAVITY, call, eventually, mcp_session, pixels, slider_urdf

from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.gym import ROBOT_ID, GymMCPClient, errors

pytestmark = pytest.mark.filterwarnings("ignore:.*WARN")


@pytest.fixture
def rail(sim, monkeypatch):
    monkeypatch.setenv("ISAAC_MCP_SOCKET", str(sim.socket))
    sim.load_urdf(slider_urdf(limit=0.4), actuator={"stiffness": 2000, "damping": 130})
    sim.spawn_object(name="ball", shape="sphere", pos=[2, 0, 5])
    return sim


@pytest.mark.slow
def test_targets_go_in_and_physics_comes_out(rail):
    before = rail.get_joint_state(), rail.list_objects()
    with GymMCPClient(ROBOT_ID, render_mode="rgb_array", decimation=60, width=64, height=48) as env:
        env.reset()
        seen, *_, info = env.step(np.array([0.5]))
        assert (seen["joint_pos"], info["sim_time"]) == (pytest.approx([0.2], abs=1e-3), 60 * DT)
        assert seen["prop_pos"][0] == pytest.approx([2, 0, 5 - GRAVITY * 0.5**2 / 2], abs=0.03)
        assert rail.pos()["x"] == pytest.approx(seen["joint_pos"][0])
        assert np.array_equal(env.render(), pixels(rail.capture(width=64, height=48)))
        assert env.step([7])[0]["joint_pos"] == pytest.approx([0.4], abs=2e-3)
        assert (env.metadata["driven"], env.metadata["props"]) == (["x"], ["ball"])
    assert (rail.get_joint_state(), rail.list_objects()) == before
    forgetful = "from dex_isaac_mcp.gym import *; env = GymMCPClient(ROBOT_ID); env.reset(); env.step([1])"
    subprocess.run([BIN / "python", "-c", forgetful], check=True)
    assert (rail.get_joint_state(), rail.list_objects()) == before


def test_what_others_do_to_the_robot_is_kept_and_noticed(rail):
    with GymMCPClient(ROBOT_ID) as env:
        env.reset()
        with pytest.raises(errors.ServerFullError, match="one robot"):
            GymMCPClient(ROBOT_ID)
        with pytest.raises(errors.BadActionError, match="NaN"):
            env.step([np.nan])
        rail.set_params(stiffness=500)
        rail.step(n=1)
        with pytest.raises(errors.ResetNeededError, match="something else"):
            env.step([0])
        assert (env.reset()[0]["prop_pos"][0, 2], rail.status()["params"]["stiffness"]) == (5, 500)
        rail.spawn_object(name="new")
        for attempt in (env.reset, lambda: env.step([0])):
            with pytest.raises(errors.EnvGoneError, match="props have changed"):
                attempt()
    assert (len(rail.list_objects()["objects"]), rail.status()["steps"]) == (2, 0)
    with pytest.raises(errors.EnvGoneError, match="closed"):
        env.reset()


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["sim", "physx"])
def test_a_served_robot_is_the_local_one(request, engine, monkeypatch):
    sim = request.getfixturevalue(engine)
    sim.example("arm")
    sim.spawn_object(name="box", pos=[0.4, 0, 0.1])
    monkeypatch.setenv("ISAAC_MCP_SOCKET", str(sim.socket))
    with GymMCPClient(ROBOT_ID, render_mode="rgb_array") as env:
        check_env(env)
        local = history(env, 30)
    with Server(ROBOT_ID, env=sim.env) as server, server.make(ROBOT_ID, render_mode="rgb_array") as env:
        check_env(env)
        assert (history(env, 30), env.render().shape) == (local, (480, 640, 3))


@pytest.mark.slow
def test_an_agent_makes_steps_sees_and_closes_envs(rail):
    own = gymnasium.make("CartPole-v1")

    async def script(client):
        made = await call(client, "env_make", env_id="CartPole-v1", seed=3)
        assert (made["action_space"], made["observation"]) == ("Discrete(2)", pytest.approx(own.reset(seed=3)[0]))
        steps = 1
        while not own.step(1)[2]:
            steps += 1
        ended = await call(client, "env_step", action=1, repeat=100)
        assert (ended["steps"], ended["episode_return"], ended["terminated"]) == (steps, steps, True)
        assert "has ended" in (await client.call_tool("env_step", {"action": 1})).content[0].text
        assert (await call(client, "env_control", action="reset", seed=3))["observation"] == made["observation"]
        assert (await client.call_tool("env_control", {"action": "look"})).content[0].mime_type == "image/png"
        await call(client, "env_make", env_id=ROBOT_ID, kwargs={"decimation": 60})

    mcp_session(rail, script)
    with pytest.raises(WorkbenchError, match="cartpole-1, robot-1"):
        rail.host.call("env_step")
    assert rail.host.call("env_step", env="robot-1", action=[-1])["observation"]["joint_pos"][0] < -0.39
    for name in ("cartpole-1", "robot-1"):
        assert rail.host.call("env_control", env=name, action="close")["closed"]
    eventually(lambda: not rail.socket.with_name("s.sock.envs").exists())


@pytest.mark.slow
def test_the_cli_steps_an_env_of_the_users(sim):
    def cli(words):
        command = [BIN / "dex-isaac", "env", *words.split()]
        return json.loads(subprocess.run(command, env=sim.env, cwd=DATA, capture_output=True).stdout)

    assert "gymnasium[atari]" in cli("make ALE/Pong-v5")["hint"]
    assert cli("make odd_envs:Counter-v0")["env"] == "counter-1"
    assert cli("step --action 0,0")["code"] == "bad_action"
    assert cli("step --action 4")["info"]["values"] == ["inf", "nan"]
    assert "ZeroDivisionError" in cli("step --action 1")["error"]
    assert (cli("look")["text"], cli("close")["closed"], cli("step")["code"]) == ("2 so far", True, "not_found")
    cli("make Pendulum-v1 --kwargs g=0 --seed 1")
    speed = cli("reset --options x_init=0 y_init=0")["observation"][2]
    assert (speed, cli("step --action [2]")["observation"][2]) == (0, pytest.approx(3 * 2 * 0.05))  # 3u/ml² for 0.05 s.
    cli("close")
