"""What a handler that runs in the host needs of its call: progress, cancelling, and workers."""

import time
from typing import TypeVar

from dex_isaac_mcp.errors import CancelledError
from dex_isaac_mcp.protocol.frames import ProgressReport
from dex_isaac_mcp.runners.base import poll_delay
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.worker_request import WorkerRequest

Result = TypeVar("Result")

_REPORT_SECONDS = 0.25


class Context:
    """The clock of one call. It reports progress in seconds, out of `timeout` where there is one."""

    after_cancel = "A job that had been submitted goes on."

    def __init__(self, call: Call, timeout: float | None = None) -> None:
        self.call = call
        self.settings = call.settings
        self._timeout = timeout
        self._began = self._reported = time.monotonic()

    @property
    def elapsed(self) -> float:
        """Seconds since the call began."""
        return time.monotonic() - self._began

    def tick(self, doing: str) -> None:
        """Report what the call is doing, and raise `CancelledError` if the caller has cancelled it."""
        if self.call.cancel.is_set():
            raise CancelledError("the call was cancelled", self.after_cancel)
        if self.call.on_progress and time.monotonic() - self._reported > _REPORT_SECONDS:
            self._reported = time.monotonic()
            self.call.on_progress(
                ProgressReport(round(self.elapsed, 2), self._timeout, self.progress_message(doing)[:120])
            )

    def progress_message(self, doing: str) -> str:
        """The progress message for what the call is doing."""
        return doing or "waiting"

    def pause(self, doing: str, runner: str) -> bool:
        """Sleep between two polls of a job on this runner. Returns False, without sleeping, once the time is up."""
        left = (self._timeout or 0) - self.elapsed
        if left <= 0:
            return False
        self.tick(doing)
        shortest, longest = (0.5, 10) if runner == "slurm" else (0.1, 2)  # Slurm's controller is shared.
        self.call.cancel.wait(min(poll_delay(self.elapsed, shortest, longest), left))
        return True

    def run_worker(self, request: WorkerRequest[Result]) -> Result:
        """Run a request in a worker process, with this call's progress and cancelling."""
        from dex_isaac_mcp.runners.worker import run_worker  # Few calls need what it imports.

        return run_worker(self.settings, self.tick, request)
