"""An env, or a batch of them, on our server."""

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
    EnvGoneError,
    NetworkError,
    NotSupportedError,
    ResetNeededError,
    TimedOutError,
    TooLargeError,
)
from dex_isaac_mcp.gym.target import Target

_CLOSING_SECONDS = 5


class Remote:
    """`facts` are what the server says of the env.

    Each reset and step has a number. The server answers a number that it has seen from memory, so nothing is applied
    twice, whether the link repeats a request or the caller does.
    """

    def __init__(self, target: Target, order: dict[str, Any]) -> None:
        self._link, self._path = HttpConnection(target), f"/v1/envs/{secrets.token_hex(16)}"
        self._number, self._lock, self._owner = 0, threading.Lock(), os.getpid()
        self._unanswered: bytes | None = None
        closed = threading.Event()
        self._release = weakref.finalize(self, _release, target, self._path, self._link, closed, self._owner)
        try:
            self.facts: dict[str, Any] = codec.decode(self._link.request("PUT", self._path, codec.encode(order)))
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt | TimedOutError):  # The server may still be making it.
                threading.Thread(target=self._release, daemon=True).start()
            else:
                self._release.detach()
                self._link.close()
            raise
        beat = (target, self._path, self.facts["idle_seconds"] / 4, closed)
        threading.Thread(target=_keep_alive, args=beat, name="env heartbeat", daemon=True).start()

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        with self._lock:
            body = codec.encode([self._number + 1, seed, options])
            self._number += 1
            self._unanswered = b""  # No step is like it, so none follows a reset whose outcome is unknown.
            return self._apply("/reset", body)

    def step(self, action: Any) -> Any:
        with self._lock:
            if self._unanswered is None:
                self._unanswered = codec.encode([self._number + 1, action])
                self._number += 1
            elif codec.encode([self._number, action]) != self._unanswered:
                hint = "Repeat that call with the same argument, which is safe; or call reset."
                raise ResetNeededError("the last call got no answer, and may or may not have been applied", hint)
            return self._apply("/step", self._unanswered)

    def render(self) -> Any:
        with self._lock:
            return codec.decode(self._post("/render", b""))

    def close(self) -> None:
        self._release()

    def __reduce__(self) -> NoReturn:
        raise NotSupportedError(
            "a remote env cannot be copied or pickled", "Make another, or pass a function that does."
        )

    def _apply(self, verb: str, body: bytes) -> Any:
        try:
            reply = self._post(verb, body)
        except EnvError as error:
            if not isinstance(error, NetworkError):
                self._unanswered = None
            raise
        result = codec.decode(reply)
        self._unanswered = None
        return result

    def _post(self, verb: str, body: bytes) -> bytes:
        if not self._release.alive:
            raise EnvGoneError("the env has been closed", "Make a new one.")
        if os.getpid() != self._owner:
            raise NotSupportedError("a remote env was made before a fork", "Make one in each process.")
        if len(body) > self.facts["body_bytes"]:
            message = f"the request has {len(body):,} bytes, and the server's limit is {self.facts['body_bytes']:,}"
            raise TooLargeError(message, "Send less, or start the server with a larger --max-body-mb.")
        return self._link.request("POST", self._path + verb, body)


def _keep_alive(target: Target, path: str, seconds: float, closed: threading.Event) -> None:
    """A client that is busy learning, or stands in a debugger's prompt, has not abandoned its env."""
    link = HttpConnection(target)
    while not closed.wait(seconds):
        with suppress(EnvError):
            link.request("POST", f"{path}/touch")
        link.close()


def _release(target: Target, path: str, link: HttpConnection, closed: threading.Event, owner: int) -> None:
    closed.set()
    link.close()
    if os.getpid() == owner:  # A forked child does not end its parent's env.
        last = HttpConnection(replace(target, timeout=min(target.timeout, _CLOSING_SECONDS)))
        with suppress(EnvError):  # What a server does not hear of, it reclaims.
            last.request("DELETE", path)
        last.close()
