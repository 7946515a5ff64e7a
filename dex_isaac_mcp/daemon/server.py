"""The socket side of the daemon.

One thread reads, checks and queues requests, and answers only `ping`, `cancel` and the cached `status`. The main
thread takes requests from the clients in turn, so one with a long queue delays no other for long.
"""

import logging
import queue
import selectors
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from dex_isaac_mcp import limits, tool_index
from dex_isaac_mcp.daemon.connection import Connection, Request
from dex_isaac_mcp.errors import CancelledError, LimitError, WorkbenchError, to_workbench_error
from dex_isaac_mcp.protocol import frames
from dex_isaac_mcp.sim.tools.session import GetStatus
from dex_isaac_mcp.sim.tools.wire import Cancel, Ping, Shutdown

log = logging.getLogger(__name__)


class Server:
    """`status` is called on the socket thread, so it must not touch the simulator."""

    def __init__(self, listener: socket.socket, status: Callable[[], Any]) -> None:
        self._listener, self._status = listener, status
        self._connections: dict[Connection, int] = {}  # In the order of their turns, with their selector masks.
        self._lock = threading.Lock()
        self._doorbell: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._nudges, self._nudger = socket.socketpair()
        self._selector = selectors.DefaultSelector()
        self._closing = False
        for each in (listener, self._nudges, self._nudger):
            each.setblocking(False)
        self._selector.register(listener, selectors.EVENT_READ)
        self._selector.register(self._nudges, selectors.EVENT_READ)
        self._thread = threading.Thread(target=self._serve, name="sockets", daemon=True)
        self._thread.start()

    def next_request(self, timeout: float | None) -> Request | None:
        """Wait for a request; None after `timeout` or a `wake`. Call `finish` when it has had its reply."""
        if request := self._take():
            return request
        with suppress(queue.Empty):
            self._doorbell.get(timeout=timeout)
            while True:
                self._doorbell.get_nowait()
        return self._take()

    def finish(self, request: Request) -> None:
        connection = request.connection
        connection.running = None
        if not self._connections.get(connection, 0) & selectors.EVENT_READ or connection.input_ended:
            self._nudge()

    def wake(self) -> None:
        """End a wait in `next_request`. Safe in a signal handler."""
        self._doorbell.put(None)

    def close(self) -> None:
        """Refuse what is still queued, and give the last replies a moment to leave."""
        self._closing = True
        self._nudge()
        self._thread.join()
        self._listener.close()
        self._cancel(lambda _: True)
        deadline = time.monotonic() + 0.5
        for connection in self._connections:
            while connection.has_unsent and time.monotonic() < deadline:
                connection.flush()
                time.sleep(0.002)
            connection.close()

    def _take(self) -> Request | None:
        with self._lock:
            for connection in self._connections:
                if connection.waiting and not connection.is_behind:
                    self._connections[connection] = self._connections.pop(connection)
                    connection.running = connection.waiting.popleft()
                    return connection.running
        return None

    def _nudge(self) -> None:
        with suppress(BlockingIOError):
            self._nudger.send(b".")

    def _serve(self) -> None:
        while not self._closing:
            for key, events in self._selector.select():
                if key.data is not None:
                    self._service(key.data, events)
                elif key.fileobj is self._listener:
                    self._accept()
                else:
                    self._nudges.recv(4096)
                    with self._lock:
                        connections = list(self._connections)
                    for connection in connections:
                        self._watch(connection)

    def _accept(self) -> None:
        try:
            connection = Connection(self._listener.accept()[0], self._nudge)
        except OSError as error:
            log.warning("cannot accept a client: %s", error)
            time.sleep(0.05)
            return
        if len(self._connections) >= limits.CLIENTS:
            connection.send_error(None, LimitError(f"the limit of {limits.CLIENTS} clients is reached", "Close one."))
            connection.close()
            return
        with self._lock:
            self._connections[connection] = 0
        self._watch(connection)

    def _service(self, connection: Connection, events: int) -> None:
        if connection not in self._connections:
            return
        if events & selectors.EVENT_WRITE:
            connection.flush()
            if connection.waiting:
                self.wake()
        if events & selectors.EVENT_READ:
            for line in connection.read_lines():
                self._receive(connection, line)
        self._watch(connection)

    def _watch(self, connection: Connection) -> None:
        """Select on what the connection waits for. Close it when it has said all and has had every reply."""
        with self._lock:
            # The main thread writes a reply before it clears `running`, so that is read first.
            busy = connection.running or connection.waiting
            mask = selectors.EVENT_READ * connection.wants_input | selectors.EVENT_WRITE * connection.has_unsent
            if mask != self._connections[connection]:
                if self._connections[connection]:
                    self._selector.unregister(connection.peer)
                if mask:
                    self._selector.register(connection.peer, mask, connection)
                self._connections[connection] = mask
            if connection.input_ended and not (busy or mask):
                del self._connections[connection]
                connection.close()

    def _receive(self, connection: Connection, line: bytes | None) -> None:
        request_id = None
        try:
            if line is None:
                raise frames.too_long()
            request_id, message = frames.decode(line)
            name, args, wants_progress = frames.unpack(message)
            kind = tool_index.find_wire(name)
            if kind is Ping and not args:
                connection.send({"id": request_id, "ok": True, "result": "pong"})
                return
            defaults = {key: value for key, value in kind.spec.wire_defaults.items() if args.get(key) is None}
            command = kind.from_json({**args, **defaults})
            self._route(Request(connection, request_id, command, wants_progress), args)
        except Exception as error:
            if not isinstance(error, WorkbenchError):
                log.exception("cannot read a request")
            connection.send_error(request_id, to_workbench_error(error))

    def _route(self, request: Request, args: dict[str, Any]) -> None:
        command, connection = request.command, request.connection
        if isinstance(command, GetStatus):
            request.succeed(self._status())
        elif isinstance(command, Cancel):
            # The id is compared as it was sent: a float cannot hold every whole number.
            found = self._cancel(lambda other: other.connection is connection and other.id == args["id"])
            request.succeed({"cancelled": found})
        else:
            if isinstance(command, Shutdown):
                self._cancel(
                    lambda other: other.connection is not connection and not isinstance(other.command, Shutdown)
                )
            with self._lock:
                connection.waiting.append(request)
            self.wake()

    def _cancel(self, chosen: Callable[[Request], bool]) -> bool:
        """A queued request is answered at once and never runs. A running one stops at its next check."""
        found = False
        with self._lock:
            for connection in self._connections:
                for request in [each for each in connection.waiting if chosen(each)]:
                    connection.waiting.remove(request)
                    request.fail(CancelledError("cancelled before it started", "Nothing was changed."))
                    found = True
                if (running := connection.running) and chosen(running):
                    running.cancelled = found = True
        self._nudge()
        return found
