"""Keeps other sites' pages out of the dashboard, and other programs' scripts out of its pages."""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from dex_isaac_mcp.core.loopback import is_from_own_page

# Bokeh writes styles into the page. Scripts come only from the dashboard's own files.
PAGE_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'"
)
# viser's page is one file that unpacks itself, with WebAssembly and workers. It shows no text of the user's.
VIEW_POLICY = (
    "default-src 'self' data: blob: 'unsafe-inline' 'wasm-unsafe-eval'; base-uri 'none'; frame-ancestors 'self'"
)
# Anyone may have written a page in the home. In a sandbox it runs no script, and so cannot read the token.
FILE_POLICY = "sandbox; default-src 'none'; img-src 'self' data:; style-src 'unsafe-inline'"

_HEADERS = {
    "Content-Security-Policy": PAGE_POLICY,
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}
_REFUSAL = "The dashboard answers only its own pages. Open it as 127.0.0.1 or localhost, through `ssh -L` if remote.\n"


class OwnPagesOnly:
    """Middleware that refuses a foreign `Host` or `Origin`, and gives every response the headers above."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        headers = Headers(scope=scope)
        app = self._app
        # Another site's <img> or <iframe> sends no `Origin`. A link from there to a page is fine.
        is_embedded = (
            headers.get("sec-fetch-site", "").endswith("-site") and headers.get("sec-fetch-dest") != "document"
        )
        if is_embedded or not is_from_own_page(headers.getlist("host"), headers.getlist("origin")):
            app = WebSocketClose() if scope["type"] == "websocket" else PlainTextResponse(_REFUSAL, 403)
        await app(scope, receive, send_with_headers)


def is_token(given: str, token: str) -> bool:
    """Compare in constant time."""
    return secrets.compare_digest(given.encode(errors="replace"), token.encode())
