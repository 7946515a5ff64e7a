"""Where a daemon lives: its socket, and beside that its lock and the folder of its log."""

import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dex_isaac_mcp.core.files import is_locked, take_lock
from dex_isaac_mcp.errors import LimitError, StartError

_LONGEST = 103  # Linux allows 107 bytes, and macOS 103.
_WATCH_SECONDS = 0.5
_SECONDS_TO_END = 5


def run_folder(path: Path) -> Path:
    """The folder of the daemon whose socket is at `path`."""
    return path.with_name(path.name + ".run")


def log_path(path: Path) -> Path:
    """Where the daemon's output goes."""
    return run_folder(path) / "output.log"


def refusal_path(path: Path) -> Path:
    """Where a daemon that refuses to start leaves the error, as JSON, for whoever started it."""
    return run_folder(path) / "refusal.json"


def starting_path(path: Path) -> Path:
    """Where a start says which call asked for it. The daemon removes it once it is up."""
    return run_folder(path) / "starting.json"


def loaded_path(path: Path) -> Path:
    """Where a daemon says what it has loaded, so that a reload can start another like it."""
    return run_folder(path) / "loaded.json"


def log_tail(path: Path, lines: int = 25) -> str:
    """The end of the log of the last daemon at this socket, under a heading; nothing if there is none."""
    try:
        with log_path(path).open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 6000))
            tail = log.read().decode(errors="replace").splitlines()[-lines:]
    except OSError:
        return ""
    return "\n".join([f"End of {log_path(path)}:", *tail])


@contextmanager
def _short(path: Path) -> Iterator[str]:
    """A name for `path` that fits in a socket address. A deep folder is reached through a temporary symbolic link."""
    if len(os.fsencode(path)) <= _LONGEST:
        yield str(path)
        return
    import tempfile

    with tempfile.TemporaryDirectory(prefix="", dir="/tmp") as folder:
        link = Path(folder, "d")
        link.symlink_to(path.parent)
        if len(os.fsencode(link / path.name)) > _LONGEST:
            message = f"the socket's file name {path.name!r} is too long: a socket path has at most 107 bytes"
            raise LimitError(message, "Set ISAAC_MCP_SOCKET to a shorter name.")
        yield str(link / path.name)


def connect(path: Path, timeout: float | None) -> socket.socket:
    """Connect to the daemon's socket, however deep its folder is."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(timeout)
        with _short(path) as name:
            connection.connect(name)
    except BaseException:
        connection.close()
        raise
    return connection


def is_claimed(path: Path) -> bool:
    """Whether a daemon holds this socket, whether it is loading, serving or stopping."""
    return is_locked(_lock_path(path))


def _lock_path(path: Path) -> Path:
    return run_folder(path) / "daemon.lock"


class Claim:
    """The right to serve at a path. It is taken before the robot loads, and held until the process ends."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._withdrawn = threading.Event()
        if path.exists() and not path.is_socket():
            raise StartError(f"{path} exists and is not a socket", "Move it, or choose another socket path.")
        run_folder(path).mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = _lock_path(path).open("ab")
        if not take_lock(self._lock.fileno()) or self._answers():
            self.release()
            hint = "Use that one, stop it with `dex-isaac sim down`, or choose another --socket."
            raise StartError(f"a daemon is already running on {path}", hint)
        path.unlink(missing_ok=True)
        self._held = _lock_path(path), os.fstat(self._lock.fileno())

    def _answers(self) -> bool:
        try:
            connect(self.path, 1).close()
        except (FileNotFoundError, ConnectionRefusedError):
            return False
        return True

    def listen(self) -> socket.socket:
        """Create the socket, for its owner alone, and listen on it."""
        if self._is_lost():
            raise StartError(f"{run_folder(self.path)} was deleted while the daemon started", "Call sim_up again.")
        listener = socket.socket(socket.AF_UNIX)
        with _short(self.path) as name:
            listener.bind(name)
        self.path.chmod(0o600)
        self._held = self.path, self.path.stat()
        listener.listen(socket.SOMAXCONN)
        return listener

    def release(self) -> None:
        """Let another daemon claim the path."""
        self._lock.close()

    def withdraw(self) -> None:
        """Remove the socket. Only a clean exit does this, so a socket that refuses connections marks a dead daemon."""
        self._withdrawn.set()
        if self._held[0] == self.path and not self._is_lost():  # If it was deleted, the path may be another's now.
            self.path.unlink(missing_ok=True)

    def end_process_when_lost(self) -> None:
        """From now on, end this process once nobody can reach it, as when the folder of its socket is deleted."""
        threading.Thread(target=self._watch, name="claim", daemon=True).start()

    def _watch(self) -> None:
        while not self._withdrawn.wait(_WATCH_SECONDS):
            if self._is_lost() and not self._withdrawn.is_set():
                with suppress(OSError):
                    os.write(2, os.fsencode(f"Ending, because {self._held[0]} was deleted.\n"))
                os.kill(os.getpid(), signal.SIGTERM)
                time.sleep(_SECONDS_TO_END)
                os._exit(1)  # The main thread hangs, and sim_down can no longer find this process.

    def _is_lost(self) -> bool:
        """Whether the socket, or before there is one the lock, is no longer the file that this process made."""
        path, made = self._held
        try:
            return not os.path.samestat(path.stat(), made)
        except OSError as error:
            return isinstance(error, FileNotFoundError | NotADirectoryError)
