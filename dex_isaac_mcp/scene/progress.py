"""How far a long command has come."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Progress:
    """`checkpoint` is called every few milliseconds of work, and raises to cancel."""

    def __init__(self, checkpoint: Callable[["Progress"], None] = lambda _: None) -> None:
        self.done, self.total, self.message = 0, 0, ""
        self._checkpoint = checkpoint

    def expect(self, total: int, message: str) -> None:
        self.total, self.message = total, message

    def add(self, amount: int = 1) -> None:
        self.done += amount
        self._checkpoint(self)

    def aside(self) -> "Progress":
        """For work that could not be foreseen: it can be cancelled, and does not count."""
        return Progress(lambda _: self._checkpoint(self))

    @contextmanager
    def following_log(self) -> Iterator[None]:
        """For work of unknown length: each line that this thread logs is one more step, and says what is going on."""
        handler, log = _LogSteps(self), logging.getLogger("dex_isaac_mcp")
        log.addHandler(handler)
        try:
            yield
        finally:
            log.removeHandler(handler)

    @contextmanager
    def stage(self, amount: int) -> Iterator[None]:
        """Counts as `amount` when it is over, also if it ends early."""
        end = self.done + amount
        yield
        self.done = end


class _LogSteps(logging.Handler):
    def __init__(self, progress: Progress) -> None:
        super().__init__()
        self._progress, self._thread = progress, threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread and record.levelno == logging.INFO:
            self._progress.expect(self._progress.done + 2, record.getMessage())
            self._progress.add()
