"""The routes of `dex-isaac env serve`: our own protocol, and gym-mcp-client's."""

import re
import secrets
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from dex_isaac_mcp.errors import did_you_mean, join_names, short_repr
from dex_isaac_mcp.gym import codec
from dex_isaac_mcp.gym.errors import BadSettingError, EnvError, NotSupportedError, TooLargeError, UnknownEnvError
from dex_isaac_mcp.gym.server.auth import read_body, refusal
from dex_isaac_mcp.gym.server.compat import VERBS, CompatDialect
from dex_isaac_mcp.gym.server.native import NativeDialect
from dex_isaac_mcp.gym.server.pool import Pool
from dex_isaac_mcp.gym.vector import checked_count

_COOKIE, _SHORTEST_NAME, _ORDER_BYTES = "dex_isaac_env", 16, 2**20
_NOTHING = codec.encode(None)
_CALL = re.compile("/v1/envs/([^/]+)/(step|reset|render|touch)")


class Service:
    """An ASGI app."""

    def __init__(self, pool: Pool, env_ids: tuple[str, ...], allowed: tuple[str, ...], body_bytes: int) -> None:
        self.pool, self.env_ids, self.allowed, self.body_bytes = pool, env_ids, allowed, body_bytes
        routes = [
            Route("/v1/envs/{name}", self._make, methods=["PUT"]),
            Route("/v1/envs/{name}", self._close, methods=["DELETE"]),
            Route("/v1/envs", self._describe),
            Route("/mcp/v1/tools/{tool}/call", self._published, methods=["POST"]),
            Route("/env/{env_id:path}/mcp/v1/tools/{tool}/call", self._published, methods=["POST"]),
        ]
        self._router = Router(routes, redirect_slashes=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A step goes past the router and its request and response objects, which would add a tenth to its time."""
        if scope["method"] != "POST" or not (call := _CALL.fullmatch(scope["path"])):
            await self._router(scope, receive, send)
            return
        body, seat = await read_body(receive, self.body_bytes), self.pool.find(f"ours {call[1]}")
        reply = _NOTHING if call[2] == "touch" else await seat.ask(call[2], body)
        headers = [(b"content-length", b"%d" % len(reply))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": reply})

    def order(self, env_id: str, render_mode: str | None = None, kwargs: Any = None, **batch: Any) -> bytes:
        terms = {"idle_seconds": self.pool.idle_seconds, "body_bytes": self.body_bytes}
        return codec.encode(dict(env_id=env_id, render_mode=render_mode, kwargs=kwargs or {}, terms=terms, **batch))

    async def _describe(self, request: Request) -> Response:
        room = {"in_use": self.pool.in_use, "max_envs": self.pool.most, "idle_seconds": self.pool.idle_seconds}
        return JSONResponse({"envs": self.env_ids, "allowed": self.allowed, **room})

    async def _make(self, request: Request) -> Response:
        given = self._checked(codec.decode(await read_body(request.receive, min(self.body_bytes, _ORDER_BYTES))))
        if len(name := request.path_params["name"]) < _SHORTEST_NAME:
            raise BadSettingError("the env's name could be guessed", f"Use {_SHORTEST_NAME} random characters or more.")
        made = await self.pool.open(f"ours {name}", NativeDialect, self.order(**given), given.get("num_envs", 1))
        return Response(made, media_type=codec.MEDIA_TYPE)

    async def _close(self, request: Request) -> Response:
        await self.pool.close(f"ours {request.path_params['name']}")
        return Response(_NOTHING, media_type=codec.MEDIA_TYPE)

    def _checked(self, given: Any) -> dict[str, Any]:
        match given:
            case {"env_id": str(env_id), "render_mode": str() | None as mode, "kwargs": dict(kwargs), **batch} if (
                not batch or set(batch) == {"num_envs", "autoreset_mode"}
            ):
                checked_count(batch.get("num_envs", 1))
            case _:
                raise BadSettingError("the body is no order", "It has env_id, render_mode and kwargs.")
        env_id = self._served(env_id)
        if mode == "human":
            hint = "Use 'rgb_array', and for a window on your side, gymnasium.wrappers.HumanRendering."
            raise NotSupportedError("a server opens no window", hint)
        if refused := [str(key) for key in kwargs if key not in self.allowed]:
            hint = f"It allows: {join_names(self.allowed)}. Start it with --allow {short_repr(refused[0])} to add that."
            raise BadSettingError(f"the server does not allow the keyword argument {short_repr(refused[0])}", hint)
        return {**given, "env_id": env_id}

    def _served(self, env_id: str) -> str:
        """A client may leave out the module of a served id. Its own word is never imported."""
        alike = [each for each in self.env_ids if env_id in (each, each.rpartition(":")[2])]
        if env_id in alike or len(alike) == 1:
            return env_id if env_id in alike else alike[0]
        hint = f"{did_you_mean(env_id, self.env_ids)}It serves: {join_names(self.env_ids)}. --env adds others."
        raise UnknownEnvError(f"the server does not serve {short_repr(env_id)}", hint)

    async def _published(self, request: Request) -> Response:
        """That client shows the reason for a failure only under the status 200."""
        try:
            return await self._call_tool(request, await read_body(request.receive, self.body_bytes))
        except TooLargeError:
            raise
        except EnvError as error:
            response = refusal(error)
            response.status_code = 200 if request.path_params["tool"] in VERBS else 404
            return response

    async def _call_tool(self, request: Request, body: bytes) -> Response:
        """That client names neither itself nor its env. It keeps the cookie that its first call, for the info, gets."""
        if not (verb := VERBS.get(tool := request.path_params["tool"])):
            raise BadSettingError(f"unknown tool {short_repr(tool)}", f"The tools are: {join_names(VERBS)}.")
        env_id = self._served(request.path_params.get("env_id", self.env_ids[0]))
        cookie = request.cookies.get(_COOKIE)
        given = secrets.token_hex(16) if verb == "info" and not cookie else None
        name = f"published {env_id} {cookie or given or (request.client and request.client.host)}"
        if verb == "close":
            await self.pool.close(name)
            return JSONResponse({"success": True, "status": "closed"})
        if verb in ("info", "reset"):
            await self.pool.open(name, CompatDialect, env_id.encode())
        elif not cookie and name not in self.pool.seats:
            raise BadSettingError(f"{tool} was called before reset_env", "Call that first.")
        response = Response(await self.pool.find(name).ask(verb, body), media_type="application/json")
        if given:
            response.set_cookie(_COOKIE, given, httponly=True)
        return response
