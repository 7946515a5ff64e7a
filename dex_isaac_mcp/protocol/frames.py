"""Encodes and decodes the messages on the daemon's socket, each of which is one line of JSON."""

import json
import math
import os
from typing import Any, NamedTuple

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import BadRequestError, LimitError, did_you_mean, short_repr

RequestId = int | float | str | None

_FORM = 'Send one JSON object a line, as {"id": 1, "cmd": "step", "args": {"n": 60}}.'
_KEYS = frozenset(("id", "cmd", "args", "progress", "load_id"))


class ProgressReport(NamedTuple):
    """How far a long call has come. `total` is None where it is not known."""

    done: float
    total: float | None
    message: str


def to_json_value(value: Any) -> Any:
    """Turn a path or a numpy value into one that JSON can hold. It is a `default` for `json.dumps`."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{short_repr(value)} is not a JSON value")


_to_text = json.JSONEncoder(allow_nan=False, separators=(",", ":"), default=to_json_value).encode


def encode(message: dict[str, Any]) -> bytes:
    """A message as a line, with its newline."""
    return _to_text(message).encode() + b"\n"


def too_long() -> LimitError:
    """The error for a line that is over the limit."""
    return LimitError(f"the line is over the limit of {limits.LINE_BYTES // 2**20} MiB", "Send a smaller request.")


def decode(line: bytes) -> tuple[RequestId, dict[str, Any]]:
    """A line's id and message. A fault that is found after this can be answered under that id."""
    try:
        message = json.loads(line)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise BadRequestError(f"the line is not JSON ({error})", _FORM) from None
    if not isinstance(message, dict):
        raise BadRequestError("the line is not a JSON object", _FORM)
    request_id = message.get("id")
    if isinstance(request_id, list | dict) or (isinstance(request_id, float) and not math.isfinite(request_id)):
        raise BadRequestError("the id must be a finite number or text", _FORM)
    if isinstance(request_id, str) and len(request_id) > limits.TEXT_CHARACTERS:
        raise LimitError(f"the id is over the limit of {limits.TEXT_CHARACTERS:,} characters", "Use a shorter one.")
    return request_id, message


def unpack(message: dict[str, Any]) -> tuple[str, dict[str, Any], bool]:
    """A request's command name, its arguments, and whether it wants progress."""
    if not _KEYS.issuperset(message):
        key = next(key for key in message if key not in _KEYS)
        raise BadRequestError(f"unknown key {short_repr(key)} in the request", did_you_mean(key, _KEYS) + _FORM)
    name, args, progress = message.get("cmd"), message.get("args"), message.get("progress", False)
    if not isinstance(name, str):
        raise BadRequestError("'cmd' must be the name of a command", _FORM)
    if args is not None and not isinstance(args, dict):
        raise BadRequestError("'args' must be an object", _FORM)
    if not isinstance(progress, bool):
        raise BadRequestError("'progress' must be true or false", _FORM)
    if not isinstance(message.get("load_id", ""), str):
        raise BadRequestError("'load_id' must be text, as the command of that name gives it", _FORM)
    if args:
        _check_depth(args)
    return name, args or {}, progress


def _check_depth(args: dict[str, Any]) -> None:
    level: list[Any] = [args]
    for _ in range(limits.JSON_DEPTH - 1):
        inside = (item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer))
        level = [item for item in inside if isinstance(item, list | dict)]
        if not level:
            return
    raise _too_deep()


def _too_deep() -> LimitError:
    return LimitError(f"the JSON is nested deeper than the limit of {limits.JSON_DEPTH}", _FORM)
