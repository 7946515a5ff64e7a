"""The server that holds the envs of the `env_*` tools, on a Unix socket. It ends once it has none.

Its arguments are the socket, and the folder for large arrays.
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
from dex_isaac_mcp.errors import did_you_mean, join_names, short_repr
from dex_isaac_mcp.gym.errors import BadSettingError, UnknownEnvError
from dex_isaac_mcp.gym.server import running
from dex_isaac_mcp.gym.server.agent import ForAgent
from dex_isaac_mcp.gym.server.auth import AuthMiddleware
from dex_isaac_mcp.gym.server.pool import Pool
from dex_isaac_mcp.protocol.address import Claim

_LINGER_SECONDS = 5


class Tools:
    def __init__(self, folder: str) -> None:
        self.pool = Pool(limits.AGENT_ENVS, limits.AGENT_ENV_SECONDS, "Close one with env_control.")
        self._folder, self._used = folder, time.monotonic()

    async def call(self, request: Request) -> Response:
        self._used = time.monotonic()
        tool, given = request.path_params["tool"], await request.json()
        if tool == "env_make":
            name = self._new_name(given["args"]["env_id"])
            order = json.dumps({**given, "name": name, "folder": self._folder}).encode()
            return Response(await self.pool.open(name, ForAgent, order))
        args = given["args"]
        name = self._chosen(args.get("env"))
        if tool == "env_control" and args["action"] == "close":
            await self.pool.close(name)
            return JSONResponse({"env": name, "steps": None, "closed": True})
        return Response(await self.pool.find(name).ask(tool.removeprefix("env_"), json.dumps(args).encode()))

    async def end_when_empty(self, server: uvicorn.Server) -> None:
        while self.pool.seats or time.monotonic() - self._used < _LINGER_SECONDS:
            await asyncio.sleep(0.25)
        server.should_exit = True

    def _new_name(self, env_id: str) -> str:
        stem = re.sub(r"-v\d+$|[^a-z0-9_-]", "", re.split("[:/]", env_id.lower())[-1])[:40].lstrip("-") or "env"
        return next(name for number in count(1) if not self.pool.has_known(name := f"{stem}-{number}"))

    def _chosen(self, name: Any) -> str:
        names = list(self.pool.seats)
        if name is None and len(names) > 1:
            raise BadSettingError(f"{len(names)} envs are open", f"Give `env`: {join_names(names, limits.AGENT_ENVS)}.")
        if name is None and not names:
            raise UnknownEnvError("no env is open", "Call env_make.")
        if name is not None and not self.pool.has_known(name):
            hint = (
                f"{did_you_mean(name, names)}Open now: {join_names(names, limits.AGENT_ENVS)}. env_make opens another."
            )
            raise UnknownEnvError(f"unknown env {short_repr(name)}", hint)
        return str(name or names[0])


def main() -> None:
    claim, tools = Claim(Path(sys.argv[1])), Tools(sys.argv[2])
    claim.end_process_when_lost()
    running.draw_with_no_screen()

    async def work() -> None:
        server = running.http_server(AuthMiddleware(Router([Route("/{tool}", tools.call, methods=["POST"])]), None))
        ending = asyncio.create_task(tools.end_when_empty(server))
        try:
            await running.serve(server, tools.pool, claim.listen())
        finally:
            ending.cancel()
            claim.withdraw()

    running.run(work, tools.pool)


if __name__ == "__main__":
    main()
