"""The program behind `dex-isaac env serve`. Its one argument is the command as JSON, and its key is in GYM_API_KEY."""

import json
import os
import socket
import sys

from dex_isaac_mcp.core.loopback import is_loopback
from dex_isaac_mcp.core.schema import parse
from dex_isaac_mcp.errors import BadArgumentError, StartError, WorkbenchError, short_repr, to_workbench_error
from dex_isaac_mcp.gym.errors import EnvError
from dex_isaac_mcp.gym.server import lifecycle
from dex_isaac_mcp.gym.server.auth import AuthMiddleware
from dex_isaac_mcp.gym.server.native import NativeDialect
from dex_isaac_mcp.gym.server.pool import WorkerPool
from dex_isaac_mcp.gym.server.routes import EnvService
from dex_isaac_mcp.gym.server_config import parse_key
from dex_isaac_mcp.gym_tools.tools import Serve

_FULL_HINT = "Close an env, wait for an abandoned one to expire, or start the server with a larger --max-envs."
_TEMPORARY_ERROR_CODES = ("daemon_down", "daemon_died", "full", "diverged")


def main() -> None:
    """Run the server. A failure is printed as JSON on a pipe, and as text on a terminal."""
    try:
        serve(parse(Serve, json.loads(sys.argv[1])), parse_key(os.environ.pop("GYM_API_KEY", "")))
    except (WorkbenchError, OSError) as error:
        failure = to_workbench_error(error)
        if not sys.stdout.isatty():
            print(json.dumps(failure.to_json()))
        has_terminal = sys.stdout.isatty() or sys.stderr.isatty()
        raise SystemExit(f"dex-isaac: {failure}" if has_terminal else 1) from None


def serve(command: Serve, key: str | None) -> None:
    """Try to make each env once, and then serve until a signal comes."""
    if not (key or is_loopback(command.host)):
        hint = "Give --key, or set GYM_API_KEY. Without a key, the server listens only on loopback, such as 127.0.0.1."
        raise BadArgumentError(f"other machines could reach {short_repr(command.host)}, and there is no key", hint)
    lifecycle.use_headless_rendering()
    pool = WorkerPool(command.max_envs, command.idle_seconds, _FULL_HINT)
    max_body_bytes = round(command.max_body_mb * 2**20)
    service = EnvService(pool, _split_names(command.env), _split_names(command.allow), max_body_bytes)
    if not service.env_ids:
        raise BadArgumentError("no env is named", "Name at least one, as in --env CartPole-v1.")

    async def check_and_serve() -> None:
        for env_id in service.env_ids:
            await _check_env_can_be_made(service, env_id)
        with _listen(command.host, command.port) as listener:
            _announce(service, listener, bool(key))
            await lifecycle.serve(lifecycle.http_server(AuthMiddleware(service, key)), pool, listener)

    lifecycle.run_until_signal(check_and_serve, pool)


def _split_names(values: tuple[str, ...]) -> tuple[str, ...]:
    """Split a flag's values at commas and spaces, and drop repeats."""
    names = " ".join(values).replace(",", " ").split()
    return tuple(dict.fromkeys(names))


async def _check_env_can_be_made(service: EnvService, env_id: str) -> None:
    """Raise for a wrong id. Only warn where the robot may come up later, or the env may need a client's arguments."""
    try:
        await service.pool.open("trial", NativeDialect, service.encode_make_request(env_id))
        await service.pool.close("trial")
    except EnvError as error:
        may_need_kwargs = error.code == "env_failed" and service.allowed_kwargs
        if not (error.code in _TEMPORARY_ERROR_CODES or may_need_kwargs):
            raise
        print(f"dex-isaac: {env_id} cannot be made now, but will be served: {error}", file=sys.stderr)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        message = f"cannot listen on {host} at port {port}: {error}"
        raise StartError(message, "Choose another --port or --host.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Otherwise each body waits 40 ms for an ACK.
    return listener


def _announce(service: EnvService, listener: socket.socket, has_key: bool) -> None:
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    max_envs = service.pool.max_envs
    if sys.stdout.isatty():
        access = "Clients need the key." if has_key else "Clients need no key."
        line = f"Serving {', '.join(service.env_ids)} at {url}, up to {max_envs} at once. {access} Ctrl-C stops it."
    else:
        line = json.dumps({"url": url, "envs": service.env_ids, "max_envs": max_envs})
    print(line, flush=True)
