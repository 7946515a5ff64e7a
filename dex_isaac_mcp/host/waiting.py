"""Waiting for a daemon to start: under a time limit, with progress, and open to cancelling."""

import time
from collections.abc import Callable
from typing import Any

from dex_isaac_mcp.errors import StartError
from dex_isaac_mcp.host.call import Call
from dex_isaac_mcp.host.context import Context
from dex_isaac_mcp.protocol import address

_LONGEST_PAUSE = 0.25


class Waiter(Context):
    after_cancel = "It leaves no daemon behind."

    def __init__(self, call: Call, patience: float) -> None:
        super().__init__(call)
        self._patience, self._waiting_since = patience, 0.0

    def restart_clock(self) -> None:
        self._waiting_since = self.elapsed

    def until(self, poll: Callable[[], Any]) -> Any:
        """Poll until there is a result; the longer it takes, the less often."""
        while not (result := poll()):
            self.tick("starting the simulator")
            if (waited := self.elapsed - self._waiting_since) > self._patience:
                hint = "Give sim_up a longer timeout: Isaac's first start takes minutes."
                tail = address.log_tail(self.settings.socket)
                raise StartError(f"the daemon did not answer in {self._patience:g} s", hint, tail)
            time.sleep(min(0.01 + waited / 100, _LONGEST_PAUSE))
        return result

    def told(self, doing: str) -> str:
        last = address.log_tail(self.settings.socket, 1).partition("\n")[2].strip()
        return f"{doing}: {last}" if last else doing
