"""`dex-isaac env serve`. Its one argument is the command as JSON, and its key is in GYM_API_KEY."""

import json
import os
import socket
import sys

from dex_isaac_mcp.core.loopback import is_loopback
from dex_isaac_mcp.core.schema import parse
from dex_isaac_mcp.errors import BadArgumentError, StartError, WorkbenchError, short_repr, to_workbench_error
from dex_isaac_mcp.gym.errors import EnvError
from dex_isaac_mcp.gym.server import running
from dex_isaac_mcp.gym.server.auth import AuthMiddleware
from dex_isaac_mcp.gym.server.native import NativeDialect
from dex_isaac_mcp.gym.server.pool import Pool
from dex_isaac_mcp.gym.server.routes import Service
from dex_isaac_mcp.gym.target import checked_key
from dex_isaac_mcp.gym_tools.tools import Serve

_WHEN_FULL = "Close one, wait for an abandoned one to be reclaimed, or start the server with a larger --max-envs."
_MAY_PASS = ("daemon_down", "daemon_died", "full", "diverged", "env_failed")


def main() -> None:
    try:
        serve(parse(Serve, json.loads(sys.argv[1])), checked_key(os.environ.pop("GYM_API_KEY", "")))
    except (WorkbenchError, OSError) as error:
        if not sys.stdout.isatty():
            print(json.dumps(to_workbench_error(error).to_json()))
        is_watched = sys.stdout.isatty() or sys.stderr.isatty()
        raise SystemExit(f"dex-isaac: {to_workbench_error(error)}" if is_watched else 1) from None


def serve(command: Serve, key: str | None) -> None:
    if not (key or is_loopback(command.host)):
        hint = "Give --key, or set GYM_API_KEY. With no key, only 127.0.0.1 is served."
        raise BadArgumentError(f"others could reach {short_repr(command.host)}, and there is no key", hint)
    running.draw_with_no_screen()
    pool = Pool(command.max_envs, command.idle_seconds, _WHEN_FULL)
    service = Service(pool, _words(command.env), _words(command.allow), round(command.max_body_mb * 2**20))
    if not service.env_ids:
        raise BadArgumentError("no env is named", "Give --env, as --env CartPole-v1.")

    async def work() -> None:
        for env_id in service.env_ids:
            await _try(service, env_id)
        with _listen(command.host, command.port) as listener:
            _announce(service, listener, bool(key))
            await running.serve(running.http_server(AuthMiddleware(service, key)), pool, listener)

    running.run(work, pool)


def _words(given: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(word for each in given for word in each.replace(",", " ").split()))


async def _try(service: Service, env_id: str) -> None:
    """A wrong id ends the start. A robot may come up later, and an env may need a client's keyword arguments."""
    try:
        await service.pool.open("trial", NativeDialect, service.order(env_id))
        await service.pool.close("trial")
    except EnvError as error:
        if error.code not in _MAY_PASS or (error.code == "env_failed" and not service.allowed):
            raise
        print(f"dex-isaac: {env_id} cannot be made now: {error}", file=sys.stderr)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        raise StartError(
            f"cannot listen on {host} at port {port}: {error}", "Choose another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each reply's body waits 40 ms for an ACK.
    return listener


def _announce(service: Service, listener: socket.socket, has_key: bool) -> None:
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    if sys.stdout.isatty():
        terms = f"up to {service.pool.most} at once, {'with a' if has_key else 'with no'} key"
        print(f"Serving {', '.join(service.env_ids)} at {url}: {terms}. Ctrl-C ends it.", flush=True)
    else:
        print(json.dumps({"url": url, "envs": service.env_ids, "max_envs": service.pool.most}), flush=True)
