"""How far a long command has come."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Progress:
    """Counts the work of one command, and gives its caller the chance to cancel.

    `checkpoint` is called at each `add`, which should be every few milliseconds of work. It raises to cancel.

    Attributes:
        done: How much is done, usually in physics steps.
        total: How much is expected, in the same unit.
        message: What is being done, such as "stepping".
    """

    def __init__(self, checkpoint: Callable[["Progress"], None] = lambda _: None) -> None:
        self.done = 0
        self.total = 0
        self.message = ""
        self._checkpoint = checkpoint

    def expect(self, total: int, message: str) -> None:
        """Say how much work there is in all, and what it is."""
        self.total, self.message = total, message

    def add(self, amount: int = 1) -> None:
        """Count finished work. This raises if the command has been cancelled."""
        self.done += amount
        self._checkpoint(self)

    def uncounted(self) -> "Progress":
        """Make a `Progress` for work that was not foreseen. That work can be cancelled, but does not count here."""
        return Progress(lambda _: self._checkpoint(self))

    @contextmanager
    def following_log(self) -> Iterator[None]:
        """Follow work of unknown length: each INFO line that this thread logs counts as 1, and becomes the message."""
        handler = _LogSteps(self)
        log = logging.getLogger("dex_isaac_mcp")
        log.addHandler(handler)
        try:
            yield
        finally:
            log.removeHandler(handler)

    @contextmanager
    def stage(self, amount: int) -> Iterator[None]:
        """Count the work inside as exactly `amount` when it is over, even if it finishes early."""
        end = self.done + amount
        yield
        self.done = end


class _LogSteps(logging.Handler):
    def __init__(self, progress: Progress) -> None:
        super().__init__()
        self._progress = progress
        self._thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread and record.levelno == logging.INFO:
            self._progress.expect(self._progress.done + 2, record.getMessage())
            self._progress.add()
