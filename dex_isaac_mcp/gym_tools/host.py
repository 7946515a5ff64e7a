"""The `env_*` tools. Their envs live in a private server, so they outlast a CLI call and the MCP server."""

import http.client
import json
import os
import select
import socket
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.files import try_lock
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import (
    BadArgumentError,
    CancelledError,
    DependencyMissingError,
    NotFoundError,
    ProtocolError,
    StartError,
    short_repr,
)
from dex_isaac_mcp.gym_tools.tools import Make
from dex_isaac_mcp.protocol import address
from dex_isaac_mcp.runners.base import Job
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.runners.local import LocalRunner
from dex_isaac_mcp.settings import IN_CLONE, PACKAGE_DIR

_START_SECONDS = 60


def server_command(module: str, args: Sequence[str]) -> tuple[tuple[str, ...], dict[str, str]]:
    """The command line of a module of `gym.server`, and what to add to its environment."""
    if not all(map(find_spec, ("gymnasium", "httpx", "uvloop"))):
        raise DependencyMissingError.of("an env", "gym")
    paths = [str(PACKAGE_DIR.parent)] * IN_CLONE + os.environ.get("PYTHONPATH", "").split(os.pathsep)
    env = {"PYTHONPATH": os.pathsep.join(str(Path(each).absolute()) for each in paths if each)}
    return (sys.executable, "-m", f"dex_isaac_mcp.gym.{module}", *args), env


def run(command: Command, call: Call) -> Any:
    context, path = Context(call, _START_SECONDS), call.settings.socket.with_name(call.settings.socket.name + ".envs")
    try:
        body = json.dumps({"args": vars(command), "cwd": str(Path.cwd())}, allow_nan=False).encode()
    except ValueError:
        raise BadArgumentError(f"{short_repr(dump(command))} has a NaN or an infinity", "Use finite numbers.") from None
    if not isinstance(command, Make):
        if not (connection := _connect(path)):
            raise NotFoundError("no env is open", "Call env_make. One that is unused for an hour is closed.")
        return _post(connection, command, body, path, context)
    try:
        return _post(_start(path, context), command, body, path, context)
    except ProtocolError as error:
        if error.code != "daemon_died":
            raise
    return _post(_start(path, context), command, body, path, context)  # The server was just ending, having no env.


def _connect(path: Path) -> socket.socket | None:
    try:
        return address.connect(path, None)
    except (FileNotFoundError, ConnectionError):
        return None


def _start(path: Path, context: Context) -> socket.socket:
    settings, folder, runner = context.settings, address.run_folder(path), LocalRunner()
    words, env = server_command("server.private", [str(path), str(settings.cache / "envs")])
    job = Job(folder, words, folder, {**env, **settings.daemon_env(), "ISAAC_MCP_SOCKET": str(settings.socket)})
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / "start.lock").open("ab") as lock:
        is_started = False
        while not (connection := _connect(path)):
            if try_lock(lock.fileno()) and not runner.is_running(folder):
                if is_started:
                    raise StartError("the env server died at its start", "Its log says why.", address.log_tail(path))
                runner.start(job, context.tick)
                is_started = True
            if not context.pause("starting the env server", runner.name):
                raise StartError("the env server did not start in time", "Its log may say why.", address.log_tail(path))
    return connection


def _post(connection: socket.socket, command: Command, body: bytes, path: Path, context: Context) -> Any:
    http_connection = http.client.HTTPConnection("localhost")
    http_connection.sock = connection
    try:
        http_connection.request("POST", f"/{command.spec.tool}", body)
        while not select.select([connection], [], [], 0.05)[0]:
            if context.call.cancel.is_set():
                raise CancelledError("the call was cancelled", "The env finishes it, unless env_control closes it.")
            context.tick("waiting for the env")
        response = http_connection.getresponse()
        reply = json.loads(response.read())
    except (ConnectionError, http.client.HTTPException):
        hint = "env_make starts a new one."
        raise ProtocolError("the env server went away", hint, address.log_tail(path), "daemon_died") from None
    finally:
        http_connection.close()
    if response.status != 200:
        error = ProtocolError.from_json(reply)
        error.details = error.details or address.log_tail(path, 12) * (error.code == "env_failed")
        raise error
    return reply
