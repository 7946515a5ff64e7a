"""A session's files, on a thread of their own, so that a slow or full disk never holds up the training."""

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
    """`posted` is on this process's monotonic clock, and `stamp` on the disk's."""

    name: str
    request: Record
    posted: float
    stamp: float


class SessionWriter:
    """What cannot be written is kept, and tried again. `letters` are the requests that wait, oldest first."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.letters = folder, list[PendingRequest]()
        _set_aside(folder)
        for name in (mailbox.REQUESTS, mailbox.TAKEN, mailbox.REPLIES, mailbox.NOTES):
            (folder / name).mkdir(0o755, parents=True, exist_ok=True)  # Who can post a request can run code here.
        self._lock = (folder / mailbox.LOCK).open("wb")
        with suppress(OSError):  # Some cluster disks have no locks; the pulse then stands in.
            try_lock(self._lock.fileno())
        self._rows = {name: deque[Record](maxlen=_MOST_UNWRITTEN_ROWS) for name in (mailbox.METRICS, mailbox.EVENTS)}
        self._files: dict[str, Record] = {}
        self._chores: deque[Callable[[], None]] = deque()
        self._guard, self._wake = threading.Lock(), threading.Event()
        self._is_closing, self._pulse, self._complaint = False, 0.0, ""
        self._thread = threading.Thread(target=self._work, name="dex-isaac-live", daemon=True)
        self._thread.start()

    def append(self, name: str, row: Record) -> None:
        with self._guard:
            self._rows[name].append(row)

    def replace(self, name: str, values: Record) -> None:
        """Files are written in the order of these calls, after the rows that were appended before; replies go last.

        Only the last of several for one name is encoded, so `values` must not change afterwards.
        """
        with self._guard:
            self._files.pop(name, None)
            self._files[name] = values

    def reply(self, name: str, values: Record) -> None:
        self.replace(f"{mailbox.REPLIES}/{name}", values)
        self._wake.set()

    def later(self, chore: Callable[[], None]) -> None:
        self._chores.append(chore)
        self._wake.set()

    def close(self) -> None:
        self._is_closing = True
        self._wake.set()
        self._thread.join(_SECONDS_TO_FINISH)
        self._lock.close()

    def _work(self) -> None:
        is_last = False
        while not is_last:
            self._wake.wait(_POLL_SECONDS)
            self._wake.clear()
            is_last = self._is_closing
            while self._chores:
                self._tried(self._chores.popleft())
            self._flush()
            self._tried(self._collect)

    def _flush(self) -> None:
        with self._guard:
            rows, files, self._files = {name: list(queue) for name, queue in self._rows.items()}, self._files, {}
            for queue in self._rows.values():
                queue.clear()
        for name, some in rows.items():
            if some and not self._tried(mailbox.append, self.folder / name, some):
                with self._guard:
                    self._rows[name] = deque([*some, *self._rows[name]], _MOST_UNWRITTEN_ROWS)
        for name, values in sorted(files.items(), key=lambda file: file[0].startswith(mailbox.REPLIES)):
            if not self._tried(mailbox.write, path := self.folder / name, dump(values)):
                with self._guard:
                    self._files = {name: values} | self._files
            elif path.parent.name == mailbox.REPLIES:
                self._tried((self.folder / mailbox.TAKEN / path.name).unlink, True)

    def _collect(self) -> None:
        """A request's age is read off the disk's clock alone: the sender's machine may have another time."""
        with os.scandir(self.folder / mailbox.REQUESTS) as entries:
            paths = sorted(Path(each) for each in entries if each.name.endswith(".json") and each.is_file())
        known, now, letters = {(each.name, each.stamp): each for each in self.letters}, time.monotonic(), []
        if paths or now - self._pulse > mailbox.PULSE_SECONDS:
            self._pulse = now
            os.utime(self.folder / mailbox.LOCK)
        for path in paths:
            with suppress(OSError):
                if (path.name, stamp := path.stat().st_mtime) in known:
                    letters.append(known[path.name, stamp])
                    continue
                age = (self.folder / mailbox.LOCK).stat().st_mtime - stamp
                if (request := mailbox.read(path)) or age > _SECONDS_TO_BE_WRITTEN:
                    letters.append(PendingRequest(path.name, request, now - max(age, 0), stamp))
        self.letters = letters

    def _tried(self, work: Callable[..., object], *args: object) -> bool:
        try:
            work(*args)
        except Exception as error:
            if (complaint := type(error).__name__ + str(getattr(error, "errno", ""))) not in self._complaint:
                self._complaint += complaint
                say(f"The files in {self.folder} cannot be kept up ({error}). Training goes on.")
            return False
        return True


def say(text: str) -> None:
    """The output may be on the disk that is full."""
    with suppress(OSError, ValueError):
        print(f"[dex-isaac-mcp] {text}", flush=True)


def _set_aside(folder: Path) -> None:
    """An earlier session in the same place stays readable, as live-1, live-2 and so on."""
    if is_locked(folder / mailbox.LOCK):
        raise WrongStateError(f"another env is being steered in {folder.parent}", "Give each its own session_dir.")
    if (folder / mailbox.LOCK).exists():
        folder.rename(next(path for n in count(1) if not (path := folder.with_name(f"{folder.name}-{n}")).exists()))
