"""Runs the `env_*` tools. Their envs live in a background server, so they outlast a CLI call and the MCP server."""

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
    """Return the command line that runs a module of `gym`, and the variables to add to its environment."""
    if not all(map(find_spec, ("gymnasium", "httpx", "uvloop"))):
        raise DependencyMissingError.of("a Gymnasium env", "gym")
    paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if IN_CLONE:
        paths.insert(0, str(PACKAGE_DIR.parent))
    env = {"PYTHONPATH": os.pathsep.join(str(Path(path).absolute()) for path in paths if path)}
    return (sys.executable, "-m", f"dex_isaac_mcp.gym.{module}", *args), env


def run(command: Command, call: Call) -> Any:
    """Send an `env_*` command to the background server. Only `env_make` starts that server."""
    context = Context(call, _START_SECONDS)
    path = call.settings.socket.with_name(call.settings.socket.name + ".envs")
    try:
        body = json.dumps({"args": vars(command), "cwd": str(Path.cwd())}, allow_nan=False).encode()
    except ValueError:
        message = f"the arguments {short_repr(dump(command))} contain a NaN or an infinity"
        raise BadArgumentError(message, "Use finite numbers.") from None
    if not isinstance(command, Make):
        connection = _connect(path)
        if not connection:
            raise NotFoundError("no env is open", "Call env_make. An env is closed after an hour without use.")
        return _post(connection, command, body, path, context)
    try:
        return _post(_connect_or_start(path, context), command, body, path, context)
    except ProtocolError as error:
        if error.code != "daemon_died":
            raise
    # The server had no env left, and was just exiting. Start another.
    return _post(_connect_or_start(path, context), command, body, path, context)


def _connect(path: Path) -> socket.socket | None:
    try:
        return address.connect(path, None)
    except (FileNotFoundError, ConnectionError):
        return None


def _connect_or_start(path: Path, context: Context) -> socket.socket:
    settings = context.settings
    folder = address.run_folder(path)
    runner = LocalRunner()
    argv, env = server_command("server.private", [str(path), str(settings.cache / "envs")])
    job = Job(folder, argv, folder, {**env, **settings.daemon_env(), "ISAAC_MCP_SOCKET": str(settings.socket)})
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / "start.lock").open("ab") as lock:
        is_started = False
        while not (connection := _connect(path)):
            if try_lock(lock.fileno()) and not runner.is_running(folder):
                if is_started:
                    raise StartError("the env server died while starting", "Its log is below.", address.log_tail(path))
                runner.start(job, context.tick)
                is_started = True
            if not context.pause("starting the env server", runner.name):
                raise StartError("the env server did not start in time", "Its log is below.", address.log_tail(path))
    return connection


def _post(connection: socket.socket, command: Command, body: bytes, path: Path, context: Context) -> Any:
    http_connection = http.client.HTTPConnection("localhost")
    http_connection.sock = connection
    try:
        http_connection.request("POST", f"/{command.spec.tool}", body)
        while not select.select([connection], [], [], 0.05)[0]:
            if context.call.cancel.is_set():
                hint = "The env still carries out the call. To stop it, close the env with env_control."
                raise CancelledError("the call was cancelled", hint)
            context.tick("waiting for the env")
        response = http_connection.getresponse()
        reply = json.loads(response.read())
    except (ConnectionError, http.client.HTTPException):
        hint = "Its envs are lost. Call env_make to start a new server."
        raise ProtocolError("the env server has stopped", hint, address.log_tail(path), "daemon_died") from None
    finally:
        http_connection.close()
    if response.status != 200:
        error = ProtocolError.from_json(reply)
        if error.code == "env_failed" and not error.details:
            error.details = address.log_tail(path, 12)  # The env's traceback is in the log.
        raise error
    return reply
