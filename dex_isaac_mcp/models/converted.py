"""Caches a model as it was read, for a Python that lacks the readers: Kit's has no MuJoCo or xacro.

An entry is an .npz file with the model's arrays, and JSON for the rest. It holds no pickle. The JSON has the names of
the model's classes and fields, so renaming one makes older entries count as damaged.
"""

import hashlib
import json
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dex_isaac_mcp.config import findings, joints, sensors
from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.models import model, shapes

FORMAT_VERSION = 3  # Raise it when the readers fill a new field, which an older entry would seem to leave empty.

_RECORD_TYPES = {
    name: kind
    for module in (model, shapes, joints, findings, sensors)
    for name, kind in vars(module).items()
    if isinstance(kind, type) and (is_dataclass(kind) or issubclass(kind, tuple))
}
_SEQUENCE_TYPES: dict[str, Any] = {kind.__name__: kind for kind in (tuple, list, frozenset)}


def write_converted(robot: model.RobotModel, xacro_args: Mapping[str, str], cache: Path) -> None:
    """Store a model for `read_converted`. The entry is valid until one of the model's files changes."""
    arrays: dict[str, Any] = {}
    files = {str(file): _digest(file) for file in (Path(robot.source), *robot.files)}
    record = json.dumps({"version": FORMAT_VERSION, "files": files, "model": _encode(robot, arrays)})
    with atomic_write(_entry_path(Path(robot.source), xacro_args, cache)) as partial:
        np.savez(partial, record=np.frombuffer(record.encode(), np.uint8), **arrays)


def read_converted(source: Path, xacro_args: Mapping[str, str], cache: Path) -> model.RobotModel | None:
    """Return the stored model, or None if there is none, or if it is damaged or out of date."""
    read_errors = OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile
    with suppress(*read_errors), np.load(_entry_path(source, xacro_args, cache)) as arrays:
        record = json.loads(arrays["record"].tobytes())
        is_current = all(_digest(Path(file)) == digest for file, digest in record["files"].items())
        if record["version"] == FORMAT_VERSION and is_current:
            robot: model.RobotModel = _decode(record["model"], arrays)
            return robot
    return None


def _entry_path(source: Path, xacro_args: Mapping[str, str], cache: Path) -> Path:
    key = json.dumps([str(source), dict(xacro_args)], sort_keys=True)
    return cache / f"model-{hashlib.sha256(key.encode()).hexdigest()[:32]}.npz"


def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def _encode(value: Any, arrays: dict[str, Any]) -> Any:
    """Turn a value into JSON, and move its arrays into `arrays`. A type that JSON lacks becomes [name, content]."""
    if isinstance(value, np.ndarray):
        key = f"array_{id(value)}"
        arrays[key] = value
        return ["array", key]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Path):
        return ["path", str(value)]
    if isinstance(value, dict):
        return ["dict", _encode(list(value.items()), arrays)]
    kind = type(value).__name__
    if kind in _RECORD_TYPES:
        names = [field.name for field in fields(value)] if is_dataclass(value) else value._fields
        return [kind, {name: _encode(getattr(value, name), arrays) for name in names}]
    if kind in _SEQUENCE_TYPES:
        return [kind, [_encode(item, arrays) for item in value]]
    return value


def _decode(value: Any, arrays: Any) -> Any:
    if not isinstance(value, list):
        return value
    kind, content = value
    if kind == "array":
        return arrays[content]
    if kind == "path":
        return Path(content)
    if kind == "dict":
        return dict(_decode(content, arrays))
    if kind in _SEQUENCE_TYPES:
        return _SEQUENCE_TYPES[kind](_decode(item, arrays) for item in content)
    return _RECORD_TYPES[kind](**{name: _decode(item, arrays) for name, item in content.items()})
