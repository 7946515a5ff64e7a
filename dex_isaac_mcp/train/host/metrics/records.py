"""TFRecord framing: a length, its checksum, the data, and its checksum."""

import re
import struct
from collections.abc import Callable, Iterator
from functools import cache
from typing import BinaryIO

_HEADER, _CHECKSUM = struct.Struct("<QI"), struct.Struct("<I")
_CHUNK = 1 << 20
_LONGEST = 1 << 31
_MAY_BE_HEADER = re.compile(rb"(?s)(?=[^\0].{3}\0{4}|\0(?!\0{3}).{3}\0{4})")


@cache
def _crc32c() -> Callable[[bytes], int]:
    try:
        import google_crc32c
    except ImportError:  # Installed with --no-deps.
        table = list(range(256))
        for _ in range(8):
            table = [entry >> 1 ^ 0x82F63B78 * (entry & 1) for entry in table]

        def slowly(data: bytes) -> int:
            crc = 0xFFFFFFFF
            for byte in data:
                crc = table[(crc ^ byte) & 255] ^ crc >> 8
            return crc ^ 0xFFFFFFFF

        return slowly
    return google_crc32c.value  # type: ignore[no-any-return]


class Records:
    """Yields the data of each sound record from `offset` on, and moves `offset` past it.

    A damaged stretch is skipped, and its offset noted. A last record that is cut short is left for the next read.
    """

    def __init__(self, file: BinaryIO, offset: int) -> None:
        self._file, self.offset = file, offset
        self.damaged: list[int] = []
        self.ends_damaged = False

    def __iter__(self) -> Iterator[bytes]:
        crc32c, checksum_at = _crc32c(), _CHECKSUM.unpack_from
        lengths: dict[bytes, int] = {}
        buffer, at, base, needed = b"", 0, self.offset, 12
        lost = None  # Where sense was lost, until a sound record follows.
        self._file.seek(base)
        while more := self._file.read(max(_CHUNK, min(needed, 64 * _CHUNK))):
            buffer, base, at = buffer[at:] + more, base + at, 0
            size, needed = len(buffer), 12
            while at + 12 <= size:
                header = buffer[at : at + 12]
                length = lengths.get(header)
                if length is None:
                    length, checksum = _HEADER.unpack(header)
                    if length > _LONGEST or _masked(crc32c(header[:8])) != checksum:
                        lost = base + at if lost is None else lost
                        found = _MAY_BE_HEADER.search(buffer, at + 1)
                        at = found.start() if found else max(at + 1, size - 7)
                        continue
                    lengths[header] = length
                end = at + 12 + length
                if end + 4 > size:
                    needed = length
                    break
                data = buffer[at + 12 : end]
                crc = crc32c(data)
                if ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF != checksum_at(buffer, end)[0]:
                    # A record that was cut, with more written after it, hides the next header inside itself.
                    lost, at = base + at if lost is None else lost, at + 12
                    continue
                if lost is not None:
                    self.damaged.append(lost)
                    lost = None
                at = end + 4
                yield data
        self.offset = base + at if lost is None else lost
        self.ends_damaged = lost is not None


def _masked(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
