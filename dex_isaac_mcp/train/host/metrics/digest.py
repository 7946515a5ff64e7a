"""Keeps on disk what has been read of one metrics file, so that the next process reads only what is new.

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
from dex_isaac_mcp.train.host.metrics.records import RecordReader
from dex_isaac_mcp.train.host.metrics.series import Series

FORMAT_VERSION = 1
_SAMPLE_BYTES = 4096


@dataclass
class Digest:
    """What has been read of one file. The names of its fields are keys of the stored JSON.

    Attributes:
        offset: How many bytes have been read.
        seen: The file's size and time when it was read, as `size_and_time` gives them.
        mark: A checksum of the first and last bytes that were read. It tells a file that grew from a replaced one.
        damaged: The offset of each damaged part that was skipped.
        ends_damaged: Whether there is damage at `offset` that no sound record follows.
    """

    scalars: Scalars = field(default_factory=Scalars)
    offset: int = 0
    seen: list[int] = field(default_factory=list)
    mark: int = 0
    damaged: list[int] = field(default_factory=list)
    ends_damaged: bool = False

    def problems(self) -> list[str]:
        """Say what is wrong with the file. Each text continues a sentence that begins with the file's name."""
        offsets = [*self.damaged, self.offset] if self.ends_damaged else self.damaged
        problems = []
        if offsets:
            problems.append(f"is corrupt at byte {offsets[0]:,}, so {len(offsets)} damaged part(s) were skipped")
        if self.scalars.unreadable:
            problems.append(f"has {self.scalars.unreadable} record(s) that are not TensorBoard events")
        return problems

    def is_cut(self) -> bool:
        """Whether the file ends in the middle of a record."""
        return self.offset < self.seen[0] and not self.ends_damaged

    def save(self, path: Path) -> None:
        """Write the digest. A failure is ignored, because a cache that cannot be written only costs time."""
        by_tag = self.scalars.pieces
        header = {
            **vars(self),
            "version": [FORMAT_VERSION, sys.byteorder],
            "scalars": {tag: [(len(piece), piece.non_finite) for piece in pieces] for tag, pieces in by_tag.items()},
            "foreign": sorted(self.scalars.foreign),
            "unreadable": self.scalars.unreadable,
        }
        with suppress(OSError), atomic_write(path) as partial, partial.open("wb") as file:
            file.write(json.dumps(header).encode() + b"\n")
            for pieces in by_tag.values():
                for piece in pieces:
                    file.write(piece.steps)
                    file.write(piece.values)

    @classmethod
    def load(cls, path: Path) -> "Digest":
        """Read a digest. Give an empty one where the file is missing, damaged or of another format."""
        with suppress(OSError, ValueError, EOFError, KeyError, TypeError, AttributeError), path.open("rb") as file:
            header = json.loads(file.readline())
            if header.pop("version") == [FORMAT_VERSION, sys.byteorder]:
                by_tag = {}
                for tag, shapes in header.pop("scalars").items():
                    by_tag[tag] = [_read_piece(file, length, non_finite) for length, non_finite in shapes]
                scalars = Scalars(by_tag, set(header.pop("foreign")), header.pop("unreadable"))
                return cls(scalars, **header)
        return cls()


def cache_path(source: Path | str, cache: Path) -> Path:
    """Give the path of the digest of a file, or of a run on W&B."""
    return cache / "metrics" / hashlib.sha256(os.fsencode(source)).hexdigest()[:24]


def size_and_time(path: Path) -> list[int]:
    """Give a file's size in bytes, and the time at which it was written in nanoseconds."""
    stat = path.stat()
    return [stat.st_size, stat.st_mtime_ns]


def read_events(path: Path, cache: Path) -> Digest:
    """Bring the digest of a TensorBoard event file up to date, and give it."""
    digest_path = cache_path(path, cache)
    digest = Digest.load(digest_path)
    current = size_and_time(path)
    if digest.seen == current:
        return digest
    with path.open("rb") as file:
        has_grown = bool(digest.seen) and current[0] > digest.seen[0]
        if not has_grown or _sample_checksum(file, digest.offset) != digest.mark:
            digest = Digest()
        reader = RecordReader(file, digest.offset)
        digest.scalars.add(reader)
        digest.seen = current
        digest.offset = reader.offset
        digest.damaged += reader.damaged
        digest.ends_damaged = reader.ends_damaged
        digest.mark = _sample_checksum(file, digest.offset)
    digest.save(digest_path)
    return digest


def _sample_checksum(file: BinaryIO, offset: int) -> int:
    length = min(offset, _SAMPLE_BYTES)
    return zlib.crc32(os.pread(file.fileno(), length, 0) + os.pread(file.fileno(), length, offset - length))


def _read_piece(file: BinaryIO, length: int, non_finite: list[int]) -> Series:
    piece = Series(non_finite=non_finite)
    piece.steps.fromfile(file, length)
    piece.values.fromfile(file, length)
    return piece
