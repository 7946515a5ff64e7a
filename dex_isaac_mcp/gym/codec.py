"""Encodes values as bytes and decodes them, bit for bit, without pickle.

A message is the length of a JSON header, the header, and then the raw bytes of the arrays and other values that JSON
cannot hold. docs/reference/formats.md gives the format.
"""

import json
import math
import operator
import struct
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import short_repr
from dex_isaac_mcp.gym.errors import BadSettingError

MEDIA_TYPE = "application/vnd.dex-isaac.values"

_LENGTH = struct.Struct("<I")
_FLOAT = struct.Struct("<d")
_JSON_TYPES = frozenset((bool, int, str, type(None)))
_NUMPY_TYPES = (np.ndarray, np.number, np.bool_, np.datetime64)
_SEQUENCE_TYPES = (list, tuple)
_FLAT_KINDS = "biufcmMSU"  # The dtype kinds whose bytes are the whole value.
_to_text = json.JSONEncoder(allow_nan=False, check_circular=False, separators=(",", ":")).encode
_from_text = json.JSONDecoder().raw_decode


def encode(value: Any, lenient: bool = False) -> bytes:
    """Encode a value. One of an unsupported type is refused, or if `lenient` is sent as its repr, with a warning."""
    blobs: list[bytes] = []
    text = _to_text(_to_node(value, blobs, lenient, limits.JSON_DEPTH)).encode()
    return b"".join((_LENGTH.pack(len(text)), text, *blobs))


def decode(data: bytes) -> Any:
    """Decode the result of `encode`. Raise `BadSettingError` for any other bytes."""
    try:
        end = _LENGTH.size + _LENGTH.unpack_from(data)[0]
        reader = _Reader(data, end)
        value = reader.read(_from_text(data[_LENGTH.size : end].decode())[0])
        if reader.offset != len(data):
            raise ValueError("its length is wrong")
    except (ValueError, TypeError, OverflowError, RecursionError, SyntaxError, struct.error) as error:
        hint = "Send it with dex_isaac_mcp.gym.GymMCPClient."
        raise BadSettingError(f"the message body cannot be decoded: {short_repr(str(error), 200)}", hint) from None
    return value


def as_array(value: Any) -> Any:
    """Convert a value to a numpy array, even a tensor that is on a GPU."""
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def _to_node(value: Any, blobs: list[bytes], lenient: bool, depth: int) -> Any:
    """Return a value's node in the header, and append its raw bytes to `blobs`. `depth` is the nesting left."""
    kind = type(value)
    if kind in _JSON_TYPES or (kind is float and math.isfinite(value)):
        return value
    if isinstance(value, _NUMPY_TYPES) and value.dtype.kind in _FLAT_KINDS and kind.__name__ != "MaskedArray":
        blobs.append(value.tobytes())
        name = value.dtype.str
        return {"array": [name, value.shape]} if isinstance(value, np.ndarray) else {"scalar": name}
    depth -= 1
    if depth:
        if isinstance(value, _SEQUENCE_TYPES):
            items = [item if type(item) in _JSON_TYPES else _to_node(item, blobs, lenient, depth) for item in value]
            return items if isinstance(value, list) else {"tuple": items}
        if kind is dict or isinstance(value, Mapping):
            return {"dict": [[_to_node(part, blobs, lenient, depth) for part in pair] for pair in value.items()]}
        if isinstance(value, np.ndarray) and value.dtype == object:
            return {"objects": [value.shape, _to_node([*value.flat], blobs, lenient, depth + 1)]}
        if hasattr(value, "__array__") and not isinstance(value, np.ndarray | np.generic):
            return _to_node(as_array(value), blobs, lenient, depth)
    if isinstance(value, float):
        blobs.append(_FLOAT.pack(value))
        return {"float": None}
    if isinstance(value, bytes | bytearray):
        blobs.append(bytes(value))
        return {"bytes": len(value)}
    if isinstance(value, int | str):
        return value
    if lenient:
        return {"repr": [kind.__name__, short_repr(value, limits.TEXT_CHARACTERS)]}
    what = f"a {kind.__name__}" if depth else f"a value nested over {limits.JSON_DEPTH} deep"
    raise BadSettingError(f"{what} cannot be sent", "Use numbers, text, bytes, arrays, lists, tuples and dicts.")


class _Reader:
    """Rebuilds values from a header's nodes. Each raw byte is used once, so a small body cannot claim much memory."""

    def __init__(self, data: bytes, offset: int) -> None:
        self._data = data
        self.offset = offset

    def read(self, node: Any) -> Any:
        if type(node) is list:
            return [self.read(item) if type(item) in (list, dict) else item for item in node]
        if type(node) is not dict:
            return node
        ((tag, content),) = node.items()
        match tag:
            case "array":
                return self._array(*content)
            case "tuple":
                return tuple(self.read(content))
            case "dict":
                return dict(self.read(content))
            case "scalar":
                return self._array(content, [])[()]
            case "float":
                return _FLOAT.unpack(self._take(_FLOAT.size))[0]
            case "bytes":
                return bytes(self._take(content))
            case "objects":
                shape, items = content
                return np.fromiter(self.read(items), object).reshape(shape)
            case "repr":
                kind, text = content
                warnings.warn(f"A value of the type {kind} cannot be sent exactly, and arrives as text.", stacklevel=1)
                return text
        raise ValueError(f"{tag} is not a known tag")

    def _array(self, name: str, shape: list[int]) -> Any:
        dtype = np.dtype(name)
        if dtype.kind not in _FLAT_KINDS or not dtype.itemsize or len(shape) > 64:
            raise ValueError(f"an array of {name} in that shape is not supported")
        byte_count = dtype.itemsize * math.prod(map(operator.index, shape))
        return np.ndarray(shape, dtype, self._take(byte_count)).copy()

    def _take(self, count: int) -> memoryview:
        if not 0 <= count <= len(self._data) - self.offset:
            raise ValueError("it is cut short")
        self.offset += count
        return memoryview(self._data)[self.offset - count : self.offset]
