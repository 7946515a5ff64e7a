"""What every request passes: the key, and the limit on its size."""

import hmac

from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from dex_isaac_mcp.core.loopback import names_loopback
from dex_isaac_mcp.gym.errors import EnvError, KeyRefusedError, TooLargeError


def refusal(error: EnvError) -> Response:
    challenge = {"WWW-Authenticate": "Bearer"} if error.status == KeyRefusedError.status else None
    return JSONResponse({"success": False, **error.to_json()}, error.status, challenge)


async def read_body(receive: Receive, most: int) -> bytes:
    chunks, size = [], 0
    while (message := await receive())["type"] == "http.request":
        chunks.append(message["body"])
        if (size := size + len(chunks[-1])) > most:
            hint = "Send less, or start the server with a larger --max-body-mb."
            raise TooLargeError(f"the request is over the server's limit of {most:,} bytes", hint)
        if not message.get("more_body"):
            return b"".join(chunks)
    raise ClientDisconnect


class AuthMiddleware:
    """It also turns each `EnvError` into a reply."""

    def __init__(self, app: ASGIApp, key: str | None) -> None:
        self._app, self._key = app, key and key.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._admit(dict(scope["headers"]))
            await self._app(scope, receive, send)
        except EnvError as error:
            await refusal(error)(scope, receive, send)
        except ClientDisconnect:
            await Response(status_code=400)(scope, receive, send)

    def _admit(self, headers: dict[bytes, bytes]) -> None:
        if self._key:
            scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
            if not (hmac.compare_digest(key.strip(), self._key) and scheme.lower() == b"bearer"):
                fault = "the key is wrong" if key else "the server needs a key"
                raise KeyRefusedError(fault, "Give its --key as gym_server_key, or in GYM_API_KEY.")
        elif b"origin" in headers or not names_loopback(headers.get(b"host", b"localhost").decode("latin-1")):
            # A page in the user's browser can reach loopback, also under a name of its own.
            hint = "Call it as localhost or 127.0.0.1, or start it with --key."
            raise KeyRefusedError("a server with no key answers no browser, and no other host name", hint)
