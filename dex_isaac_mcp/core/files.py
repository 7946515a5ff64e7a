"""Atomic writes and file locks, for files that several processes share."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_write(path: Path, *, partial_suffix: str | None = None, make_folder: bool = True) -> Iterator[Path]:
    """Give a temporary path to write, and rename it to `path` afterwards. A reader sees the whole file or none of it.

    Args:
        partial_suffix: The temporary file's suffix. By default it is that of `path`, since USD, numpy and Pillow
            choose their format by it. Give another where a reader takes every file with that suffix.
        make_folder: Whether to create the folder if it is missing.
    """
    if make_folder:
        path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(4).hex()}.partial{partial_suffix or path.suffix.lower()}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def try_lock(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool:
    """Lock an open file without waiting. Returns False if another process holds the lock."""
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def take_lock(descriptor: int) -> bool:
    """Lock an open file as `try_lock` does, but outlast `is_locked`, which holds the lock for an instant."""
    for _ in range(10):
        if try_lock(descriptor):
            return True
        time.sleep(0.01)
    return False


def is_locked(path: Path) -> bool:
    """Whether some process holds an exclusive lock on this file."""
    try:
        with path.open("rb") as lock:
            return not try_lock(lock.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


@contextmanager
def file_lock(path: Path) -> Iterator[None]:
    """Wait for an exclusive lock on this file, and hold it for the block."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
