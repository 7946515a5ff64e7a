"""The files through which a training run and those who steer it talk. docs/reference/formats.md describes them.

Only the run writes in a session's folder, except in `requests/` and `notes/`. The run takes a request by renaming it,
and its sender withdraws it by deleting it. Only one of the two can succeed, so a withdrawn request is never applied.
"""

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.errors import BadFileError, NotFoundError

FORMAT_VERSION = 1

# In a run's folder.
FOLDER = "live"
STEERING = "steering.json"
# In a session's folder: its files, and then its folders.
SESSION = "session.json"
STATUS = "status.json"
KNOBS = "knobs.json"
INTERVENTIONS = "interventions.json"
CURRICULUM = "curriculum.json"
METRICS = "metrics.jsonl"
EVENTS = "events.jsonl"
LOCK = "run.lock"
REQUESTS = "requests"
TAKEN = "taken"
REPLIES = "replies"
NOTES = "notes"
CHECKPOINTS = "checkpoints"
MEDIA = "media"
PROGRESS = "progress"  # In MEDIA.
# In a checkpoint's folder.
CHECKPOINT = "checkpoint.json"

State = Literal["starting", "running", "paused", "stalled", "finished", "stopped", "failed", "dead"]
ALIVE = ("starting", "running", "paused", "stalled")
CHANGES = ("set", "add_reward", "call", "stage", "rollback", "undo")  # The kinds of event that change a run.
PULSE_SECONDS = 2

Record = dict[str, Any]

_BLOCK = 2**16
_front_end = ContextVar("front_end", default="")


def new_id() -> str:
    """A unique name for a request or a note. Such names sort by time."""
    return f"{time.time_ns() // 1000}-{os.urandom(3).hex()}"


def boot_id() -> str | None:
    """The id of the running kernel. Processes with the same id see each other's file locks, also across containers."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return None


def sender() -> str:
    """Who is making a request, as `user@host`, and then any front end that `sending_through` has named."""
    import getpass  # Every CLI call imports this module, and few need this.

    user = ""
    with suppress(KeyError, OSError):
        user = f"{getpass.getuser()}@"
    return f"{user}{os.uname().nodename}{_front_end.get()}"


@contextmanager
def sending_through(front_end: str) -> Iterator[None]:
    """Tell this thread's requests from those of an agent that runs as the same user."""
    token = _front_end.set(f" ({front_end})")
    try:
        yield
    finally:
        _front_end.reset(token)


def is_session(folder: Path) -> bool:
    """Whether a folder holds a live session, running or ended."""
    return os.path.isfile(folder / SESSION) and os.path.isfile(folder / LOCK)  # noqa: PTH113 (Path's raises on a long name)


def write(path: Path, values: Mapping[str, Any]) -> None:
    """Write a record atomically, with the format's version. A file that a kill leaves half written is not a .json."""
    text = json.dumps({"version": FORMAT_VERSION, **values}, indent=1, allow_nan=False)
    with atomic_write(path, partial_suffix=".tmp", make_folder=False) as partial:
        partial.write_text(text + "\n", encoding="utf-8")


def read(path: Path) -> Record:
    """Read a record. It is empty if the file is missing, or does not hold a JSON object."""
    with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, RecursionError):
        with path.open("rb") as file:
            values = json.loads(file.read(limits.LINE_BYTES))
        return values if isinstance(values, dict) else {}
    return {}


def append(path: Path, rows: list[Record]) -> None:
    """Append rows to a JSON Lines file. On a full disk, none of them is written."""
    text = "".join(json.dumps(row, allow_nan=False) + "\n" for row in rows).encode()
    with path.open("ab", buffering=0) as file:
        end = file.tell()
        if file.write(text) < len(text):
            file.truncate(end)
            raise OSError(f"the disk of {path} is full")


def rows_backwards(path: Path) -> Iterator[Record]:
    """The rows of a JSON Lines file, newest first. A line that is cut short or damaged is skipped."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        place = file.seek(0, os.SEEK_END)
        rest = b""
        while place:
            size = min(place, _BLOCK)
            place = file.seek(place - size)
            lines = (file.read(size) + rest).split(b"\n")
            rest = lines.pop(0) if place else b""
            for line in reversed(lines):
                try:
                    row = json.loads(line)
                except (ValueError, RecursionError):
                    continue
                if isinstance(row, dict):
                    yield row


def checkpoints(folder: Path) -> dict[str, Record]:
    """The records of a session's checkpoints, by name, oldest first."""
    found = {path.parent.name: read(path) for path in folder.glob(f"{CHECKPOINTS}/[!.]*/{CHECKPOINT}")}
    readable = [(name, record) for name, record in found.items() if record]
    return dict(sorted(readable, key=lambda pair: pair[1]["time"]))


def interventions(session_dir: Path) -> list[Record]:
    """The changes that were made to a run and that no rollback has undone, in order."""
    folder = session_dir if is_session(session_dir) else session_dir / FOLDER
    if not is_session(folder):
        raise NotFoundError(f"{session_dir} has no live session", "Give the session_dir of the run to replay.")
    kept = read(folder / INTERVENTIONS)
    if not kept.get("interventions"):
        raise NotFoundError(f"{folder} has no intervention to replay", "Leave `replay` out.")
    require_known(kept, folder / INTERVENTIONS)
    return list(kept["interventions"])


def require_known(record: Record, path: Path) -> None:
    """Raise `BadFileError` if a record has a version that this release cannot read."""
    if record.get("version", FORMAT_VERSION) not in range(1, FORMAT_VERSION + 1):
        raise BadFileError(f"{path} is from a later release", "Upgrade dex-isaac-mcp.")


def post(folder: Path, request: Mapping[str, Any]) -> str:
    """Put a request in a session's mailbox, and return its file name."""
    name = f"{new_id()}.json"
    write(folder / REQUESTS / name, request)
    return name


def withdraw(folder: Path, name: str) -> bool:
    """Take back a request. Returns False if the run has already taken it."""
    try:
        (folder / REQUESTS / name).unlink()
    except FileNotFoundError:
        return False
    return True


def take(folder: Path, name: str) -> Record | None:
    """Take a request, as the run does. Returns None if its sender has withdrawn it."""
    try:
        return read((folder / REQUESTS / name).rename(folder / TAKEN / name))
    except OSError:
        return None
