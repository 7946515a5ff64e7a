"""A client's connection to the daemon, and its requests. No method here ever blocks on the client."""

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
_GRACE_SECONDS = 0.1  # A request that waits no longer than this runs even if its client has gone.


class Connection:
    """One client's socket, with its buffers and its queue of requests.

    Args:
        on_unsent: Called when a reply cannot be written at once, so that the socket thread writes the rest.
    """

    def __init__(self, peer: socket.socket, on_unsent: Callable[[], None]) -> None:
        peer.setblocking(False)
        self.peer = peer
        self._on_unsent = on_unsent
        self.waiting: deque[Request] = deque()
        self.running: Request | None = None
        self.input_ended = False
        self.seen_load: str | None = None  # The `load_id` that this client knows of, once it has sent a command.
        self._unread = bytearray()
        self._unsent = bytearray()
        self._skipping = False  # True until the end of a line that is too long.
        self._broken = False
        self._lock = threading.Lock()

    @property
    def has_unsent(self) -> bool:
        return bool(self._unsent)

    @property
    def is_behind(self) -> bool:
        """Whether the client has left too many replies unread."""
        return len(self._unsent) > _BACKLOG_BYTES

    @property
    def wants_input(self) -> bool:
        return not (self.input_ended or self.is_behind or len(self.waiting) >= _BACKLOG_REQUESTS)

    def read_lines(self) -> Iterator[bytes | None]:
        """Yield the complete lines that have come in. None stands for a line that is too long, which is skipped."""
        try:
            chunk = self.peer.recv(65536)
        except BlockingIOError:
            return
        except OSError:
            chunk = b""
        self.input_ended = not chunk
        *complete, rest = (chunk or b"\n").split(b"\n")  # The end of the input also ends a line.
        for line in complete:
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
                self._on_unsent()

    def is_gone(self) -> bool:
        """Whether the client has closed its socket. Then even an empty write fails, which a half-close does not."""
        self.flush()
        return self._broken

    def close(self) -> None:
        with self._lock:
            self.peer.close()


class Request:
    """A valid command, on its way to the main thread."""

    def __init__(self, connection: Connection, id: frames.RequestId, command: Command, wants_progress: bool) -> None:
        self.connection = connection
        self.id = id
        self.command = command
        self.wants_progress = wants_progress
        self.cancelled = False
        self.load_id: str | None = None  # The load that the client meant it for, if the client said so.
        self._received = time.monotonic()

    def is_abandoned(self) -> bool:
        """Whether to drop this request because its client has gone.

        A client may send a request and close at once. But a request that had to wait must not run long after that.
        """
        return time.monotonic() - self._received > _GRACE_SECONDS and self.connection.is_gone()

    def report_progress(self, done: float, total: float | None, message: str) -> None:
        if self.wants_progress and not self.connection.has_unsent:
            self.connection.send({"id": self.id, "progress": frames.ProgressReport(done, total, message)._asdict()})

    def succeed(self, result: Any) -> None:
        self.connection.send({"id": self.id, "ok": True, "result": result})

    def fail(self, error: WorkbenchError) -> None:
        self.connection.send_error(self.id, error)
