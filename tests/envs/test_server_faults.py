"""What goes wrong for one client of a real server is a typed error there, and nothing for the others."""

import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress

import httpx
import psutil
import pytest
from env_support import COUNTER, Server
from odd_envs import Counter
from support import eventually

from dex_isaac_mcp.gym import GymMCPVectorEnv, codec, errors


@pytest.fixture
def bystander(server):
    with server.make(COUNTER) as env:
        env.reset()
        yield
        assert env.step(Counter.COUNT)[0] == 1


class Lossy:
    """A relay to a real server. While `losses` lasts, it passes a request on, and hangs up in place of the reply."""

    def __init__(self, url):
        self.port, self.losses, self.requests = int(url.rpartition(":")[2]), 0, 0
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        while True:
            near, far = self.listener.accept()[0], socket.create_connection(("127.0.0.1", self.port))
            for ends in ((near, far, False), (far, near, True)):
                threading.Thread(target=self.relay, args=ends, daemon=True).start()

    def relay(self, source, sink, is_reply):
        with suppress(OSError), source:
            while chunk := source.recv(65536):
                self.requests += chunk.startswith(b"POST")
                if is_reply and self.losses:
                    self.losses -= 1
                    break
                sink.sendall(chunk)
            sink.shutdown(socket.SHUT_RDWR)


def is_gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_a_step_whose_reply_is_lost_is_applied_once(server):
    relay = Lossy(server.url)
    relay.losses = 1
    with server.make(COUNTER, gym_server_url=relay.url) as env:
        assert server.in_use == 1
        env.reset()
        relay.losses = 2
        assert env.step(Counter.COUNT)[0] == 1
        relay.losses = 99
        with pytest.raises(httpx.HTTPError):
            env.step(Counter.COUNT)
        relay.losses = 0
        with pytest.raises(errors.ResetNeededError, match="may or may not"):
            env.step(Counter.RAISE)
        assert [env.step(Counter.COUNT)[0] for _ in range(2)] == [2, 3]
        relay.losses = 1
        with pytest.raises(errors.EnvError, match="ZeroDivisionError: as asked"):
            env.step(Counter.RAISE)
        assert env.step(Counter.COUNT)[0] == 5


def test_a_batch_steps_in_one_request(server):
    relay = Lossy(server.url)
    with server.make(COUNTER, 8, kind=GymMCPVectorEnv, gym_server_url=relay.url) as envs:
        envs.reset()
        assert (envs.step([0] * 8)[0].tolist(), relay.requests, server.in_use) == ([1] * 8, 2, 8)


def test_bad_requests(server, bystander):
    for given, kind, text in (
        ({"gym_server_key": "wrong"}, errors.KeyRefusedError, "is wrong"),
        ({"gym_server_key": ""}, errors.KeyRefusedError, "needs a key"),
        ({"sutton_barto_reward": True}, errors.BadSettingError, "--allow 'sutton_barto_reward'"),
        ({"render_mode": "human"}, errors.NotSupportedError, "no window"),
        ({"render_mode": "rgb"}, errors.NotSupportedError, "rgb_array"),
        ({"g": 1}, errors.EnvError, "unexpected keyword argument 'g'"),
        ({"gym_server_url": server.url + "/other"}, errors.NetworkError, "404"),
    ):
        with pytest.raises(kind, match=text):
            server.make("CartPole-v1", **given)
    with pytest.raises(errors.UnknownEnvError, match="It serves: CartPole-v1"):
        server.make("Acrobot-v1")
    assert server.in_use == 1
    path = "/v1/envs/" + "a" * 16
    order = codec.encode({"env_id": COUNTER, "render_mode": None, "kwargs": {}})
    for method, verb, body, code in (
        ("POST", "/step", b"", "env_gone"),
        ("PUT", "", b"junk", "bad_argument"),
        ("PUT", "", codec.encode({"env_id": 1}), "bad_argument"),
        ("PUT", "", order, None),
        ("POST", "/step", codec.encode([1, 0]), "reset_needed"),
        ("POST", "/reset", codec.encode([3, None, None]), None),
        ("POST", "/step", codec.encode([2, 0]), "reset_needed"),
        ("POST", "/step", codec.encode([3, 0]), "reset_needed"),
        ("POST", "/step", codec.encode([4, [0, 0]]), "bad_action"),
        ("POST", "/step", codec.encode({}), "bad_argument"),
        ("POST", "/step", bytes(2**20 + 1), "limit"),
        ("POST", "/step", iter([bytes(2**20)] * 30), "limit"),
        ("DELETE", "", b"", None),
    ):
        reply = server.http.request(method, path + verb, content=body)
        assert (None if reply.is_success else reply.json()["code"]) == code


def test_a_large_request_an_odd_info_and_a_closed_env(server):
    with server.make(COUNTER) as env:
        with pytest.raises(errors.TooLargeError, match="1,048,576"):
            env.reset(options={"big": bytes(2**20)})
        env.reset()
        with pytest.warns(UserWarning, match="arrives as text"):
            assert env.step(Counter.NOT_FINITE)[4]["thing"] == "<class 'object'>"
    with pytest.raises(errors.EnvGoneError, match="closed"):
        env.reset()


@pytest.mark.slow
def test_an_env_that_crashes_or_hangs(server, bystander):
    with server.make(COUNTER) as env:
        env.reset()
        with pytest.raises(errors.EnvGoneError, match="signal 9"):
            env.step(Counter.CRASH)
    with server.make(COUNTER, gym_server_timeout=1) as env:
        env.reset()
        with pytest.raises(errors.NetworkError, match="in 1 s"):
            env.step(Counter.HANG)
        with server.make(COUNTER) as other:
            assert other.reset()[0] == 0
    assert server.in_use == 1


@pytest.mark.slow
def test_an_abandoned_env_is_reclaimed_and_a_waiting_one_is_not():
    with Server(COUNTER, "--max-envs", "2", "--idle-seconds", "2") as server, server.make(COUNTER) as waiting:
        waiting.reset()
        script = f"""
from dex_isaac_mcp.gym import GymMCPClient
env = GymMCPClient("Counter-v0", "remote", None, "{server.url}", "{server.key}")
print(env.reset()[1]["pid"], flush=True)
env.step({Counter.HANG})"""
        with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as client:
            pid = int(client.stdout.readline())
            with pytest.raises(errors.ServerFullError, match="2 of the server's 2"):
                server.make(COUNTER)
            client.kill()
        eventually(lambda: is_gone(pid))
        server.make(COUNTER).close()
        assert waiting.step(Counter.COUNT)[0] == 1


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_server_that_ends_leaves_no_process_and_its_clients_know(number):
    with Server(COUNTER) as server, server.make(COUNTER) as env, server.make(COUNTER, gym_server_timeout=1) as hung:
        env.reset(), hung.reset()
        with suppress(errors.NetworkError):
            hung.step(Counter.HANG)
        children = psutil.Process(server.process.pid).children(recursive=True)
        assert "sleep" in [each.name() for each in children]
        server.process.send_signal(number)
        assert server.process.wait(30) == (-9 if number == signal.SIGKILL else 0)
        with pytest.raises(httpx.HTTPError, match="Check that the server runs") as caught:
            env.step(Counter.COUNT)
        assert isinstance(caught.value, RuntimeError)
        eventually(lambda: all(is_gone(each.pid) for each in children))


@pytest.mark.slow
def test_what_a_server_refuses_to_start_with_and_whom_it_answers_with_no_key(server):
    for flags, text in (
        (["CartPole-v1", "--host", "0.0.0.0"], "there is no key"),
        (["CartPol-v1"], "Did you mean 'CartPole-v1'"),
        (["LunarLander-v3"], "gymnasium[box2d]"),
        (["CartPole-v1", "--port", server.url.rpartition(":")[2]], "another --port"),
    ):
        with Server(*flags, key=None) as refused:
            assert (text in refused.first_line["error"], refused.process.wait()) == (True, 1)
    with Server("CartPole-v1", key=None) as keyless:
        assert (keyless.url.startswith("http://127.0.0.1:"), keyless.in_use) == (True, 0)
        for headers in ({"Origin": "http://page.example"}, {"Host": "page.example"}):
            assert keyless.http.get("/v1/envs", headers=headers).status_code == 401
