"""Waiting for a daemon to start: under a time limit, with progress, and open to cancelling."""

import time
from collections.abc import Callable
from typing import Any

from dex_isaac_mcp.errors import CancelledError, StartError
from dex_isaac_mcp.host.call import Call
from dex_isaac_mcp.protocol import address
from dex_isaac_mcp.protocol.frames import Progress

_REPORT_SECONDS = 0.25


class Waiter:
    def __init__(self, call: Call, timeout: float) -> None:
        self.call, self._timeout = call, timeout
        self._began = self._reported = self._clock = time.monotonic()

    def restart_clock(self) -> None:
        self._clock = time.monotonic()

    def until(self, poll: Callable[[], Any]) -> Any:
        """Poll until there is a result; the longer it takes, the less often."""
        while not (result := poll()):
            self.tick("starting the simulator")
            waited = time.monotonic() - self._clock
            if waited > self._timeout:
                hint = "Give sim_up a longer timeout: Isaac's first start takes minutes."
                tail = address.log_tail(self.call.settings.socket)
                raise StartError(f"the daemon did not answer in {self._timeout:g} s", hint, tail)
            time.sleep(min(0.01 + waited / 100, _REPORT_SECONDS))
        return result

    def tick(self, doing: str) -> None:
        """Progress is in seconds, with the last line of the log."""
        if self.call.cancel.is_set():
            raise CancelledError("the start was cancelled", "It leaves no daemon behind.")
        now = time.monotonic()
        if self.call.on_progress and now - self._reported > _REPORT_SECONDS:
            self._reported = now
            last = address.log_tail(self.call.settings.socket, 1).partition("\n")[2].strip()[:100]
            self.call.on_progress(Progress(round(now - self._began, 2), None, f"{doing}: {last}" if last else doing))
