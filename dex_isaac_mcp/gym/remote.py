"""The client's side of an env, or a batch of envs, on `dex-isaac env serve`."""

import os
import secrets
import threading
import weakref
from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn

from dex_isaac_mcp.gym import codec
from dex_isaac_mcp.gym.connection import HttpConnection
from dex_isaac_mcp.gym.errors import (
    EnvError,
    NetworkError,
    NotSupportedError,
    ResetNeededError,
    TimedOutError,
    TooLargeError,
    closed_error,
    forked_error,
)
from dex_isaac_mcp.gym.server_config import ServerConfig

_CLOSE_TIMEOUT_SECONDS = 5


class RemoteEnv:
    """Makes an env on a server, and forwards calls to it.

    Each reset and step has a sequence number. The server answers a repeated number from memory, so nothing is applied
    twice, whether the connection repeats a request or the caller does.

    Attributes:
        description: The env's spaces and metadata, and the server's limits.
    """

    def __init__(self, server: ServerConfig, make_request: dict[str, Any]) -> None:
        self._connection = HttpConnection(server)
        self._path = f"/v1/envs/{secrets.token_hex(16)}"
        self._sequence = 0
        self._lock = threading.Lock()
        self._owner_pid = os.getpid()
        self._unanswered: bytes | None = None  # The body of a request whose outcome is unknown.
        closed = threading.Event()
        self._release = weakref.finalize(self, _release, server, self._path, self._connection, closed, self._owner_pid)
        try:
            reply = self._connection.request("PUT", self._path, codec.encode(make_request))
            self.description: dict[str, Any] = codec.decode(reply)
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt | TimedOutError):  # The server may still be making the env.
                threading.Thread(target=self._release, daemon=True).start()
            else:
                self._release.detach()
                self._connection.close()
            raise
        interval = self.description["idle_seconds"] / 4
        threading.Thread(
            target=_send_heartbeats, args=(server, self._path, interval, closed), name="env heartbeat", daemon=True
        ).start()

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        with self._lock:
            body = codec.encode([self._sequence + 1, seed, options])
            self._sequence += 1
            self._unanswered = b""  # This equals no step's body, so no step can follow a reset that got no answer.
            return self._apply("/reset", body)

    def step(self, action: Any) -> Any:
        with self._lock:
            if self._unanswered is None:
                self._unanswered = codec.encode([self._sequence + 1, action])
                self._sequence += 1
            elif codec.encode([self._sequence, action]) != self._unanswered:
                hint = "Repeat that call with the same argument, which is safe, or call reset."
                raise ResetNeededError("the last call got no answer, and may or may not have been applied", hint)
            return self._apply("/step", self._unanswered)

    def render(self) -> Any:
        with self._lock:
            return codec.decode(self._post("/render", b""))

    def close(self) -> None:
        self._release()

    def __reduce__(self) -> NoReturn:
        hint = "Make another env, or pass a function that makes one."
        raise NotSupportedError("a remote env cannot be copied or pickled", hint)

    def _apply(self, route: str, body: bytes) -> Any:
        """Send a reset or step. It counts as answered unless the network fails or the caller is interrupted."""
        try:
            reply = self._post(route, body)
        except EnvError as error:
            if not isinstance(error, NetworkError):
                self._unanswered = None
            raise
        result = codec.decode(reply)
        self._unanswered = None
        return result

    def _post(self, route: str, body: bytes) -> bytes:
        if not self._release.alive:
            raise closed_error()
        if os.getpid() != self._owner_pid:
            raise forked_error()
        max_bytes = self.description["body_bytes"]
        if len(body) > max_bytes:
            message = f"the request has {len(body):,} bytes, and the server's limit is {max_bytes:,}"
            raise TooLargeError(message, "Send less, or start the server with a larger --max-body-mb.")
        return self._connection.request("POST", self._path + route, body)


def _send_heartbeats(server: ServerConfig, path: str, interval: float, closed: threading.Event) -> None:
    """Keep the server from closing the env while its client is busy learning, or is stopped at a debugger's prompt."""
    connection = HttpConnection(server)
    while not closed.wait(interval):
        with suppress(EnvError):
            connection.request("POST", f"{path}/touch")
        connection.close()


def _release(
    server: ServerConfig, path: str, connection: HttpConnection, closed: threading.Event, owner_pid: int
) -> None:
    closed.set()
    connection.close()
    if os.getpid() == owner_pid:  # A forked child must not close its parent's env.
        closing = HttpConnection(replace(server, timeout=min(server.timeout, _CLOSE_TIMEOUT_SECONDS)))
        with suppress(EnvError):  # If this fails, the server closes the env once it has been idle for long enough.
            closing.request("DELETE", path)
        closing.close()
