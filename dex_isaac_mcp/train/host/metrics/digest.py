"""What has been read of one file so far, kept on disk so that the next process reads only what is new.

The format is a line of JSON, then for each piece in its order the steps and the values as native 8-byte arrays.
"""

import hashlib
import json
import os
import sys
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.train.host.metrics.events import Scalars
from dex_isaac_mcp.train.host.metrics.records import Records
from dex_isaac_mcp.train.host.metrics.series import Series

FORMAT_VERSION = 1
_SAMPLE_BYTES = 4096


@dataclass
class Digest:
    """`seen` is the file's size and time when it was read. `mark` tells a file that grew from one that was replaced."""

    scalars: Scalars = field(default_factory=Scalars)
    offset: int = 0
    seen: list[int] = field(default_factory=list)
    mark: int = 0
    damaged: list[int] = field(default_factory=list)
    ends_damaged: bool = False

    def problems(self) -> list[str]:
        places = [*self.damaged, *[self.offset] * self.ends_damaged]
        found = [f"is corrupt at byte {places[0]:,}; {len(places)} damaged stretch(es) skipped"] if places else []
        return found + [f"has {self.scalars.unreadable} record(s) that are no events"] * bool(self.scalars.unreadable)

    def is_cut(self) -> bool:
        return self.offset < self.seen[0] and not self.ends_damaged

    def save(self, path: Path) -> None:
        """A cache that cannot be written only costs time."""
        pieces = self.scalars.pieces
        head = {
            **vars(self),
            "version": [FORMAT_VERSION, sys.byteorder],
            "scalars": {tag: [(len(piece), piece.odd) for piece in each] for tag, each in pieces.items()},
            "foreign": sorted(self.scalars.foreign),
            "unreadable": self.scalars.unreadable,
        }
        with suppress(OSError), atomic_write(path) as partial, partial.open("wb") as file:
            file.write(json.dumps(head).encode() + b"\n")
            file.writelines(part for each in pieces.values() for p in each for part in (p.steps, p.values))

    @classmethod
    def load(cls, path: Path) -> "Digest":
        """An empty one, where there is none that is whole."""
        with suppress(OSError, ValueError, EOFError, KeyError, TypeError, AttributeError), path.open("rb") as file:
            head = json.loads(file.readline())
            if head.pop("version") == [FORMAT_VERSION, sys.byteorder]:
                pieces = {tag: [_piece(file, *each) for each in shapes] for tag, shapes in head.pop("scalars").items()}
                return cls(Scalars(pieces, set(head.pop("foreign")), head.pop("unreadable")), **head)
        return cls()


def cache_path(source: Path | str, cache: Path) -> Path:
    return cache / "metrics" / hashlib.sha256(os.fsencode(source)).hexdigest()[:24]


def size_and_time(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


def read_events(path: Path, cache: Path) -> Digest:
    digest, now = Digest.load(kept := cache_path(path, cache)), size_and_time(path)
    if digest.seen == now:
        return digest
    with path.open("rb") as file:
        if not digest.seen or now[0] <= digest.seen[0] or _mark(file, digest.offset) != digest.mark:
            digest = Digest()
        digest.scalars.add(records := Records(file, digest.offset))
        digest.offset, digest.ends_damaged, digest.seen = records.offset, records.ends_damaged, now
        digest.damaged += records.damaged
        digest.mark = _mark(file, digest.offset)
    digest.save(kept)
    return digest


def _mark(file: BinaryIO, offset: int) -> int:
    length = min(offset, _SAMPLE_BYTES)
    return zlib.crc32(os.pread(file.fileno(), length, 0) + os.pread(file.fileno(), length, offset - length))


def _piece(file: BinaryIO, length: int, odd: list[int]) -> Series:
    piece = Series(odd=odd)
    piece.steps.fromfile(file, length)
    piece.values.fromfile(file, length)
    return piece
