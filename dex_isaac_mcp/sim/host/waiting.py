"""Waiting for a daemon to start: under a time limit, with progress, and open to cancelling and to sim_down.

Two locks order starts and stops. A start holds one, so that there is one at a time. A stop holds the other: a start
that sees it gives up, and a later one waits for it.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dex_isaac_mcp.core.files import file_lock, is_locked, try_lock
from dex_isaac_mcp.errors import CancelledError, StartError, StillGoingError
from dex_isaac_mcp.protocol import address
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.settings import Settings

_LONGEST_PAUSE = 0.25
_START_LOCK, _STOP_LOCK = "start.lock", "stop.lock"
_GOES_ON = "Call again with the same arguments to wait for it, or sim_down to stop it."


class Waiter(Context):
    """The wait of one sim_up or sim_reload."""

    after_cancel = "It leaves no new daemon behind."

    def __init__(self, call: Call, patience: float) -> None:
        super().__init__(call)
        self._patience, self._waiting_since = patience, 0.0
        self._yields_to_stop = self._goes_on = False

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Wait for a stop that is under way and for earlier starts, and then keep later starts waiting."""
        stop_lock = _lock_path(self.settings, _STOP_LOCK)
        with _lock_path(self.settings, _START_LOCK).open("ab") as lock:
            self.until(lambda: not is_locked(stop_lock))
            self._yields_to_stop = True
            self.until(lambda: try_lock(lock.fileno()))
            self.require_no_stop()
            yield

    def require_no_stop(self) -> None:
        if self._yields_to_stop and is_locked(address.run_folder(self.settings.socket) / _STOP_LOCK):
            raise CancelledError("sim_down was called before the simulator was up", "Call sim_up to start it again.")

    def restart_clock(self) -> None:
        self._waiting_since = self.elapsed

    def let_go_on(self) -> None:
        """From here on, a cancel or the timeout ends only the wait, and says so."""
        self._goes_on, self.after_cancel = True, f"The simulator goes on starting. {_GOES_ON}"

    def until(self, poll: Callable[[], Any]) -> Any:
        """Poll until there is a result; the longer it takes, the less often."""
        while not (result := poll()):
            self.tick("starting the simulator")
            if (waited := self.elapsed - self._waiting_since) > self._patience:
                tail = address.log_tail(self.settings.socket)
                if self._goes_on:
                    raise StillGoingError(f"the simulator is still starting after {self._patience:g} s", _GOES_ON, tail)
                hint = "Give a longer timeout: Isaac's first start takes minutes."
                raise StartError(f"the daemon did not answer in {self._patience:g} s", hint, tail)
            time.sleep(min(0.01 + waited / 100, _LONGEST_PAUSE))
        return result

    def tick(self, doing: str) -> None:
        self.require_no_stop()
        super().tick(doing)

    def told(self, doing: str) -> str:
        last = address.log_tail(self.settings.socket, 1).partition("\n")[2].strip()
        return f"{doing}: {last}" if last else doing


def is_starting(settings: Settings) -> bool:
    """Whether a sim_up or a sim_reload is at work, also where it has no process or container yet."""
    return is_locked(address.run_folder(settings.socket) / _START_LOCK)


@contextmanager
def stopping(settings: Settings) -> Iterator[None]:
    """Tell the starts that are under way to give up, and keep later ones waiting."""
    with file_lock(_lock_path(settings, _STOP_LOCK)):
        yield


def _lock_path(settings: Settings, name: str) -> Path:
    folder = address.run_folder(settings.socket)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder / name
