"""Calls tools of an MCP server over streamable HTTP. The SDK's client is asynchronous, and takes a second to import."""

import json
import time
from contextlib import suppress
from itertools import count
from typing import Any

import httpx

from dex_isaac_mcp.gym.errors import EnvError, EnvGoneError, KeyRefusedError, NetworkError
from dex_isaac_mcp.gym.target import Target

_VERSION, _SESSION = "2025-06-18", "mcp-session-id"


class Endpoint:
    """No call is ever repeated: this server could not tell a retry from a second step."""

    def __init__(self, target: Target) -> None:
        self._target, self._url, self._ids = target, target.url.removesuffix("/mcp") + "/mcp", count(1)
        headers = {"Accept": "application/json, text/event-stream", **target.headers}
        self._http = httpx.Client(headers=headers, timeout=target.timeout, trust_env=False, follow_redirects=True)
        who = {"name": "dex-isaac-mcp", "version": "1"}
        try:
            agreed = self._ask("initialize", {"protocolVersion": _VERSION, "capabilities": {}, "clientInfo": who})
            self._http.headers["mcp-protocol-version"] = agreed["protocolVersion"]
            self._post({"method": "notifications/initialized"})
        except BaseException:
            self._http.close()
            raise

    def call(self, tool: str, **arguments: Any) -> str:
        result = self._ask("tools/call", {"name": tool, "arguments": arguments})
        text = "".join(part.get("text", "") for part in result["content"])
        if result.get("isError"):
            raise EnvError(f"the server's {tool} failed: {text}", "Its output may say more.")
        return text

    def close(self) -> None:
        if not self._http.is_closed:
            with suppress(httpx.HTTPError):
                self._http.delete(self._url, timeout=min(self._target.timeout, 5))
            self._http.close()

    def _ask(self, method: str, params: dict[str, Any]) -> Any:
        response, content = self._post({"id": (number := next(self._ids)), "method": method, "params": params})
        is_stream = response.headers.get("content-type", "").startswith("text/event-stream")
        lines = [line[5:] for line in content.splitlines() if line.startswith(b"data:")]
        for text in lines if is_stream else [content]:
            with suppress(ValueError, AttributeError, KeyError):
                if (message := json.loads(text)).get("id") == number:
                    if "error" in message:
                        raise EnvError(f"the server refused {method}: {message['error']}", "Is it a gym-mcp-server?")
                    return message["result"]
        raise self._no_server("gave no MCP reply")

    def _post(self, message: dict[str, Any]) -> tuple[httpx.Response, bytes]:
        if self._http.is_closed:
            raise EnvGoneError("the env has been closed", "Make a new one.")
        deadline, chunks = time.monotonic() + self._target.timeout, []
        try:
            with self._http.stream("POST", self._url, json={"jsonrpc": "2.0", **message}) as response:
                for chunk in response.iter_bytes():
                    chunks.append(chunk)
                    if time.monotonic() > deadline:  # A stream's pings would put httpx's own limit off for ever.
                        raise httpx.ReadTimeout("")
        except httpx.TimeoutException:
            raise self._target.timed_out() from None
        except httpx.HTTPError as error:
            raise self._target.unreachable(error) from error
        if response.status_code in (401, 403):
            raise KeyRefusedError(f"{self._url} refused the key", "Check gym_server_key or GYM_API_KEY.")
        if response.status_code in (400, 404) and _SESSION in self._http.headers:
            raise EnvGoneError(f"{self._url} no longer knows this client", "It may have restarted. Make a new env.")
        if not response.is_success:
            raise self._no_server(f"answered {response.status_code} {response.reason_phrase}")
        if _SESSION in response.headers:
            self._http.headers[_SESSION] = response.headers[_SESSION]
        return response, b"".join(chunks)

    def _no_server(self, fault: str) -> NetworkError:
        hint = "Give the URL of `dex-isaac env serve`, or of gym-mcp-server with --transport streamable-http."
        return NetworkError(f"{self._url} {fault}", hint)
