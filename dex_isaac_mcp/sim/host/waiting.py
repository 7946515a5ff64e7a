"""Waits for a daemon to start, with a time limit and progress reports. A cancel or sim_down ends the wait.

Two lock files order starts and stops. A start holds the start lock, so that there is one start at a time. A stop holds
the stop lock: a start that is under way sees it and gives up, and a later start waits for it.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dex_isaac_mcp.core.files import file_lock, is_locked, try_lock
from dex_isaac_mcp.errors import CancelledError, StartError, StillGoingError
from dex_isaac_mcp.protocol import address
from dex_isaac_mcp.runners.base import poll_delay
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.settings import Settings

_LONGEST_PAUSE_SECONDS = 0.25
_START_LOCK = "start.lock"
_STOP_LOCK = "stop.lock"
_HOW_TO_RESUME = "Call again with the same arguments to wait for it, or call sim_down to stop it."


class StartWaiter(Context):
    """The wait of one call of sim_up or sim_reload. `timeout` is in seconds."""

    after_cancel = "No new daemon was left running."

    def __init__(self, call: Call, timeout: float) -> None:
        super().__init__(call)
        self._start_timeout = timeout
        self._waiting_since = 0.0
        self._yields_to_stop = False
        self._start_outlives_wait = False

    @contextmanager
    def start_lock(self) -> Iterator[None]:
        """Wait for any stop and any earlier start to finish, and then keep later starts waiting."""
        stop_lock = _lock_path(self.settings, _STOP_LOCK)
        with _lock_path(self.settings, _START_LOCK).open("ab") as lock:
            self.wait_for(lambda: not is_locked(stop_lock))
            self._yields_to_stop = True
            self.wait_for(lambda: try_lock(lock.fileno()))
            self.require_no_stop()
            yield

    def require_no_stop(self) -> None:
        """Raise `CancelledError` if sim_down has been called since this start began."""
        if self._yields_to_stop and is_locked(address.run_folder(self.settings.socket) / _STOP_LOCK):
            raise CancelledError("sim_down was called before the simulator was up", "Call sim_up to start it again.")

    def restart_clock(self) -> None:
        """Count the time limit from now."""
        self._waiting_since = self.elapsed

    def let_start_outlive_wait(self) -> None:
        """From now on, report a cancel or the timeout as the end of the wait only, and not of the start."""
        self._start_outlives_wait = True
        self.after_cancel = f"The simulator goes on starting. {_HOW_TO_RESUME}"

    def wait_for(self, poll: Callable[[], Any]) -> Any:
        """Call `poll` until it gives something true, and return that. The longer it takes, the less often it polls."""
        while not (result := poll()):
            self.tick("starting the simulator")
            waited = self.elapsed - self._waiting_since
            if waited > self._start_timeout:
                tail = address.log_tail(self.settings.socket)
                if self._start_outlives_wait:
                    message = f"the simulator is still starting after {self._start_timeout:g} s"
                    raise StillGoingError(message, _HOW_TO_RESUME, tail)
                hint = "Call again with a longer `timeout`. Isaac's first start takes minutes."
                raise StartError(f"the daemon did not answer in {self._start_timeout:g} s", hint, tail)
            time.sleep(poll_delay(waited, 0.01, _LONGEST_PAUSE_SECONDS))
        return result

    def tick(self, doing: str) -> None:
        """Report progress, and raise if the call was cancelled or sim_down was called."""
        self.require_no_stop()
        super().tick(doing)

    def progress_message(self, doing: str) -> str:
        """The progress message, which ends with the last line of the daemon's log."""
        _heading, _, last_line = address.log_tail(self.settings.socket, 1).partition("\n")
        last_line = last_line.strip()
        return f"{doing}: {last_line}" if last_line else doing


def is_starting(settings: Settings) -> bool:
    """Whether a call of sim_up or sim_reload is under way, even if it has no process or container yet."""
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
