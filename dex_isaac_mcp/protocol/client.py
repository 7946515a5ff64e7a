"""A blocking client of the daemon."""

import json
import os
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import BadArgumentError, ProtocolError, short_repr
from dex_isaac_mcp.protocol import address, frames
from dex_isaac_mcp.settings import Settings

OnProgress = Callable[[frames.ProgressReport], None]

_POLL_SECONDS = 0.01


class Client:
    """Calls wire commands, one at a time. Every failure is a `ProtocolError`.

    `path` defaults to the SOCKET setting. A call that has had no reply and no progress for `timeout` seconds is
    cancelled, so that it is not applied later.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None, timeout: float | None = 120) -> None:
        self.path = Settings.from_env().socket if path is None else Path(path).absolute()
        self.timeout = timeout
        self._socket: socket.socket | None = None
        self._unread = bytearray()
        self._last_id = 0
        self._calling = threading.Lock()
        self._sending = threading.Lock()

    def __enter__(self) -> "Client":
        self._connection()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnect. The next call connects again."""
        if self._socket is not None:
            self._socket.close()
        self._socket = None
        self._unread.clear()

    def call(self, cmd: str, /, **args: Any) -> Any:
        """Run a command and return its result, as in `call("set_pose", name="ready")`."""
        return self.request(cmd, args)

    def request(
        self,
        cmd: str,
        args: Mapping[str, Any],
        *,
        on_progress: OnProgress | None = None,
        cancel: threading.Event | None = None,
        patient: bool = False,
        load_id: str | None = None,
    ) -> Any:
        """Run a command as `call` does, with progress and a way to cancel.

        Args:
            on_progress: Called each time that the daemon reports progress.
            cancel: Set this event, from any thread, to cancel the call.
            patient: Keep waiting beyond `timeout`, for as long as the daemon answers pings.
            load_id: From the command of that name. If a robot has been loaded since, the call fails with the code
                `reloaded`. Without it, the daemon judges that by what this connection has seen.
        """
        with self._calling:
            self._last_id += 1
            line = _request_line(self._last_id, cmd, args, on_progress is not None, load_id)
            self._connection()
            try:
                self._send(line)
                reply = self._await_reply(on_progress, cancel, patient)
            except (ConnectionError, EOFError):
                self.close()
                raise self._died(f"the daemon went away during {cmd!r}") from None
            except BaseException as error:
                self.cancel()
                self.close()
                if isinstance(error, TimeoutError):
                    message = f"no reply to {cmd!r} in {self.timeout:g} s, so it was cancelled"
                    hint = "sim_status says whether the daemon is busy. If it does not answer, sim_down stops it."
                    raise ProtocolError(message, hint, code="timeout") from None
                raise
        if not reply["ok"]:
            raise ProtocolError.from_json(reply)
        return reply["result"]

    def cancel(self, id: int | None = None) -> None:
        """From another thread, end the call in flight. That call raises an error with the code `cancelled`."""
        with suppress(OSError):
            self._send(frames.encode({"id": "cancel", "cmd": "cancel", "args": {"id": id or self._last_id}}))

    def _connection(self) -> socket.socket:
        if self._socket is None:
            try:
                self._socket = address.connect(self.path, self.timeout)
            except OSError as error:
                if isinstance(error, ConnectionRefusedError) and self.path.is_socket():
                    raise self._died(f"the daemon at {self.path} has died") from None
                cause = "" if isinstance(error, FileNotFoundError) else f" ({error})"
                hint = "Start one with sim_up (`dex-isaac sim up`)."
                raise ProtocolError(f"no daemon at {self.path}{cause}", hint, code="daemon_down") from None
        return self._socket

    def _died(self, message: str) -> ProtocolError:
        time.sleep(0.1)  # The supervisor adds the exit status to the log just after the socket closes.
        return ProtocolError(message, "sim_up starts a new one.", address.log_tail(self.path), "daemon_died")

    def _send(self, line: bytes) -> None:
        with self._sending:
            if connection := self._socket:
                connection.sendall(line)

    def _await_reply(self, on_progress: OnProgress | None, cancel: threading.Event | None, patient: bool) -> Any:
        connection = self._connection()
        polling = patient or cancel is not None
        if polling:
            connection.settimeout(_POLL_SECONDS)
        heard = pinged = time.monotonic()
        while True:
            try:
                message = json.loads(self._read_line(connection))
            except TimeoutError:
                if not polling or time.monotonic() - heard > (self.timeout or float("inf")):
                    raise
                if patient and time.monotonic() - pinged > 1:
                    self._send(b'{"id":"alive","cmd":"ping"}\n')
                    pinged = time.monotonic()
            else:
                # A fault in the line itself is answered with no id.
                if "ok" in message and message["id"] in (self._last_id, None):
                    if polling:
                        connection.settimeout(self.timeout)
                    return message
                heard = time.monotonic()
                if "progress" in message and on_progress:
                    on_progress(frames.ProgressReport(**message["progress"]))
            if cancel is not None and cancel.is_set():
                self.cancel()
                cancel = None

    def _read_line(self, connection: socket.socket) -> bytes:
        searched = 0
        while (end := self._unread.find(b"\n", searched)) < 0:
            searched = len(self._unread)
            chunk = connection.recv(65536)
            if not chunk:
                raise EOFError
            self._unread += chunk
        line = bytes(self._unread[:end])
        del self._unread[: end + 1]
        return line


def _request_line(request_id: int, cmd: str, args: Mapping[str, Any], progress: bool, load_id: str | None) -> bytes:
    message = {"id": request_id, "cmd": cmd, "args": args}
    if load_id:
        message["load_id"] = load_id
    try:
        line = frames.encode({**message, "progress": True} if progress else message)
    except (TypeError, ValueError, RecursionError) as error:
        text = f"the arguments {short_repr(args)} cannot be sent: {error}"
        raise ProtocolError(text, "Use finite numbers and plain values.", code=BadArgumentError.code) from None
    if len(line) > limits.LINE_BYTES:
        raise ProtocolError.from_json(frames.too_long().to_json())
    return line
