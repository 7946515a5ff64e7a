"""A model as it was read, kept in the cache for a Python that lacks its readers: Kit's has no MuJoCo or xacro.

The file is an .npz of the model's arrays, and of JSON for the rest. It holds no pickle.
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

from dex_isaac_mcp.config import findings, joints
from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.models import model, shapes

FORMAT_VERSION = 1

_RECORDS = {
    name: kind
    for module in (model, shapes, joints, findings)
    for name, kind in vars(module).items()
    if isinstance(kind, type) and (is_dataclass(kind) or issubclass(kind, tuple))
}
_SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (tuple, list, frozenset)}


def write_converted(robot: model.RobotModel, xacro_args: Mapping[str, str], cache: Path) -> None:
    """Keep a model for `read_converted`, until one of its files changes."""
    arrays: dict[str, Any] = {}
    files = {str(file): _digest(file) for file in (Path(robot.source), *robot.files)}
    record = json.dumps({"version": FORMAT_VERSION, "files": files, "model": _encoded(robot, arrays)})
    with atomic_write(_entry(Path(robot.source), xacro_args, cache)) as partial:
        np.savez(partial, record=np.frombuffer(record.encode(), np.uint8), **arrays)


def read_converted(source: Path, xacro_args: Mapping[str, str], cache: Path) -> model.RobotModel | None:
    """None where none is kept, or the one that is kept is damaged or out of date."""
    damage = OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile
    with suppress(*damage), np.load(_entry(source, xacro_args, cache)) as arrays:
        record = json.loads(arrays["record"].tobytes())
        is_current = all(_digest(Path(file)) == digest for file, digest in record["files"].items())
        if record["version"] == FORMAT_VERSION and is_current:
            robot: model.RobotModel = _decoded(record["model"], arrays)
            return robot
    return None


def _entry(source: Path, xacro_args: Mapping[str, str], cache: Path) -> Path:
    key = json.dumps([str(source), dict(xacro_args)], sort_keys=True)
    return cache / f"model-{hashlib.sha256(key.encode()).hexdigest()[:32]}.npz"


def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def _encoded(value: Any, arrays: dict[str, Any]) -> Any:
    """What JSON has no type for becomes [its type's name, its content]."""
    if isinstance(value, np.ndarray):
        arrays[key := f"array_{id(value)}"] = value
        return ["array", key]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Path):
        return ["path", str(value)]
    if isinstance(value, dict):
        return ["dict", _encoded(list(value.items()), arrays)]
    if (kind := type(value).__name__) in _RECORDS:
        names = [each.name for each in fields(value)] if is_dataclass(value) else value._fields
        return [kind, {name: _encoded(getattr(value, name), arrays) for name in names}]
    return [kind, [_encoded(each, arrays) for each in value]] if kind in _SEQUENCES else value


def _decoded(value: Any, arrays: Any) -> Any:
    if not isinstance(value, list):
        return value
    kind, content = value
    if kind == "array":
        return arrays[content]
    if kind == "path":
        return Path(content)
    if kind == "dict":
        return dict(_decoded(content, arrays))
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](_decoded(each, arrays) for each in content)
    return _RECORDS[kind](**{name: _decoded(each, arrays) for name, each in content.items()})
