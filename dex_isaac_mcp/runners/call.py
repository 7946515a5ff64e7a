"""One call's link to its caller, and to the daemon."""

import threading
from dataclasses import field
from typing import Any

from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.protocol.client import Client, OnProgress
from dex_isaac_mcp.settings import Settings

_SILENCE_SECONDS = 60  # A daemon that does not even answer pings for this long is hung.
_QUICK_SECONDS = 10


@frozen
class Call:
    """What a handler in the host is given beside its command.

    Attributes:
        on_progress: Where to report progress, if the caller wants it.
        cancel: Set when the caller cancels.
    """

    settings: Settings
    on_progress: OnProgress | None = None
    cancel: threading.Event = field(default_factory=threading.Event)

    def send(self, cmd: str, args: dict[str, Any]) -> Any:
        """Run a command in the daemon, and wait for as long as the work takes."""
        with Client(self.settings.socket, _SILENCE_SECONDS) as client:
            return client.request(cmd, args, on_progress=self.on_progress, cancel=self.cancel, patient=True)

    def ask(self, cmd: str, timeout: float = _QUICK_SECONDS) -> Any:
        """Run a command that has no arguments and that a healthy daemon answers at once."""
        with Client(self.settings.socket, timeout) as client:
            return client.call(cmd)
