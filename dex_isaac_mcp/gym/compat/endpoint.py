"""Calls the tools of an MCP server over streamable HTTP, from synchronous code.

The SDK's client is asynchronous, so it runs on an event loop in a background thread. The SDK takes a second to import,
so import this module only when it is needed.
"""

import inspect
import os
import weakref
from contextlib import ExitStack, suppress
from typing import Any

import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client

from dex_isaac_mcp.gym.errors import EnvError, EnvGoneError, NetworkError, closed_error, forked_error
from dex_isaac_mcp.gym.server_config import ServerConfig

_CLOSE_TIMEOUT_SECONDS = 5
# A picture can exceed the SDK's default event size, and a reset must be possible after a network error.
# Each option is passed only to a release of the SDK that has it.
_TRANSPORT_OPTIONS: dict[str, Any] = {
    name: value
    for name, value in {"max_sse_event_size": None, "keep_open_on_network_error": True}.items()
    if name in inspect.signature(streamable_http_client).parameters
}
# Sessions that a forked child has inherited. Closing or collecting one would wait for a thread that the child lacks.
_inherited_sessions: list[ExitStack] = []


class _LastPost:
    """Records the response to the latest POST, because the SDK's errors do not give the HTTP status."""

    def __init__(self) -> None:
        self.response: httpx2.Response | None = None

    async def record(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self.response = response


class McpEndpoint:
    """One MCP session. No call is ever retried, because gym-mcp-server could not tell a retry from a second step."""

    def __init__(self, server: ServerConfig) -> None:
        self._server = server
        self._url = server.url.removesuffix("/mcp") + "/mcp"
        self._owner_pid = os.getpid()
        self._last_post = _LastPost()
        http = httpx2.AsyncClient(
            headers=server.headers,
            timeout=server.timeout,
            trust_env=False,
            event_hooks={"response": [self._last_post.record]},
        )
        transport = streamable_http_client(self._url, http_client=http, **_TRANSPORT_OPTIONS)
        client = Client(transport, mode="legacy", read_timeout_seconds=server.timeout)
        session = ExitStack()
        # This also runs at exit, while the background thread can still answer.
        self._finalizer = weakref.finalize(self, _close_session, session, http, server.timeout, self._owner_pid)
        try:
            self._portal = session.enter_context(start_blocking_portal())
            session.enter_context(self._portal.wrap_async_context_manager(http))
            self._client = session.enter_context(self._portal.wrap_async_context_manager(client))
        except Exception as error:
            self.close()
            raise self._to_env_error(error, "initialize") from error

    def call(self, tool: str, **arguments: Any) -> str:
        """Call a tool, and return the text of its result."""
        if not self._finalizer.alive:
            raise closed_error()
        if os.getpid() != self._owner_pid:
            raise forked_error()
        self._last_post.response = None
        try:
            result = self._portal.call(self._client.call_tool, tool, arguments)
        except Exception as error:
            raise self._to_env_error(error, tool) from error
        text = "".join(part.text for part in result.content if isinstance(part, types.TextContent))
        if result.is_error:
            raise EnvError(f"the server's tool {tool} failed: {text}", "The server's output may say more.")
        return text

    def close(self) -> None:
        """End the session and the background thread."""
        self._finalizer()

    def _to_env_error(self, error: BaseException, request_name: str) -> EnvError:
        while nested := getattr(error, "exceptions", None):  # The SDK's task groups raise exception groups.
            error = nested[0]
        code = error.code if isinstance(error, MCPError) else None
        cause = error.__cause__ or error
        response = self._last_post.response
        if code == types.REQUEST_TIMEOUT or isinstance(cause, httpx2.TimeoutException):
            return self._server.timeout_error()
        if response is None or (code in (None, types.CONNECTION_CLOSED) and response.is_success):
            return self._server.unreachable_error(cause)
        status = f"{response.status_code} {response.reason_phrase}"
        if response.status_code in (401, 403):
            return self._server.key_error(status)
        if response.status_code in (400, 404) and "mcp-session-id" in response.request.headers:
            hint = "The server may have restarted. Make a new env."
            return EnvGoneError(f"{self._url} no longer knows this client's session", hint)
        is_json_rpc = response.headers.get("content-type", "").startswith(("application/json", "text/event-stream"))
        if response.is_success and is_json_rpc and code != types.PARSE_ERROR:
            return EnvError(f"the server refused {request_name}: {error}", "Check that it is a gym-mcp-server.")
        hint = "Give the URL of `dex-isaac env serve`, or of gym-mcp-server with --transport streamable-http."
        return NetworkError(f"{self._url} answered {status}, and does not seem to be an env server", hint)


def _close_session(session: ExitStack, http: httpx2.AsyncClient, timeout: float, owner_pid: int) -> None:
    if os.getpid() != owner_pid:
        _inherited_sessions.append(session)
        return
    http.timeout = httpx2.Timeout(min(timeout, _CLOSE_TIMEOUT_SECONDS))
    with suppress(Exception):  # The SDK raises an earlier network error again here.
        session.close()
