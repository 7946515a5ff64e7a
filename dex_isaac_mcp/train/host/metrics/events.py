"""The scalars in TensorBoard's Event messages. The numbers are those of the fields in its .proto files."""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from dex_isaac_mcp.train.host.metrics.series import Series, add_point

_FLOAT = struct.Struct("<f")
# By a tensor's dtype: how its content is packed, and the field that holds its value otherwise.
_DTYPES = {1: ("<f", 5), 2: ("<d", 6), 3: ("<i", 7), 9: ("<q", 10), 10: ("<?", 11), 19: ("<e", 13)}


@dataclass
class Scalars:
    """What one file holds. `foreign` are the tags of other plugins, which name the plugin only the first time."""

    pieces: dict[str, list[Series]] = field(default_factory=dict)
    foreign: set[str] = field(default_factory=set)
    unreadable: int = 0

    def add(self, records: Iterable[bytes]) -> None:
        """Nearly every record is a time, a step, bytes that depend on the tag alone, and a float: the quick path."""
        known: dict[bytes, list[Series]] = {}
        float_at = _FLOAT.unpack_from
        for data in records:
            step, at, pieces = 0, 9, None
            if len(data) > 20 and data[0] == 9:
                if data[9] == 16:
                    shift, at = 0, 10
                    while (byte := data[at]) > 127 and at < 18:
                        step, shift, at = step | (byte & 127) << shift, shift + 7, at + 1
                    step, at = step | byte << shift, at + 1
                pieces = known.get(data[at:-4])  # A negative step is longer than that, and matches nothing.
            if pieces is None:
                if (tag := self._add_any(data)) and data[0] == 9 and data[at] == 42:
                    known[data[at:-4]] = self.pieces[tag]
                continue
            (value,), piece = float_at(data, len(data) - 4), pieces[-1]
            if value - value == 0 and step >= piece.steps[-1]:
                piece.steps.append(step)
                piece.values.append(value)
            else:
                add_point(pieces, step, value)

    def _add_any(self, data: bytes) -> str | None:
        """Returns the tag, where the record ends in its only value as a plain float."""
        try:
            event = dict(_fields(data))
            step = _signed(event.get(2, b"\0"))
            values = [dict(_fields(value)) for number, value in _fields(event.get(5, b"")) if number == 1]
            for value in values:
                tag = value.get(1, b"").decode(errors="replace")
                plugin = dict(_fields(dict(_fields(value.get(9, b""))).get(1, b""))).get(1)
                if plugin not in (None, b"scalars"):
                    self.foreign.add(tag)
                number = _FLOAT.unpack(value[2])[0] if 2 in value else _tensor(value.get(8, b""))
                if number is not None and (2 in value or tag not in self.foreign):
                    add_point(self.pieces.setdefault(tag, []), step, number)
        except (IndexError, KeyError, struct.error):
            self.unreadable += 1
            return None
        is_plain = len(values) == 1 and list(values[0]) == [1, 2] and list(event)[-1] == 5 and len(data) > 20
        return tag if is_plain else None


def _tensor(data: bytes) -> float | None:
    """Its value, where it is one number."""
    tensor = dict(_fields(data))
    sizes = [dict(_fields(dimension)).get(1) for number, dimension in _fields(tensor.get(2, b"")) if number == 2]
    dtype = _signed(tensor.get(1, b"\0"))
    if dtype not in _DTYPES or any(size != b"\1" for size in sizes):
        return None
    packing, listed = _DTYPES[dtype]
    if tensor.get(4):
        return float(struct.unpack(packing, tensor[4])[0])
    if listed not in tensor:
        return 0.0
    if dtype in (1, 2):
        return float(struct.unpack(packing, tensor[listed])[0])
    whole = _signed(tensor[listed])
    return float(struct.unpack(packing, struct.pack("<H", whole))[0] if dtype == 19 else whole)


def _fields(data: bytes) -> Iterator[tuple[int, bytes]]:
    """The number and the raw bytes of each field of a message."""
    at = 0
    while at < len(data):
        key, at = _varint(data, at)
        if key & 7 == 0:
            end = _varint(data, at)[1]
        elif key & 7 == 2:
            length, at = _varint(data, at)
            end = at + length
        else:
            end = at + {1: 8, 5: 4}[key & 7]
        if end > len(data):
            raise IndexError(end)
        yield key >> 3, data[at:end]
        at = end


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := data[at]) > 127 and shift < 63:
        value, shift, at = value | (byte & 127) << shift, shift + 7, at + 1
    return value | byte << shift, at + 1


def _signed(raw: bytes) -> int:
    return (_varint(raw, 0)[0] + 2**63) % 2**64 - 2**63
