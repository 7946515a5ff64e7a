"""The server behind every browser view: viser's, on loopback, and closed to other sites' pages."""

from collections.abc import Callable
from http import HTTPStatus
from typing import Any
from unittest.mock import patch

from dex_isaac_mcp.core.loopback import is_same_origin, names_loopback
from dex_isaac_mcp.errors import DependencyMissingError, UnsupportedError

_REFUSAL = "This view answers only its own page. Open it as 127.0.0.1 or localhost, through `ssh -L` if it is remote.\n"


def start_server() -> Any:
    """Start a `viser.ViserServer` on a free port, which refuses a foreign `Host` or `Origin`.

    viser has no option for such a check, so it is put into the call with which viser starts to listen.
    """
    try:
        import viser
        from websockets.asyncio import server as websocket_server
    except ImportError:
        raise DependencyMissingError.of("the live view", "view") from None
    serve = websocket_server.serve

    def serve_guarded(*args: Any, process_request: Callable[[Any, Any], Any], **options: Any) -> Any:
        def answer(connection: Any, request: Any) -> Any:
            if _is_from_own_page(request.headers):
                return process_request(connection, request)
            return connection.respond(HTTPStatus.FORBIDDEN, _REFUSAL)

        return serve(*args, process_request=answer, **options)

    with patch.object(websocket_server, "serve", side_effect=serve_guarded) as guarded:
        server: Any = viser.ViserServer(host="127.0.0.1", port=0, verbose=False)
    if not guarded.called:
        server.stop()
        message = (
            f"the live view was not started: with viser {viser.__version__}, other web sites cannot be kept out of it"
        )
        raise UnsupportedError(message, "Install viser 1.1.")
    server.request_share_url = lambda *_, **__: None  # Sharing would open a tunnel to viser's relay on the internet.
    return server


def _is_from_own_page(headers: Any) -> bool:
    """A program that is not a browser sends no `Origin`, and is let in."""
    hosts = headers.get_all("Host")
    if len(hosts) != 1 or not names_loopback(hosts[0]):
        return False
    return all(is_same_origin(origin, hosts[0]) for origin in headers.get_all("Origin"))
