"""The files through which a training run and those who steer it talk. docs/reference/formats.md describes them.

Only the run writes in a session's folder, but for `requests/` and `notes/`. A request is taken by renaming it, and
withdrawn by deleting it. One of the two fails, so a request that was withdrawn is never applied.
"""

import getpass
import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import BadFileError, NotFoundError

FORMAT_VERSION = 1
FOLDER, OPENING = "live", "steering.json"
SESSION, STATUS, KNOBS, KEPT, LOCK = "session.json", "status.json", "knobs.json", "interventions.json", "run.lock"
PLAN = "curriculum.json"
METRICS, EVENTS = "metrics.jsonl", "events.jsonl"
REQUESTS, TAKEN, REPLIES, NOTES, CHECKPOINTS, MEDIA = "requests", "taken", "replies", "notes", "checkpoints", "media"
CHECKPOINT, PROGRESS = "checkpoint.json", "progress"
CHANGES = ("set", "add_reward", "call", "stage", "rollback", "undo")  # The kinds of event that change a run.
PULSE_SECONDS = 2

Record = dict[str, Any]

_BLOCK = 2**16


def new_id() -> str:
    """They sort by time."""
    return f"{time.time_ns() // 1000}-{os.urandom(3).hex()}"


def boot_id() -> str | None:
    """Processes that share it share their file locks, also across containers."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return None


def sender() -> str:
    with suppress(KeyError, OSError):
        return f"{getpass.getuser()}@{os.uname().nodename}"
    return os.uname().nodename


def is_session(folder: Path) -> bool:
    return os.path.isfile(folder / SESSION) and os.path.isfile(folder / LOCK)  # noqa: PTH113 (Path's raises on a long name)


def write(path: Path, values: Mapping[str, Any]) -> None:
    """A reader sees all of it or nothing, and whatever a kill leaves behind is not named .json."""
    text = json.dumps({"version": FORMAT_VERSION, **values}, indent=1, allow_nan=False)
    partial = path.with_name(f".{os.urandom(4).hex()}.tmp")
    try:
        partial.write_text(text + "\n", encoding="utf-8")
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def read(path: Path) -> Record:
    """Empty where it is absent, or is no JSON object."""
    with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, RecursionError):
        with path.open("rb") as file:
            values = json.loads(file.read(limits.LINE_BYTES))
        return values if isinstance(values, dict) else {}
    return {}


def append(path: Path, rows: list[Record]) -> None:
    """All the rows, or on a full disk none."""
    text = "".join(json.dumps(row, allow_nan=False) + "\n" for row in rows).encode()
    with path.open("ab", buffering=0) as file:
        end = file.tell()
        if file.write(text) < len(text):
            file.truncate(end)
            raise OSError(f"the disk of {path} is full")


def rows_backwards(path: Path) -> Iterator[Record]:
    """The newest first. A line that is cut short or damaged is passed over."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        place, rest = file.seek(0, os.SEEK_END), b""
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
    """By name, oldest first."""
    found = {path.parent.name: read(path) for path in folder.glob(f"{CHECKPOINTS}/[!.]*/{CHECKPOINT}")}
    return dict(sorted(((name, each) for name, each in found.items() if each), key=lambda pair: pair[1]["time"]))


def interventions(session_dir: Path) -> list[Record]:
    """Those that no rollback has undone, in order."""
    folder = session_dir if is_session(session_dir) else session_dir / FOLDER
    if not is_session(folder):
        raise NotFoundError(f"{session_dir} has no live session", "Give the session_dir of the run to replay.")
    if not (kept := read(folder / KEPT)).get("interventions"):
        raise NotFoundError(f"{folder} has no intervention to replay", "Leave `replay` out.")
    require_known(kept, folder / KEPT)
    return list(kept["interventions"])


def require_known(record: Record, path: Path) -> None:
    if record.get("version", FORMAT_VERSION) not in range(1, FORMAT_VERSION + 1):
        raise BadFileError(f"{path} is from a later release", "Upgrade dex-isaac-mcp.")


def post(folder: Path, request: Mapping[str, Any]) -> str:
    name = f"{new_id()}.json"
    write(folder / REQUESTS / name, request)
    return name


def withdraw(folder: Path, name: str) -> bool:
    """False where the run has taken it."""
    try:
        (folder / REQUESTS / name).unlink()
    except FileNotFoundError:
        return False
    return True


def take(folder: Path, name: str) -> Record | None:
    """The request as it is now. None where its sender has withdrawn it."""
    try:
        return read((folder / REQUESTS / name).rename(folder / TAKEN / name))
    except OSError:
        return None


State = Literal["starting", "running", "paused", "stalled", "finished", "stopped", "failed", "dead"]
ALIVE = ("starting", "running", "paused", "stalled")
