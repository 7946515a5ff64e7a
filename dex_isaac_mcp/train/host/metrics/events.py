"""Decodes the scalars in TensorBoard's Event messages, which are protocol buffers."""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from dex_isaac_mcp.train.host.metrics.series import Series, add_point

# The numbers of the fields in TensorBoard's .proto files, as MESSAGE_FIELD.
_EVENT_STEP = 2
_EVENT_SUMMARY = 5
_SUMMARY_VALUE = 1
_VALUE_TAG = 1
_VALUE_FLOAT = 2
_VALUE_TENSOR = 8
_VALUE_METADATA = 9
_METADATA_PLUGIN = 1
_PLUGIN_NAME = 1
_TENSOR_DTYPE = 1
_TENSOR_SHAPE = 2
_TENSOR_CONTENT = 4
_SHAPE_DIMENSION = 2
_DIMENSION_SIZE = 1

# By a tensor's dtype: how its content is packed, and the field that holds its value otherwise.
_DTYPES = {1: ("<f", 5), 2: ("<d", 6), 3: ("<i", 7), 9: ("<q", 10), 10: ("<?", 11), 19: ("<e", 13)}
_FLOAT = struct.Struct("<f")

# Protocol buffers' wire types.
_VARINT = 0
_LENGTH_DELIMITED = 2
_FIXED_SIZES = {1: 8, 5: 4}


@dataclass
class Scalars:
    """The scalars in one event file.

    Attributes:
        pieces: By tag. A new piece begins wherever the step goes back.
        foreign: The tags of other plugins than the scalars'. A tag names its plugin only in its first event.
        unreadable: How many records were not Event messages.
    """

    pieces: dict[str, list[Series]] = field(default_factory=dict)
    foreign: set[str] = field(default_factory=set)
    unreadable: int = 0

    def add(self, records: Iterable[bytes]) -> None:
        """Decode records and append their points.

        Nearly every record is a time, a step, bytes that depend on the tag alone, and a float. Once a tag has been
        decoded in full, this hot loop knows it by those bytes. Its literals are the bytes that begin a field: 9 for
        the time, which takes 9 bytes in all, 16 for the step, and 42 for the summary.
        """
        pieces_by_bytes: dict[bytes, list[Series]] = {}
        float_at = _FLOAT.unpack_from
        for data in records:
            step = 0
            at = 9
            pieces = None
            if len(data) > 20 and data[0] == 9:
                if data[9] == 16:  # The step is a varint. A step of 0 is not written.
                    shift = 0
                    at = 10
                    while (byte := data[at]) > 127 and at < 18:
                        step |= (byte & 127) << shift
                        shift += 7
                        at += 1
                    step |= byte << shift
                    at += 1
                pieces = pieces_by_bytes.get(data[at:-4])  # A negative step is longer than that, and matches nothing.
            if pieces is None:
                tag = self._add_any_record(data)
                if tag and data[0] == 9 and data[at] == 42:
                    pieces_by_bytes[data[at:-4]] = self.pieces[tag]
                continue
            (value,) = float_at(data, len(data) - 4)
            piece = pieces[-1]
            if value - value == 0 and step >= piece.steps[-1]:  # The first test is `isfinite` without a call.
                piece.steps.append(step)
                piece.values.append(value)
            else:
                add_point(pieces, step, value)

    def _add_any_record(self, data: bytes) -> str | None:
        """Decode a record in full. Give its tag if it ends in its only value, as a plain float."""
        tag = None
        try:
            event = dict(_fields(data))
            step = _signed(event.get(_EVENT_STEP, b"\0"))
            values = _repeated(event.get(_EVENT_SUMMARY, b""), _SUMMARY_VALUE)
            for value in values:
                tag = value.get(_VALUE_TAG, b"").decode(errors="replace")
                self._add_value(tag, step, value)
        except (IndexError, KeyError, struct.error):
            self.unreadable += 1
            return None
        is_one_float = len(values) == 1 and list(values[0]) == [_VALUE_TAG, _VALUE_FLOAT]
        return tag if is_one_float and list(event)[-1] == _EVENT_SUMMARY and len(data) > 20 else None

    def _add_value(self, tag: str, step: int, value: dict[int, bytes]) -> None:
        metadata = dict(_fields(value.get(_VALUE_METADATA, b"")))
        plugin = dict(_fields(metadata.get(_METADATA_PLUGIN, b"")))
        if plugin.get(_PLUGIN_NAME) not in (None, b"scalars"):
            self.foreign.add(tag)
        if _VALUE_FLOAT in value:
            (number,) = _FLOAT.unpack(value[_VALUE_FLOAT])
        else:
            number = _tensor_value(value.get(_VALUE_TENSOR, b""))
            if number is None or tag in self.foreign:
                return
        add_point(self.pieces.setdefault(tag, []), step, number)


def _tensor_value(data: bytes) -> float | None:
    """Give a tensor's value, if it is one number."""
    tensor = dict(_fields(data))
    dimensions = _repeated(tensor.get(_TENSOR_SHAPE, b""), _SHAPE_DIMENSION)
    dtype = _signed(tensor.get(_TENSOR_DTYPE, b"\0"))
    if dtype not in _DTYPES or any(dimension.get(_DIMENSION_SIZE) != b"\1" for dimension in dimensions):
        return None
    packing, value_field = _DTYPES[dtype]
    if tensor.get(_TENSOR_CONTENT):
        return float(struct.unpack(packing, tensor[_TENSOR_CONTENT])[0])
    if value_field not in tensor:
        return 0.0
    if packing in ("<f", "<d"):
        return float(struct.unpack(packing, tensor[value_field])[0])
    integer = _signed(tensor[value_field])
    if packing == "<e":  # A half-precision float is stored as the integer that has its bits.
        return float(struct.unpack(packing, struct.pack("<H", integer))[0])
    return float(integer)


def _repeated(data: bytes, wanted: int) -> list[dict[int, bytes]]:
    """Decode each occurrence of a repeated field that holds messages."""
    return [dict(_fields(content)) for number, content in _fields(data) if number == wanted]


def _fields(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Give the number and the raw bytes of each field of a message."""
    at = 0
    while at < len(data):
        key, at = _varint(data, at)
        wire_type = key & 7
        if wire_type == _VARINT:
            end = _varint(data, at)[1]
        elif wire_type == _LENGTH_DELIMITED:
            length, at = _varint(data, at)
            end = at + length
        else:
            end = at + _FIXED_SIZES[wire_type]
        if end > len(data):
            raise IndexError(end)
        yield key >> 3, data[at:end]
        at = end


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Give the unsigned integer that begins at an offset, and the offset after it."""
    value = shift = 0
    while (byte := data[at]) > 127 and shift < 63:
        value |= (byte & 127) << shift
        shift += 7
        at += 1
    return value | byte << shift, at + 1


def _signed(raw: bytes) -> int:
    """Read a varint as a signed 64-bit integer."""
    return (_varint(raw, 0)[0] + 2**63) % 2**64 - 2**63
