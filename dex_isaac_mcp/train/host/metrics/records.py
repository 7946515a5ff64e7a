"""Reads TFRecord framing: each record is a length, its checksum, the data, and the data's checksum."""

import re
import struct
from collections.abc import Iterator
from typing import BinaryIO

_HEADER = struct.Struct("<QI")
_CHECKSUM = struct.Struct("<I")
_CHUNK = 1 << 20
_LONGEST = 1 << 31
_MAY_BE_HEADER = re.compile(rb"(?s)(?=[^\0].{3}\0{4}|\0(?!\0{3}).{3}\0{4})")  # A length from 1 to 2**32 - 1.


class RecordReader:
    """Yields the data of each sound record from `offset` on, and then moves `offset` past the last one.

    Damaged bytes are skipped. A last record that is cut short is left for the next read.

    Attributes:
        damaged: The offset at which each skipped part begins.
        ends_damaged: Whether the file ends in damage that no sound record follows. `offset` is then where that begins.
    """

    def __init__(self, file: BinaryIO, offset: int) -> None:
        self._file = file
        self.offset = offset
        self.damaged: list[int] = []
        self.ends_damaged = False

    def __iter__(self) -> Iterator[bytes]:
        """This is the hot loop of reading metrics, so it keeps to local names and literal sizes.

        A header is 12 bytes, and the checksum after the data is 4.
        """
        from google_crc32c import value as crc32c  # Only a call that reads new events pays for the import.

        checksum_at = _CHECKSUM.unpack_from
        length_of_header: dict[bytes, int] = {}
        buffer = b""
        buffer_offset = self.offset
        at = 0
        needed = 12
        damage_offset = None  # Where the damage began, until a sound record follows.
        self._file.seek(buffer_offset)
        while more := self._file.read(max(_CHUNK, min(needed, 64 * _CHUNK))):
            buffer = buffer[at:] + more
            buffer_offset += at
            at = 0
            size = len(buffer)
            needed = 12
            while at + 12 <= size:
                header = buffer[at : at + 12]
                length = length_of_header.get(header)
                if length is None:
                    length, checksum = _HEADER.unpack(header)
                    if length > _LONGEST or _masked(crc32c(header[:8])) != checksum:
                        if damage_offset is None:
                            damage_offset = buffer_offset + at
                        candidate = _MAY_BE_HEADER.search(buffer, at + 1)
                        at = candidate.start() if candidate else max(at + 1, size - 7)
                        continue
                    length_of_header[header] = length
                end = at + 12 + length
                if end + 4 > size:
                    needed = length
                    break
                data = buffer[at + 12 : end]
                crc = crc32c(data)
                if ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF != checksum_at(buffer, end)[0]:  # `_masked`.
                    # A record that was cut, with more written after it, hides the next header inside itself.
                    if damage_offset is None:
                        damage_offset = buffer_offset + at
                    at += 12
                    continue
                if damage_offset is not None:
                    self.damaged.append(damage_offset)
                    damage_offset = None
                at = end + 4
                yield data
        self.offset = buffer_offset + at if damage_offset is None else damage_offset
        self.ends_damaged = damage_offset is not None


def _masked(crc: int) -> int:
    """Turn a CRC-32C into the form that TFRecord stores."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
