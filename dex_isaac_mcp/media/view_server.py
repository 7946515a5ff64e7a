"""The server behind every browser view: viser's, on loopback, and closed to other sites' pages."""

import threading
from collections.abc import Callable
from http import HTTPStatus
from typing import Any
from unittest.mock import patch

from dex_isaac_mcp.core.loopback import is_from_own_page
from dex_isaac_mcp.errors import DependencyMissingError, UnsupportedError

KEY_HEADER = "X-View-Key"

_REFUSAL = "This view answers only its own page. Open it as 127.0.0.1 or localhost, through `ssh -L` if it is remote.\n"
_starting = threading.Lock()


def start_server(key: str | None = None) -> Any:
    """Start a `viser.ViserServer` on a free port, which refuses a foreign `Host` or `Origin`.

    viser has no option for such a check, so it is put into the call with which viser starts to listen.

    Args:
        key: If given, every request must have it as its `KEY_HEADER`.
    """
    try:
        import viser
        from websockets.asyncio import server as websocket_server
    except ImportError:
        raise DependencyMissingError.of("the live view", "view") from None
    with _starting:  # Another thread's patch must not be taken for the library's function.
        serve = websocket_server.serve

    def serve_guarded(*args: Any, process_request: Callable[[Any, Any], Any], **options: Any) -> Any:
        def answer(connection: Any, request: Any) -> Any:
            headers = request.headers
            has_key = key is None or headers.get_all(KEY_HEADER) == [key]
            if has_key and is_from_own_page(headers.get_all("Host"), headers.get_all("Origin")):
                return process_request(connection, request)
            return connection.respond(HTTPStatus.FORBIDDEN, _REFUSAL)

        return serve(*args, process_request=answer, **options)

    with _starting, patch.object(websocket_server, "serve", side_effect=serve_guarded) as guarded:
        server: Any = viser.ViserServer(host="127.0.0.1", port=0, verbose=False)
    if not guarded.called:
        server.stop()
        message = (
            f"the live view was not started: with viser {viser.__version__}, other web sites cannot be kept out of it"
        )
        raise UnsupportedError(message, "Install viser 1.1.")
    server.request_share_url = lambda *_, **__: None  # Sharing would open a tunnel to viser's relay on the internet.
    return server
