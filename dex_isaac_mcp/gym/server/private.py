"""The background server that holds the envs of the `env_*` tools. It exits once no env is open.

Its two arguments are the path of its Unix socket, and the folder in which large arrays are saved.
"""

import asyncio
import json
import re
import sys
import time
from itertools import count
from pathlib import Path
from typing import Any

import uvicorn
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import choices_hint, join_names, short_repr
from dex_isaac_mcp.gym.errors import BadSettingError, UnknownEnvError
from dex_isaac_mcp.gym.server import lifecycle
from dex_isaac_mcp.gym.server.agent import AgentDialect
from dex_isaac_mcp.gym.server.auth import AuthMiddleware
from dex_isaac_mcp.gym.server.pool import WorkerPool
from dex_isaac_mcp.protocol.address import Claim

_LINGER_SECONDS = 5


class ToolService:
    """Routes each `env_*` call to the worker of its env."""

    def __init__(self, array_folder: str) -> None:
        self.pool = WorkerPool(limits.AGENT_ENVS, limits.AGENT_ENV_SECONDS, "Close an env with env_control.")
        self._array_folder = array_folder
        self._last_call = time.monotonic()

    async def call(self, request: Request) -> Response:
        self._last_call = time.monotonic()
        tool = request.path_params["tool"]
        body = await request.json()
        args = body["args"]
        if tool == "env_make":
            name = self._new_name(args["env_id"])
            make_request = json.dumps({**body, "name": name, "folder": self._array_folder}).encode()
            return Response(await self.pool.open(name, AgentDialect, make_request))
        name = self._resolve_name(args.get("env"))
        if tool == "env_control" and args["action"] == "close":
            await self.pool.close(name)
            return JSONResponse({"env": name, "steps": None, "closed": True})
        return Response(await self.pool.find(name).request(tool.removeprefix("env_"), json.dumps(args).encode()))

    async def stop_when_empty(self, server: uvicorn.Server) -> None:
        while self.pool.workers or time.monotonic() - self._last_call < _LINGER_SECONDS:
            await asyncio.sleep(0.25)
        server.should_exit = True

    def _new_name(self, env_id: str) -> str:
        """Return an unused name for an env: cartpole-1 for the first CartPole-v1."""
        last_part = re.split("[:/]", env_id.lower())[-1]
        stem = re.sub(r"-v\d+$|[^a-z0-9_-]", "", last_part)[:40].lstrip("-") or "env"
        names = (f"{stem}-{number}" for number in count(1))
        return next(name for name in names if not self.pool.knows(name))

    def _resolve_name(self, name: Any) -> str:
        """Check the `env` argument. None stands for the only open env."""
        open_names = list(self.pool.workers)
        if name is None and len(open_names) > 1:
            hint = f"Set `env` to one of: {join_names(open_names, limits.AGENT_ENVS)}."
            raise BadSettingError(f"{len(open_names)} envs are open, and the call does not say which to use", hint)
        if name is None and not open_names:
            raise UnknownEnvError("no env is open", "Call env_make to open one.")
        if name is not None and not self.pool.knows(name):
            hint = f"{choices_hint(name, open_names, 'open envs', limits.AGENT_ENVS)} env_make opens a new one."
            raise UnknownEnvError(f"unknown env {short_repr(name)}", hint)
        return str(name or open_names[0])


def main() -> None:
    """Claim the socket, and serve until no env is open."""
    claim = Claim(Path(sys.argv[1]))
    service = ToolService(sys.argv[2])
    claim.end_process_when_lost()
    lifecycle.use_headless_rendering()

    async def serve() -> None:
        router = Router([Route("/{tool}", service.call, methods=["POST"])])
        server = lifecycle.http_server(AuthMiddleware(router, key=None))
        stopping = asyncio.create_task(service.stop_when_empty(server))
        try:
            await lifecycle.serve(server, service.pool, claim.listen())
        finally:
            stopping.cancel()
            claim.withdraw()

    lifecycle.run_until_signal(serve, service.pool)


if __name__ == "__main__":
    main()
