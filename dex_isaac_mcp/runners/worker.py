"""The host's end of a worker. `worker_process` is the other end.

The request and the reply are pickled, so each side has the other's typed value. Both ends are this package, and the
bytes pass only through an unnamed file and a pipe: no pickle that someone else wrote is ever read.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Protocol, TypeVar

from dex_isaac_mcp.errors import InternalError, ProtocolError
from dex_isaac_mcp.runners.base import Tick
from dex_isaac_mcp.runners.worker_request import WorkerRequest
from dex_isaac_mcp.settings import LAUNCH, Settings

Result = TypeVar("Result")

PROGRESS = "progress: "  # A line of a worker's standard error that begins so says what it is doing.

_LONGEST_SECONDS = 600


class RunWorker(Protocol):
    """`run_worker` with the settings and the progress of one call, as `Context.run_worker` is."""

    def __call__(self, request: WorkerRequest[Result]) -> Result: ...


def run_worker(settings: Settings, tick: Tick, request: WorkerRequest[Result], python: str = sys.executable) -> Result:
    """Run a request in a new process, and give its result or raise its error.

    Args:
        tick: Called about ten times a second with what the worker is doing. If it raises, the worker is killed.
    """
    command = [python, str(LAUNCH), "runners.worker_process"]
    output, log = _communicate(command, settings, tick, pickle.dumps(request, protocol=4), request.activity)
    try:
        result: Result
        result, error = pickle.loads(output)
    except (EOFError, pickle.UnpicklingError):
        message = f"a worker process failed while {request.activity}"
        raise InternalError(message, "Its output is below.", log[-3000:]) from None
    if error:
        raise ProtocolError.from_json(error)
    return result


def _communicate(
    command: list[str], settings: Settings, tick: Tick, request: bytes, activity: str
) -> tuple[bytes, str]:
    """Give the process's standard output and its standard error."""
    env, deadline = {**os.environ, **settings.daemon_env()}, time.monotonic() + _LONGEST_SECONDS
    with ExitStack() as opened:
        # Not a pipe: `communicate` does not go on writing after it has timed out.
        request_file = opened.enter_context(tempfile.TemporaryFile())
        request_file.write(request)
        request_file.seek(0)
        log_path = Path(opened.enter_context(tempfile.NamedTemporaryFile()).name)
        log_writer = opened.enter_context(log_path.open("ab"))
        log_reader = opened.enter_context(log_path.open(errors="replace"))
        lines: list[str] = []
        process = opened.enter_context(
            subprocess.Popen(command, env=env, stdin=request_file, stdout=subprocess.PIPE, stderr=log_writer)
        )
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    output, _ = process.communicate(timeout=0.1)
                    return output, "".join(lines) + log_reader.read()
                lines += log_reader.readlines()
                reports = (line.removeprefix(PROGRESS).strip() for line in reversed(lines) if line.startswith(PROGRESS))
                tick(next(reports, activity))
                if time.monotonic() > deadline:
                    message = f"a worker process was stopped after {_LONGEST_SECONDS} s of {activity}"
                    raise InternalError(message, "Try again when the machine is less busy.")
        finally:
            process.kill()
