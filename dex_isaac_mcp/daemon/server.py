"""The socket side of the daemon.

One thread reads, checks and queues requests, and answers only `ping`, `cancel` and the cached `status`. The main
thread takes requests from the clients in turn, so one with a long queue delays no other for long.
"""

import logging
import queue
import selectors
import signal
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
from dex_isaac_mcp.runners.call import RELOAD_NOTE
from dex_isaac_mcp.sim.tools.session import GetSimStatus
from dex_isaac_mcp.sim.tools.wire import Cancel, GetLoadId, Ping, Shutdown
from dex_isaac_mcp.watch.tools import WatchCommand

log = logging.getLogger(__name__)


class SocketServer:
    """Accepts clients on a thread of its own, and queues their requests for the main thread.

    Args:
        status: Returns the daemon's status. It is called on the socket thread, so it must not touch the simulator.
        load_id: Returns the token of the present load, in the same way.
    """

    def __init__(self, listener: socket.socket, status: Callable[[], Any], load_id: Callable[[], str]) -> None:
        self._listener = listener
        self._status = status
        self._load_id = load_id
        self._connections: dict[Connection, int] = {}  # In the order of their turns, with their selector masks.
        self._lock = threading.Lock()
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()  # The main thread waits on this.
        self._notify_reader, self._notify_writer = socket.socketpair()  # A byte here wakes the socket thread.
        self._selector = selectors.DefaultSelector()
        self._closing = False
        for endpoint in (listener, self._notify_reader, self._notify_writer):
            endpoint.setblocking(False)
        self._selector.register(listener, selectors.EVENT_READ)
        self._selector.register(self._notify_reader, selectors.EVENT_READ)
        self._thread = threading.Thread(target=self._serve, name="sockets", daemon=True)
        self._thread.start()

    def next_request(self, timeout: float | None) -> Request | None:
        """Wait for a request, or return None after `timeout` or a `wake`. Call `finish` after replying to it."""
        if request := self._take_request():
            return request
        with suppress(queue.Empty):
            self._wakeups.get(timeout=timeout)
            while True:
                self._wakeups.get_nowait()
        return self._take_request()

    def take_watching(self) -> list[Request]:
        """Take each client's next request, if that only watches. Call `finish` after replying to each."""
        taken = []
        with self._lock:
            for connection in self._connections:
                is_due = connection.waiting and not (connection.running or connection.is_behind)
                if is_due and isinstance(connection.waiting[0].command, WatchCommand):
                    connection.running = connection.waiting.popleft()
                    taken.append(connection.running)
        return taken

    def finish(self, request: Request) -> None:
        """Mark a request as answered, so that its connection can be read again or closed."""
        connection = request.connection
        connection.running = None
        if not self._connections.get(connection, 0) & selectors.EVENT_READ or connection.input_ended:
            self._notify_socket_thread()

    def wake(self) -> None:
        """End a wait in `next_request`. Safe in a signal handler."""
        self._wakeups.put(None)

    def wake_on_signals(self) -> None:
        """End a wait in `next_request` at every signal. Call this from the main thread.

        Python runs a handler only when the main thread is awake. A signal that comes just as it goes to sleep would
        otherwise wait for the next request.
        """
        signal.set_wakeup_fd(self._notify_writer.fileno(), warn_on_full_buffer=False)

    def close(self) -> None:
        """Refuse what is still queued, and give the last replies a moment to leave."""
        self._closing = True
        self._notify_socket_thread()
        self._thread.join()
        self._listener.close()
        self._cancel_matching(lambda _: True)
        deadline = time.monotonic() + 0.5
        for connection in self._connections:
            while connection.has_unsent and time.monotonic() < deadline:
                connection.flush()
                time.sleep(0.002)
            connection.close()

    def _take_request(self) -> Request | None:
        with self._lock:
            for connection in self._connections:
                if connection.waiting and not connection.is_behind:
                    self._connections[connection] = self._connections.pop(connection)  # Its next turn comes last.
                    connection.running = connection.waiting.popleft()
                    return connection.running
        return None

    def _notify_socket_thread(self) -> None:
        with suppress(BlockingIOError):
            self._notify_writer.send(b".")

    def _serve(self) -> None:
        while not self._closing:
            for key, events in self._selector.select():
                if key.data is not None:
                    self._handle_events(key.data, events)
                elif key.fileobj is self._listener:
                    self._accept()
                else:
                    if self._notify_reader.recv(4096).strip(b"."):  # Any other byte is the number of a signal.
                        self.wake()
                    with self._lock:
                        connections = list(self._connections)
                    for connection in connections:
                        self._update_selector(connection)

    def _accept(self) -> None:
        try:
            connection = Connection(self._listener.accept()[0], self._notify_socket_thread)
        except OSError as error:
            log.warning("cannot accept a client: %s", error)
            time.sleep(0.05)
            return
        if len(self._connections) >= limits.CLIENTS:
            message = f"the daemon has reached its limit of {limits.CLIENTS} clients"
            connection.send_error(None, LimitError(message, "Close another client, and connect again."))
            connection.close()
            return
        with self._lock:
            self._connections[connection] = 0
        self._update_selector(connection)

    def _handle_events(self, connection: Connection, events: int) -> None:
        if connection not in self._connections:
            return
        if events & selectors.EVENT_WRITE:
            connection.flush()
            if connection.waiting:
                self.wake()
        if events & selectors.EVENT_READ:
            for line in connection.read_lines():
                self._receive(connection, line)
        self._update_selector(connection)

    def _update_selector(self, connection: Connection) -> None:
        """Select the events that a connection waits for. Close it once its input has ended and all is answered."""
        with self._lock:
            # The main thread writes a reply before it clears `running`, so that is read first.
            busy = connection.running or connection.waiting
            mask = selectors.EVENT_READ if connection.wants_input else 0
            if connection.has_unsent:
                mask |= selectors.EVENT_WRITE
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
            command_class = tool_index.find_wire(name)
            if command_class is Ping and not args:
                connection.send({"id": request_id, "ok": True, "result": "pong"})
                return
            defaults = {key: value for key, value in command_class.spec.wire_defaults.items() if args.get(key) is None}
            command = command_class.from_json({**args, **defaults})
            request = Request(connection, request_id, command, wants_progress)
            request.load_id = message.get("load_id")
            self._route(request, args)
        except Exception as error:
            if not isinstance(error, WorkbenchError):
                log.exception("cannot read a request")
            connection.send_error(request_id, to_workbench_error(error))

    def _route(self, request: Request, args: dict[str, Any]) -> None:
        """Answer `status`, `load_id` and `cancel` at once, and queue everything else."""
        command, connection = request.command, request.connection
        connection.seen_load = connection.seen_load or self._load_id()
        if isinstance(command, GetSimStatus):
            note = {"note": RELOAD_NOTE} if connection.seen_load != self._load_id() else {}
            if note and not (connection.running or connection.waiting):  # Those were sent before it could read this.
                connection.seen_load = self._load_id()
            request.succeed(self._status() | note)
        elif isinstance(command, GetLoadId):
            request.succeed(connection.seen_load)
        elif isinstance(command, Cancel):
            # The id is compared as it was sent: a float cannot hold every whole number.
            found = self._cancel_matching(lambda other: other.connection is connection and other.id == args["id"])
            request.succeed({"cancelled": found})
        else:
            if isinstance(command, Shutdown):
                self._cancel_matching(
                    lambda other: other.connection is not connection and not isinstance(other.command, Shutdown)
                )
            with self._lock:
                connection.waiting.append(request)
            self.wake()

    def _cancel_matching(self, matches: Callable[[Request], bool]) -> bool:
        """Cancel the matching requests, and return whether there were any.

        A queued request is answered at once and never runs. A running one stops at its next progress check.
        """
        found = False
        with self._lock:
            for connection in self._connections:
                for request in list(filter(matches, connection.waiting)):
                    connection.waiting.remove(request)
                    request.fail(CancelledError("the request was cancelled before it started", "Nothing was changed."))
                    found = True
                running = connection.running
                if running and matches(running):
                    running.cancelled = True
                    found = True
        self._notify_socket_thread()
        return found
