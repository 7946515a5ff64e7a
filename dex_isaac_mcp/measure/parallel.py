"""Shares trials between processes, where that saves time. The results are the same either way."""

import os
import pickle
import select
import signal
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TypeVar

from dex_isaac_mcp.errors import InternalError
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig

Job = TypeVar("Job")
Result = TypeVar("Result")

_WORTH_SECONDS = 0.04  # A fork takes a few milliseconds.
_MOST_PROCESSES = 8
_POLL_SECONDS = 0.01


def parallel_map(
    rig: Rig, work: Callable[[Job, Progress], Result], jobs: Sequence[Job], progress: Progress
) -> list[Result]:
    """`work` must leave the rig as it found it. Each job counts as one in `progress`."""

    def here(job: Job) -> Result:
        result = work(job, progress.aside())
        progress.add()
        return result

    began = time.perf_counter()
    first, rest = [here(job) for job in jobs[:1]], jobs[1:]
    count = min(_cores(), len(rest), int((time.perf_counter() - began) * len(rest) / _WORTH_SECONDS))
    is_filmed = rig.observer and rig.observer.steps_to_next()
    if count < 2 or is_filmed or not rig.engine.forks:
        return first + [here(job) for job in rest]
    with ExitStack() as children:
        try:
            pipes = [_fork(work, rest[share::count], children) for share in range(1, count)]
        except OSError:  # No more processes or memory are to be had.
            children.close()
            return first + [here(job) for job in rest]
        shares = [[here(job) for job in rest[::count]]]
        for pipe in pipes:
            shares.append(_collect(pipe, progress))
            progress.add(len(shares[-1]))
    return first + [shares[index % count][index // count] for index in range(len(rest))]


def _cores() -> int:
    """One where forking a process that has threads is not safe, as on macOS."""
    return min(len(os.sched_getaffinity(0)), _MOST_PROCESSES) if hasattr(os, "sched_getaffinity") else 1


def _fork(work: Callable[[Job, Progress], Result], jobs: Sequence[Job], children: ExitStack) -> int:
    reading, writing = os.pipe()
    children.callback(os.close, reading)
    parent = os.getpid()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # The child touches nothing of the other threads.
            child = os.fork()
        if not child:
            _serve(work, jobs, writing, parent)
    finally:
        os.close(writing)
    children.callback(os.waitpid, child, 0)
    children.callback(os.kill, child, signal.SIGKILL)
    return reading


def _serve(work: Callable[[Job, Progress], Result], jobs: Sequence[Job], pipe: int, parent: int) -> None:
    """The child holds none of the daemon's sockets or locks, and ends with it."""

    def checkpoint(_: Progress) -> None:
        if os.getppid() != parent:
            os._exit(1)

    try:
        os.closerange(3, pipe)
        os.closerange(pipe + 1, os.sysconf("SC_OPEN_MAX"))
        try:
            outcome: object = [work(job, Progress(checkpoint)) for job in jobs]
        except Exception as error:
            outcome = error
        with os.fdopen(pipe, "wb") as file:
            pickle.dump(outcome, file)
    finally:
        os._exit(0)


def _collect(pipe: int, progress: Progress) -> list[Result]:
    waiting = select.poll()
    waiting.register(pipe)
    while not waiting.poll(_POLL_SECONDS * 1000):
        progress.add(0)
    try:
        with os.fdopen(pipe, "rb", closefd=False) as file:
            outcome: list[Result] | Exception = pickle.load(file)
    except (EOFError, pickle.UnpicklingError):
        raise InternalError("a process that shared the work died", "Check the free memory, and try again.") from None
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
