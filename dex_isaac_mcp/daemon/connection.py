"""One client of the server, and its requests. No method here blocks on the client."""

import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.protocol import frames

# Past these a client is neither read nor served until it catches up, which bounds the memory that it can take.
_BACKLOG_BYTES = 8 * 2**20
_BACKLOG_REQUESTS = 1_000
_PROMPT_SECONDS = 0.1


class Connection:
    """`changed` tells the socket thread that what this connection waits for may have changed."""

    def __init__(self, peer: socket.socket, changed: Callable[[], None]) -> None:
        peer.setblocking(False)
        self.peer, self.changed = peer, changed
        self.waiting: deque[Request] = deque()
        self.running: Request | None = None
        self.input_ended = False
        self._unread, self._unsent = bytearray(), bytearray()
        self._skipping = self._broken = False
        self._lock = threading.Lock()

    @property
    def has_unsent(self) -> bool:
        return bool(self._unsent)

    @property
    def is_behind(self) -> bool:
        return len(self._unsent) > _BACKLOG_BYTES

    @property
    def wants_input(self) -> bool:
        return not (self.input_ended or self.is_behind or len(self.waiting) >= _BACKLOG_REQUESTS)

    def read_lines(self) -> Iterator[bytes | None]:
        """The lines that have come in. None stands for one that is too long; the rest of it is skipped."""
        try:
            chunk = self.peer.recv(65536)
        except BlockingIOError:
            return
        except OSError:
            chunk = b""
        self.input_ended = not chunk
        *whole, rest = (chunk or b"\n").split(b"\n")
        for line in whole:
            if self._unread:
                line = bytes(self._unread) + line
                self._unread.clear()
            if self._skipping:
                self._skipping = False
            elif line.strip():
                yield line if len(line) <= limits.LINE_BYTES else None
        if rest and not self._skipping:
            self._unread += rest
            if len(self._unread) > limits.LINE_BYTES:
                self._unread.clear()
                self._skipping = True
                yield None

    def send(self, message: dict[str, Any]) -> None:
        self.flush(frames.encode(message))

    def send_error(self, request_id: frames.RequestId, error: WorkbenchError) -> None:
        self.send({"id": request_id, "ok": False, **error.to_json()})

    def flush(self, more: bytes = b"") -> None:
        """Write as much as the socket takes now, and keep the rest."""
        with self._lock:
            was_clear = not self._unsent
            self._unsent += more
            try:
                del self._unsent[: self.peer.send(self._unsent)]
            except BlockingIOError:
                pass
            except OSError:
                self._broken = True
                self._unsent.clear()
            if was_clear and self._unsent:
                self.changed()

    def is_gone(self) -> bool:
        """A write, even an empty one, fails where the client has closed, but not where it has only half closed."""
        self.flush()
        return self._broken

    def close(self) -> None:
        with self._lock:
            self.peer.close()


class Request:
    """A valid command, on its way to the main thread."""

    def __init__(self, connection: Connection, id: frames.RequestId, command: Command, wants_progress: bool) -> None:
        self.connection, self.id, self.command, self.wants_progress = connection, id, command, wants_progress
        self.cancelled = False
        self._received = time.monotonic()

    def is_abandoned(self) -> bool:
        """A client may send and close at once. But what had to wait must not run long after its client has died."""
        return time.monotonic() - self._received > _PROMPT_SECONDS and self.connection.is_gone()

    def report(self, done: float, total: float | None, message: str) -> None:
        if self.wants_progress and not self.connection.has_unsent:
            self.connection.send({"id": self.id, "progress": frames.Progress(done, total, message)._asdict()})

    def succeed(self, result: Any) -> None:
        self.connection.send({"id": self.id, "ok": True, "result": result})

    def fail(self, error: WorkbenchError) -> None:
        self.connection.send_error(self.id, error)
