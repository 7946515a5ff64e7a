"""The routes of `dex-isaac env serve`: our own protocol, and gym-mcp-client's."""

import re
import secrets
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from dex_isaac_mcp.errors import choices_hint, did_you_mean, join_names, short_repr
from dex_isaac_mcp.gym import codec
from dex_isaac_mcp.gym.errors import BadSettingError, EnvError, NotSupportedError, TooLargeError, UnknownEnvError
from dex_isaac_mcp.gym.server.auth import error_response, read_body
from dex_isaac_mcp.gym.server.compat import VERB_BY_TOOL, CompatDialect
from dex_isaac_mcp.gym.server.native import NativeDialect
from dex_isaac_mcp.gym.server.pool import WorkerPool
from dex_isaac_mcp.gym.vector import check_num_envs

_COOKIE = "dex_isaac_env"
_MIN_NAME_LENGTH = 16
_MAX_MAKE_BYTES = 2**20
_EMPTY_REPLY = codec.encode(None)
_FAST_ROUTE = re.compile("/v1/envs/([^/]+)/(step|reset|render|touch)")


class EnvService:
    """The ASGI app that routes each request to its env's worker.

    Args:
        env_ids: The ids that clients may ask for.
        allowed_kwargs: The keyword arguments of `gymnasium.make` that clients may pass.
    """

    def __init__(
        self, pool: WorkerPool, env_ids: tuple[str, ...], allowed_kwargs: tuple[str, ...], max_body_bytes: int
    ) -> None:
        self.pool = pool
        self.env_ids = env_ids
        self.allowed_kwargs = allowed_kwargs
        self.max_body_bytes = max_body_bytes
        routes = [
            Route("/v1/envs/{name}", self._make, methods=["PUT"]),
            Route("/v1/envs/{name}", self._close, methods=["DELETE"]),
            Route("/v1/envs", self._describe),
            Route("/mcp/v1/tools/{tool}/call", self._serve_compat, methods=["POST"]),
            Route("/env/{env_id:path}/mcp/v1/tools/{tool}/call", self._serve_compat, methods=["POST"]),
        ]
        self._router = Router(routes, redirect_slashes=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A step bypasses the router and its request and response objects, which would add a tenth to its time.
        match = _FAST_ROUTE.fullmatch(scope["path"]) if scope["method"] == "POST" else None
        if not match:
            await self._router(scope, receive, send)
            return
        name, verb = match.groups()
        body = await read_body(receive, self.max_body_bytes)
        worker = self.pool.find(f"native {name}")
        reply = _EMPTY_REPLY if verb == "touch" else await worker.request(verb, body)
        headers = [(b"content-length", b"%d" % len(reply))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": reply})

    def encode_make_request(
        self, env_id: str, render_mode: str | None = None, kwargs: Any = None, **batch: Any
    ) -> bytes:
        """Encode the first request to a worker of the native dialect."""
        request = {
            "env_id": env_id,
            "render_mode": render_mode,
            "kwargs": kwargs or {},
            "server_limits": {"idle_seconds": self.pool.idle_seconds, "body_bytes": self.max_body_bytes},
            **batch,
        }
        return codec.encode(request)

    async def _describe(self, request: Request) -> Response:
        description = {
            "envs": self.env_ids,
            "allowed": self.allowed_kwargs,
            "in_use": self.pool.in_use,
            "max_envs": self.pool.max_envs,
            "idle_seconds": self.pool.idle_seconds,
        }
        return JSONResponse(description)

    async def _make(self, request: Request) -> Response:
        body = await read_body(request.receive, min(self.max_body_bytes, _MAX_MAKE_BYTES))
        arguments = self._check_make_arguments(codec.decode(body))
        name = request.path_params["name"]
        if len(name) < _MIN_NAME_LENGTH:
            hint = f"Use at least {_MIN_NAME_LENGTH} random characters."
            raise BadSettingError("the env's name is so short that another client could guess it", hint)
        make_request = self.encode_make_request(**arguments)
        reply = await self.pool.open(f"native {name}", NativeDialect, make_request, arguments.get("num_envs", 1))
        return Response(reply, media_type=codec.MEDIA_TYPE)

    async def _close(self, request: Request) -> Response:
        await self.pool.close(f"native {request.path_params['name']}")
        return Response(_EMPTY_REPLY, media_type=codec.MEDIA_TYPE)

    def _check_make_arguments(self, arguments: Any) -> dict[str, Any]:
        """Check what a client asks for against what this server allows. Return it with the full id of the env."""
        match arguments:
            case {"env_id": str(env_id), "render_mode": str() | None as mode, "kwargs": dict(kwargs), **batch} if (
                not batch or set(batch) == {"num_envs", "autoreset_mode"}
            ):
                check_num_envs(batch.get("num_envs", 1))
            case _:
                hint = "Send env_id, render_mode and kwargs. For a batch, add num_envs and autoreset_mode."
                raise BadSettingError("the body is not a valid request to make an env", hint)
        env_id = self._find_served_id(env_id)
        if mode == "human":
            hint = "Use 'rgb_array'. For a window on your side, add gymnasium.wrappers.HumanRendering."
            raise NotSupportedError("a server opens no window, so render_mode cannot be 'human'", hint)
        for key in kwargs:
            if key not in self.allowed_kwargs:
                name = short_repr(str(key))
                hint = f"It allows: {join_names(self.allowed_kwargs)}. Start it with --allow {name} to add this one."
                raise BadSettingError(f"the server does not allow the keyword argument {name}", hint)
        return {**arguments, "env_id": env_id}

    def _find_served_id(self, env_id: str) -> str:
        """Return the served id that a client means, who may leave out its module. No other module is ever imported."""
        if env_id in self.env_ids:
            return env_id
        matches = [served for served in self.env_ids if served.rpartition(":")[2] == env_id]
        if len(matches) == 1:
            return matches[0]
        hint = (
            f"{did_you_mean(env_id, self.env_ids)}It serves: {join_names(self.env_ids)}. "
            "To serve another id, start it with that id in --env."
        )
        raise UnknownEnvError(f"the server does not serve {short_repr(env_id)}", hint)

    async def _serve_compat(self, request: Request) -> Response:
        """Answer gym-mcp-client, which shows the reason for a failure only if the HTTP status is 200."""
        try:
            return await self._call_compat_tool(request, await read_body(request.receive, self.max_body_bytes))
        except TooLargeError:
            raise
        except EnvError as error:
            response = error_response(error)
            response.status_code = 200 if request.path_params["tool"] in VERB_BY_TOOL else 404
            return response

    async def _call_compat_tool(self, request: Request, body: bytes) -> Response:
        """Run one of gym-mcp-client's tools.

        That client names neither itself nor its env, so its first call, get_env_info, gets a cookie. A caller without
        one is known by its IP address.
        """
        tool = request.path_params["tool"]
        verb = VERB_BY_TOOL.get(tool)
        if not verb:
            raise BadSettingError(f"unknown tool {short_repr(tool)}", choices_hint(tool, VERB_BY_TOOL, "tools"))
        env_id = self._find_served_id(request.path_params.get("env_id", self.env_ids[0]))
        cookie = request.cookies.get(_COOKIE)
        new_cookie = secrets.token_hex(16) if verb == "info" and not cookie else None
        ip_address = request.client.host if request.client else None
        name = f"compat {env_id} {cookie or new_cookie or ip_address}"
        if verb == "close":
            await self.pool.close(name)
            return JSONResponse({"success": True, "status": "closed"})
        if verb in ("info", "reset"):
            await self.pool.open(name, CompatDialect, env_id.encode())
        elif not cookie and name not in self.pool.workers:
            raise BadSettingError(f"{tool} was called before reset_env", "Call reset_env first.")
        response = Response(await self.pool.find(name).request(verb, body), media_type="application/json")
        if new_cookie:
            response.set_cookie(_COOKIE, new_cookie, httponly=True)
        return response
