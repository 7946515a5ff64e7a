"""One call's link to its caller, and to the daemon."""

import threading
from dataclasses import field
from pathlib import Path
from typing import Any

from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.errors import BadRequestError, ProtocolError, ReloadedError
from dex_isaac_mcp.protocol.client import Client, OnProgress
from dex_isaac_mcp.settings import Settings

RELOAD_NOTE = "Another client has reloaded the simulator since your last call, so your gains and props are gone."

_SILENCE_SECONDS = 60  # A daemon that does not even answer pings for this long is hung.
_QUICK_SECONDS = 10


@frozen
class Call:
    """What a handler in the host is given beside its command.

    Attributes:
        on_progress: Where to report progress, if the caller wants it.
        cancel: Set when the caller cancels.
        seen_loads: The `load_id` that the caller last knew of each daemon, by socket. It lasts from call to call.
    """

    settings: Settings
    on_progress: OnProgress | None = None
    cancel: threading.Event = field(default_factory=threading.Event)
    seen_loads: dict[Path, str] = field(default_factory=dict)

    def send(self, cmd: str, args: dict[str, Any]) -> Any:
        """Run a command in the daemon, and wait for as long as the work takes.

        If another client has reloaded the daemon since the caller last used it, this fails once, and runs nothing.
        """
        socket = self.settings.socket
        with Client(socket, _SILENCE_SECONDS) as client:
            if socket not in self.seen_loads:
                self._learn_load(client)
            try:
                seen = self.seen_loads.get(socket)
                result = client.request(
                    cmd, args, on_progress=self.on_progress, cancel=self.cancel, patient=True, load_id=seen
                )
            except ProtocolError as error:
                if error.code == ReloadedError.code:
                    self._learn_load(client)
                raise
            if cmd == "load":
                self._learn_load(client)
            return result

    def catch_up(self) -> bool:
        """Take the daemon's present load as known to the caller. Returns whether the caller knew of another."""
        socket = self.settings.socket
        before = self.seen_loads.get(socket)
        with Client(socket, _QUICK_SECONDS) as client:
            self._learn_load(client)
        return before not in (None, self.seen_loads.get(socket))

    def _learn_load(self, client: Client) -> None:
        try:
            self.seen_loads[self.settings.socket] = client.call("load_id")
        except ProtocolError as error:
            if error.code != BadRequestError.code:  # The daemon of an earlier release lacks the command.
                raise
            self.seen_loads.pop(self.settings.socket, None)

    def ask(self, cmd: str, timeout: float = _QUICK_SECONDS) -> Any:
        """Run a command that has no arguments and that a healthy daemon answers at once."""
        with Client(self.settings.socket, timeout) as client:
            return client.call(cmd)
