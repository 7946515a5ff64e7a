"""The checks that every request must pass: its key, and its size."""

import hmac

from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from dex_isaac_mcp.core.loopback import names_loopback
from dex_isaac_mcp.gym.errors import EnvError, KeyRefusedError, TooLargeError


def error_response(error: EnvError) -> Response:
    """Return an error as JSON, under its HTTP status."""
    challenge = {"WWW-Authenticate": "Bearer"} if error.status == KeyRefusedError.status else None
    return JSONResponse({"success": False, **error.to_json()}, error.status, challenge)


async def read_body(receive: Receive, max_bytes: int) -> bytes:
    """Read a request's body, and refuse it as soon as it exceeds `max_bytes`."""
    chunks = []
    size = 0
    while (message := await receive())["type"] == "http.request":
        chunks.append(message["body"])
        size += len(message["body"])
        if size > max_bytes:
            hint = "Send less, or start the server with a larger --max-body-mb."
            raise TooLargeError(f"the request is over the server's limit of {max_bytes:,} bytes", hint)
        if not message.get("more_body"):
            return b"".join(chunks)
    raise ClientDisconnect


class AuthMiddleware:
    """Refuses requests that lack the key, and turns each `EnvError` of the app into a reply."""

    def __init__(self, app: ASGIApp, key: str | None) -> None:
        self._app = app
        self._key = key.encode() if key else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._check_access(dict(scope["headers"]))
            await self._app(scope, receive, send)
        except EnvError as error:
            await error_response(error)(scope, receive, send)
        except ClientDisconnect:
            await Response(status_code=400)(scope, receive, send)

    def _check_access(self, headers: dict[bytes, bytes]) -> None:
        if self._key:
            scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
            if not (hmac.compare_digest(key.strip(), self._key) and scheme.lower() == b"bearer"):
                message = "the key is wrong" if key else "the server needs a key"
                raise KeyRefusedError(message, "Pass the server's --key as gym_server_key, or set GYM_API_KEY.")
        elif b"origin" in headers or not names_loopback(headers.get(b"host", b"localhost").decode("latin-1")):
            # A page in the user's browser can reach loopback, even under the page's own host name.
            hint = "Address the server as localhost or 127.0.0.1 from a script, or start it with --key."
            raise KeyRefusedError("a server without a key refuses browsers and other host names", hint)
