"""Sharing jobs between forked processes."""

import os
import time
from types import SimpleNamespace

import psutil
import pytest

from dex_isaac_mcp.errors import CancelledError, DivergedError, InternalError
from dex_isaac_mcp.measure import parallel
from dex_isaac_mcp.scene.progress import Progress

RIG = SimpleNamespace(observer=None, engine=SimpleNamespace(forks=True))


@pytest.fixture(autouse=True)
def two_processes(monkeypatch):
    """Any work is worth a fork, and none may leave a child behind."""
    monkeypatch.setattr(parallel, "_usable_cores", lambda: 2)
    monkeypatch.setattr(parallel, "_LEAST_SECONDS_PER_PROCESS", 1e-12)
    monkeypatch.setattr(parallel, "_fork_has_failed", False)
    children = set(psutil.Process().children())
    yield
    assert set(psutil.Process().children()) <= children


def run(in_child, progress=None):
    """Of five jobs, the child gets the third and the fifth."""
    parent = os.getpid()

    def work(job, _):
        return job if os.getpid() == parent else in_child(job)

    return parallel.parallel_map(RIG, work, range(5), progress or Progress())


def test_results_keep_their_order_and_no_descriptor_leaks():
    progress, descriptors = Progress(), psutil.Process().num_fds()
    assert run(lambda job: -job, progress) == [0, 1, -2, 3, -4]
    assert (progress.done, psutil.Process().num_fds()) == (5, descriptors)


def test_a_child_holds_none_of_its_parents_files(tmp_path):
    with (tmp_path / "lock").open("w") as file:
        assert run(lambda _: os.path.lexists(f"/dev/fd/{file.fileno()}"))[2] is False


def test_a_childs_error_is_raised_and_its_death_is_reported():
    def diverge(_):
        raise DivergedError("it blew up", "Reset.")

    with pytest.raises(DivergedError, match="it blew up"):
        run(diverge)
    with pytest.raises(InternalError, match="died"):
        run(lambda _: os._exit(1))


def test_cancelling_kills_the_child():
    checks = iter(range(10))

    def checkpoint(_):
        if next(checks, None) is None:
            raise CancelledError("cancelled", "")

    with pytest.raises(CancelledError):
        run(lambda _: time.sleep(600), Progress(checkpoint))


def test_after_a_fork_fails_the_work_is_done_here_and_none_is_tried_again(monkeypatch):
    attempts = []

    def refuse():
        attempts.append(1)
        raise BlockingIOError

    monkeypatch.setattr(os, "fork", refuse)
    assert run(lambda job: -job) == run(lambda job: -job) == [0, 1, 2, 3, 4]
    assert len(attempts) == 1
