"""Keeps a session's files from a background thread, so that a slow or full disk never holds up the training."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from dex_isaac_mcp.core.files import is_locked, try_lock
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import WrongStateError
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.protocol.mailbox import Record

_POLL_SECONDS = 0.1
_SECONDS_TO_FINISH = 5
_SECONDS_TO_BE_WRITTEN = 5  # A request from an editor or a shell may be seen half-written.
_MOST_UNWRITTEN_ROWS = 10_000


class PendingRequest(NamedTuple):
    """A file in the mailbox.

    Attributes:
        posted: When it was written, on this process's monotonic clock.
        mtime: The same moment on the disk's clock.
    """

    name: str
    body: Record
    posted: float
    mtime: float


class SessionWriter:
    """Writes a session's files, and watches its mailbox. What cannot be written is kept, and tried again.

    Attributes:
        requests: The requests that are waiting, oldest first.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.requests: list[PendingRequest] = []
        _move_earlier_session_aside(folder)
        for name in (mailbox.REQUESTS, mailbox.TAKEN, mailbox.REPLIES, mailbox.NOTES):
            # Only the owner may write, because anyone who can post a request can run code in this process.
            (folder / name).mkdir(0o755, parents=True, exist_ok=True)
        self._lock_file = (folder / mailbox.LOCK).open("wb")
        with suppress(OSError):  # Some cluster disks have no locks. Readers then go by the heartbeat.
            try_lock(self._lock_file.fileno())
        self._rows = {name: deque[Record](maxlen=_MOST_UNWRITTEN_ROWS) for name in (mailbox.METRICS, mailbox.EVENTS)}
        self._files: dict[str, Record] = {}
        self._tasks: deque[Callable[[], None]] = deque()
        self._mutex = threading.Lock()
        self._wake = threading.Event()
        self._is_closing = False
        self._last_heartbeat = 0.0
        self._reported_errors = ""
        self._thread = threading.Thread(target=self._loop, name="dex-isaac-live", daemon=True)
        self._thread.start()

    def append(self, name: str, row: Record) -> None:
        """Queue a line for metrics.jsonl or events.jsonl."""
        with self._mutex:
            self._rows[name].append(row)

    def replace(self, name: str, values: Record) -> None:
        """Queue new content for a JSON file.

        Files are written in the order of these calls, after the rows that were appended before, and replies go last.
        Only the last content for a name is encoded, when it is written, so `values` must not change afterwards.
        """
        with self._mutex:
            self._files.pop(name, None)
            self._files[name] = values

    def reply(self, name: str, values: Record) -> None:
        """Queue the reply to a request, and have it written at once."""
        self.replace(f"{mailbox.REPLIES}/{name}", values)
        self._wake.set()

    def run_in_background(self, task: Callable[[], None]) -> None:
        """Run a function on the writer's thread."""
        self._tasks.append(task)
        self._wake.set()

    def close(self) -> None:
        """Write what is still queued, and release the session's lock."""
        self._is_closing = True
        self._wake.set()
        self._thread.join(_SECONDS_TO_FINISH)
        self._lock_file.close()

    def _loop(self) -> None:
        is_last = False
        while not is_last:
            self._wake.wait(_POLL_SECONDS)
            self._wake.clear()
            is_last = self._is_closing
            while self._tasks:
                self._attempt(self._tasks.popleft())
            self._flush()
            self._attempt(self._scan_mailbox)

    def _flush(self) -> None:
        with self._mutex:
            rows_by_file = {name: list(queue) for name, queue in self._rows.items()}
            files, self._files = self._files, {}
            for queue in self._rows.values():
                queue.clear()
        for name, rows in rows_by_file.items():
            if rows and not self._attempt(mailbox.append, self.folder / name, rows):
                with self._mutex:
                    self._rows[name] = deque([*rows, *self._rows[name]], _MOST_UNWRITTEN_ROWS)
        for name in sorted(files, key=lambda name: name.startswith(mailbox.REPLIES)):
            path = self.folder / name
            if not self._attempt(mailbox.write, path, dump(files[name])):
                with self._mutex:
                    self._files = {name: files[name]} | self._files
            elif path.parent.name == mailbox.REPLIES:
                self._attempt((self.folder / mailbox.TAKEN / path.name).unlink, missing_ok=True)

    def _scan_mailbox(self) -> None:
        """Update `requests`, and touch the lock file as a heartbeat.

        A request's age is measured against that file, so on the disk's clock alone: its sender's clock may differ.
        """
        with os.scandir(self.folder / mailbox.REQUESTS) as entries:
            paths = sorted(Path(entry) for entry in entries if entry.name.endswith(".json") and entry.is_file())
        now = time.monotonic()
        if paths or now - self._last_heartbeat > mailbox.PULSE_SECONDS:
            self._last_heartbeat = now
            os.utime(self.folder / mailbox.LOCK)
        known = {(request.name, request.mtime): request for request in self.requests}
        requests = []
        for path in paths:
            with suppress(OSError):
                mtime = path.stat().st_mtime
                if (path.name, mtime) in known:
                    requests.append(known[path.name, mtime])
                    continue
                age = (self.folder / mailbox.LOCK).stat().st_mtime - mtime
                body = mailbox.read(path)
                if body or age > _SECONDS_TO_BE_WRITTEN:
                    requests.append(PendingRequest(path.name, body, now - max(age, 0), mtime))
        self.requests = requests

    def _attempt(self, function: Callable[..., object], *args: object, **kwargs: object) -> bool:
        """Call a function, and return whether it worked. Each kind of error is printed once."""
        try:
            function(*args, **kwargs)
        except Exception as error:
            kind = type(error).__name__ + str(getattr(error, "errno", ""))
            if kind not in self._reported_errors:
                self._reported_errors += kind
                print_notice(
                    f"The session's files in {self.folder} could not be updated ({error}). Training continues."
                )
            return False
        return True


def print_notice(text: str) -> None:
    """Print a line in the run's output. This never raises, although the output may be on a disk that is full."""
    with suppress(OSError, ValueError):
        print(f"[dex-isaac-mcp] {text}", flush=True)


def _move_earlier_session_aside(folder: Path) -> None:
    """Keep an earlier session in the same place readable, as live-1, live-2 and so on."""
    if is_locked(folder / mailbox.LOCK):
        raise WrongStateError(f"another env is being steered in {folder.parent}", "Give each env its own session_dir.")
    if (folder / mailbox.LOCK).exists():
        candidates = (folder.with_name(f"{folder.name}-{number}") for number in count(1))
        folder.rename(next(path for path in candidates if not path.exists()))
