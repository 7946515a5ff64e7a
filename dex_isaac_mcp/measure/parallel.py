"""Shares trials between forked processes where that saves time. The results are the same either way."""

import multiprocessing
import os
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from multiprocessing.connection import Connection
from typing import TypeVar

from dex_isaac_mcp.errors import InternalError
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig

Job = TypeVar("Job")
Result = TypeVar("Result")

_LEAST_SECONDS_PER_PROCESS = 0.04  # A fork takes a few milliseconds, so less work than this is not worth one.
_MOST_PROCESSES = 8
_POLL_SECONDS = 0.01

# `multiprocessing` leaks four descriptors at each fork that fails, so after one failure no more are tried.
_fork_has_failed = False


def parallel_map(
    rig: Rig, work: Callable[[Job, Progress], Result], jobs: Sequence[Job], progress: Progress, are_long: bool = False
) -> list[Result]:
    """Run `work` on each job, and return the results in the jobs' order.

    The first job runs in this process, and its duration decides how many processes share the rest.

    Args:
        work: It must leave the rig as it found it.
        progress: Each job adds one to it.
        are_long: Whether every job is known to be worth a process. Then none is run first to find out.
    """
    global _fork_has_failed

    def run_here(share: Sequence[Job]) -> list[Result]:
        results = []
        for job in share:
            results.append(work(job, progress.uncounted()))
            progress.add()
        return results

    began = time.perf_counter()
    first = [] if are_long else run_here(jobs[:1])
    rest = jobs[len(first) :]
    seconds_left = (time.perf_counter() - began) * len(rest)
    worthwhile = len(rest) if are_long else int(seconds_left / _LEAST_SECONDS_PER_PROCESS)
    processes = min(_usable_cores(), len(rest), worthwhile)
    is_recording = rig.observer and rig.observer.steps_to_next()
    if processes < 2 or is_recording or not rig.engine.forks or _fork_has_failed:
        return first + run_here(rest)
    with ExitStack() as cleanup:
        try:
            receivers = [_start_child(work, rest[share::processes], cleanup) for share in range(1, processes)]
        except OSError:  # The system has no more processes or memory to give.
            _fork_has_failed = True
            cleanup.close()
            return first + run_here(rest)
        shares = [run_here(rest[::processes])]
        for receiver in receivers:
            shares.append(_receive_results(receiver, progress))
            progress.add(len(shares[-1]))
    return first + [shares[index % processes][index // processes] for index in range(len(rest))]


def _usable_cores() -> int:
    """This is 1 where it is not safe to fork a process that has threads, as on macOS."""
    return min(len(os.sched_getaffinity(0)), _MOST_PROCESSES) if hasattr(os, "sched_getaffinity") else 1


def _start_child(work: Callable[[Job, Progress], Result], jobs: Sequence[Job], cleanup: ExitStack) -> Connection:
    """Fork a process for these jobs, and return the connection that its results arrive on. `cleanup` kills it."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    cleanup.enter_context(receiver)
    child = context.Process(target=_run_in_child, args=(work, jobs, sender, os.getpid()))
    with sender, warnings.catch_warnings():
        # Python warns of forking a process that has threads. The child uses nothing that those threads own.
        warnings.simplefilter("ignore", DeprecationWarning)
        child.start()
    cleanup.callback(child.close)
    cleanup.callback(child.join)
    cleanup.callback(child.kill)
    return receiver


def _run_in_child(
    work: Callable[[Job, Progress], Result], jobs: Sequence[Job], sender: Connection, parent_pid: int
) -> None:
    """Send the jobs' results, or the exception that one of them raised."""

    def exit_if_orphaned(_: Progress) -> None:
        if os.getppid() != parent_pid:
            os._exit(1)

    # The child must not keep the daemon's sockets open, or its locks held.
    os.closerange(3, sender.fileno())
    os.closerange(sender.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
    outcome: list[Result] | Exception
    try:
        outcome = [work(job, Progress(exit_if_orphaned)) for job in jobs]
    except Exception as error:
        outcome = error
    sender.send(outcome)


def _receive_results(receiver: Connection, progress: Progress) -> list[Result]:
    while not receiver.poll(_POLL_SECONDS):
        progress.add(0)  # This raises if the call has been cancelled.
    try:
        outcome: list[Result] | Exception = receiver.recv()
    except (EOFError, OSError):
        message = "a process that was running part of this test died"
        raise InternalError(message, "Check the free memory, and try again.") from None
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
