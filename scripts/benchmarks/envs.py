"""Measures what a step costs through GymMCPClient. gym-mcp-server is included if DEX_TEST_GYM_PAIR is set."""

import http.client
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from anyio.from_thread import start_blocking_portal
from mcp import Client

from benchmarks.timing import Row, in_turns
from dex_isaac_mcp.gym import GymMCPClient, GymMCPVectorEnv
from dex_isaac_mcp.gym.connection import HttpConnection
from dex_isaac_mcp.gym.errors import NetworkError
from dex_isaac_mcp.gym.server_config import ServerConfig

_ENV = "CartPole-v1"
_KEY = "benchmark"
_CLIENTS = 16
_STEPS = 2000


def measure(folder: Path) -> Iterator[Row]:
    """Yield the rows of the table. Each step balances the pole, so that resets are rare."""
    ours, plain, ratio = in_turns(_make_stepper(GymMCPClient(_ENV, "local")), _make_stepper(gymnasium.make(_ENV)), 2000)
    yield "A local CartPole step", f"Gymnasium's, {plain * 1e6:.1f} µs", f"{ratio:.2f} times", "at most 1.1"
    with ExitStack() as cleanup:
        serve = ["-c", "from dex_isaac_mcp.frontends.cli import main; main()", "env", "serve", _ENV, "--port", "0"]
        url = json.loads(_start(cleanup, sys.executable, *serve, "--key", _KEY).readline())["url"]
        step = _make_stepper(cleanup.enter_context(GymMCPClient(_ENV, "remote", None, url, _KEY)))
        echo_port = int(_start(cleanup, sys.executable, str(Path(__file__).with_name("echo_server.py"))).readline())
        ours, echo, ratio = in_turns(step, partial(_echo, http.client.HTTPConnection("127.0.0.1", echo_port)), 200)
        what = f"A remote CartPole step, {ours * 1e6:.0f} µs"
        yield what, f"a bare HTTP echo through `http.client`, {echo * 1e6:.0f} µs", f"{ratio:.2f} times", ""
        connection = cleanup.enter_context(
            closing(HttpConnection(ServerConfig(f"http://127.0.0.1:{echo_port}", None, 30)))
        )
        _, echo, ratio = in_turns(step, partial(connection.request, "POST", "/", b"0123456789"), 200)
        yield "The same", f"that echo through our own client, {echo * 1e6:.0f} µs", f"{ratio:.2f} times", "at most 2"
        if pair := os.environ.get("DEX_TEST_GYM_PAIR"):
            yield from _compare_with_gym_mcp_server(step, _start_gym_mcp_server(cleanup, Path(pair)), cleanup)
        batch = cleanup.enter_context(GymMCPVectorEnv(_ENV, _CLIENTS, "remote", None, url, _KEY))
        batch.reset(seed=0)
        _, _, ratio = in_turns(partial(batch.step, np.zeros(_CLIENTS, int)), step, 50)
        yield f"A remote step of a batch of {_CLIENTS}", "that of one env", f"{ratio:.1f} times", ""
        with ProcessPoolExecutor(_CLIENTS) as clients:
            began = time.perf_counter()
            identical = sum(clients.map(partial(_matches_local, url), range(_CLIENTS)))
        rate = f"{_CLIENTS * _STEPS / (time.perf_counter() - began):,.0f} steps a second in all"
        yield (
            f"{_CLIENTS} clients at once, {rate}",
            f"{_STEPS:,} local steps each",
            f"{identical} identical",
            f"{_CLIENTS}",
        )


def _compare_with_gym_mcp_server(step: Callable[[], Any], theirs: GymMCPClient, cleanup: ExitStack) -> Iterator[Row]:
    """Compare our remote step with gym-mcp-server's, through GymMCPClient and through the MCP SDK's client alone."""
    portal = cleanup.enter_context(start_blocking_portal())
    client = cleanup.enter_context(portal.wrap_async_context_manager(Client(str(theirs.gym_server_url), mode="legacy")))
    actions = cycle((0, 1))

    def through_sdk() -> None:
        result = portal.call(client.call_tool, "step_env", {"action": next(actions)})
        if json.loads(result.structured_content["result"])["done"]:
            theirs.reset()

    for caller, baseline in (("GymMCPClient", _make_stepper(theirs)), ("the MCP SDK's client", through_sdk)):
        _, seconds, ratio = in_turns(step, baseline, 100)
        yield (
            "The same",
            f"gym-mcp-server through {caller}, {seconds * 1e3:.1f} ms",
            f"{ratio:.3f} times",
            "at most 0.1",
        )


def _make_stepper(env: gymnasium.Env[Any, Any], seed: int = 0) -> Callable[[], Any]:
    observation, _ = env.reset(seed=seed)

    def step() -> Any:
        nonlocal observation
        observation, _, terminated, truncated, _ = env.step(int(observation[2] + observation[3] > 0))
        if terminated or truncated:
            observation, _ = env.reset()
        return observation

    return step


def _matches_local(url: str, seed: int) -> bool:
    with GymMCPClient(_ENV, "remote", None, url, _KEY) as env:
        remote, local = _make_stepper(env, seed), _make_stepper(gymnasium.make(_ENV), seed)
        identical = [remote().tobytes() == local().tobytes() for _ in range(_STEPS)]
    return all(identical)


def _echo(connection: http.client.HTTPConnection) -> None:
    connection.request("POST", "/", b"0123456789")
    connection.getresponse().read()


def _start(cleanup: ExitStack, *command: str, stdout: int = subprocess.PIPE, stderr: int | None = None) -> Any:
    process = cleanup.enter_context(subprocess.Popen(command, stdout=stdout, stderr=stderr))
    cleanup.callback(process.terminate)
    return process.stdout


def _start_gym_mcp_server(cleanup: ExitStack, pair: Path) -> GymMCPClient:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    flags = ["--env", _ENV, "--transport", "streamable-http", "--host", "127.0.0.1", "--port", port]
    quiet = subprocess.DEVNULL
    _start(cleanup, str(pair / "server/bin/python"), "-m", "gym_mcp_server", *flags, stdout=quiet, stderr=quiet)
    for _ in range(300):
        with suppress(NetworkError):
            return cleanup.enter_context(GymMCPClient(_ENV, "remote", None, f"http://127.0.0.1:{port}/mcp"))
        time.sleep(0.1)
    raise SystemExit("gym-mcp-server did not start")
