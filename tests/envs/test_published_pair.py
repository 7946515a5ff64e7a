"""The real gym-mcp-client on our server, and our client on the real gym-mcp-server."""

import json
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import gymnasium
import httpx
import numpy as np
import pytest
from env_support import KEY, history, published
from support import eventually

from dex_isaac_mcp.gym import GymMCPClient, errors

pytestmark = pytest.mark.slow

THEIR_SCRIPT = """
import sys, gymnasium, numpy as np
from gym_mcp_client import GymMCPClient
url, key = sys.argv[1:]
served = [("CartPole-v1", url), ("CartPole-v1", url), *((n, f"{url}/env/{n}") for n in ("Pendulum-v1", "Blackjack-v1"))]
pairs = [(GymMCPClient(name, "remote", "rgb_array", at, key), gymnasium.make(name)) for name, at in served]
for seed, (env, own) in enumerate(pairs):
    assert (env.observation_space, env.action_space) == (own.observation_space, own.action_space)
    assert np.array_equal(env.reset(seed=seed)[0], own.reset(seed=seed)[0])
assert pairs[0][0].render().shape == (400, 600, 3)
while pairs:
    env, own = pairs.pop(0)
    action = own.action_space.sample()
    got, due = env.step(action if action.ndim else int(action)), own.step(action)
    assert np.array_equal(got[0], due[0]) and got[1:4] == due[1:4], (got, due)
    if got[2] or got[3]:
        env.close()
        print("episode")
    else:
        pairs.append((env, own))
for at, given in ((url, "wrong"), (url + "/env/Acrobot-v1", key)):
    try:
        GymMCPClient("CartPole-v1", "remote", None, at, given)
    except RuntimeError as error:
        print(error)
"""


@contextmanager
def their_server(env_id):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = ["--transport", "streamable-http", "--host", "127.0.0.1", "--port", str(port), "--render-mode", "rgb_array"]

    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen([published("server"), "-m", "gym_mcp_server", "--env", env_id, *flags]) as process:
        try:
            eventually(listens, 60)
            yield f"http://127.0.0.1:{port}", process
        finally:
            process.kill()


def test_four_published_clients_each_run_an_episode_on_our_server(server):
    output = subprocess.check_output([published("client"), "-c", THEIR_SCRIPT, server.url, KEY], text=True)
    assert (output.count("episode"), server.in_use) == (4, 0)
    assert "401" in output
    assert "does not serve 'Acrobot-v1'" in output


def test_its_routes_answer_strict_json_also_with_no_cookie(server):
    def call(tool, **params):
        server.http.cookies.clear()
        reply = server.http.post(f"/env/Counter-v0/mcp/v1/tools/{tool}/call", json={"params": params})
        return json.loads(reply.text, parse_constant=pytest.fail)

    assert "before reset_env" in call("step_env", action=0)["error"]
    call("reset_env")
    assert call("step_env", action=[0, 1])["code"] == "bad_action"
    stepped = call("step_env", action=4)
    assert (stepped["observation"], stepped["reward"], stepped["info"]["values"]) == (1, "nan", [np.inf, None])
    assert (call("render_env")["render"], call("close_env")["success"], server.in_use) == ("1 so far", True, 0)


@pytest.mark.parametrize(
    ("env_id", "suffix"), [("CartPole-v1", ""), ("Pendulum-v1", "/mcp"), ("Blackjack-v1", "/mcp/")]
)
def test_our_client_runs_episodes_on_the_published_server(env_id, suffix):
    own = gymnasium.make(env_id)
    with their_server(env_id) as (url, process), GymMCPClient(env_id, "remote", "rgb_array", url + suffix) as env:
        assert (env.observation_space, env.action_space) == (own.observation_space, own.action_space)
        if env_id == "Pendulum-v1":  # That server passes an action on as a list, so it is reckoned in float64.
            env.reset(seed=1), own.reset(seed=1)
            for action in np.linspace(-2, 2, 200)[:, None]:
                got, due = env.step(action), own.step(action)
                assert (got[0].tolist(), *got[1:4]) == (due[0].tolist(), *due[1:4])
            assert got[3]
        else:
            assert history(env, 60) == history(own, 60)
        assert (env.render().ndim, env.render().dtype) == (3, np.uint8)
        with pytest.raises(errors.NotSupportedError, match="options"):
            env.reset(options={"low": 0})
        with pytest.raises(errors.UnknownEnvError, match=env_id):
            GymMCPClient("Acrobot-v1", "remote", None, url)
        process.kill()
        with pytest.raises(httpx.HTTPError):
            env.reset()


def test_a_script_that_never_closes_its_env_on_the_published_server_still_exits():
    with their_server("CartPole-v1") as (url, _):
        script = f"from dex_isaac_mcp.gym import *; e = GymMCPClient('CartPole-v1', 'remote', None, {url!r}); e.reset()"
        subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
