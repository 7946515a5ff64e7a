"""Reads and writes the configuration files that have a version, and that people edit."""

import json
from collections.abc import Collection
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from typing import Any, TypeVar

from dex_isaac_mcp.core.schema import dump, parse
from dex_isaac_mcp.core.schema.json_file import read_json_file
from dex_isaac_mcp.errors import BadArgumentError, BadFileError

T = TypeVar("T")


def read_versioned(path: Path, kind: type[T], version: int, noun: str, how_to_begin: str) -> T:
    """Read a JSON file of a format that is at `version`. Anything wrong in it is a `BadFileError` that names it.

    Args:
        noun: What the file should be, as in "a robot JSON".
        how_to_begin: The hint for a file that is not of this format at all.
    """
    data = read_json_file(path, noun)
    if not isinstance(data, dict):
        raise BadFileError(f"{path} does not hold a JSON object", how_to_begin)
    if isinstance(data.get("version"), int) and data["version"] > version:
        message = f"{path} has format version {data['version']}, but this release reads only up to version {version}"
        raise BadFileError(message, "Upgrade dex-isaac-mcp.")
    try:
        return parse(kind, data, noun="key")
    except BadArgumentError as error:
        raise BadFileError(f"{path}: {error.message}", error.hint) from None


def json_text(config: object, version: int, always: Collection[str] = ()) -> str:
    """Return a configuration without its default values, and with short lists on one line.

    Args:
        always: The keys to write even at their defaults, wherever they are not null and their object is written.
    """
    return _format_json({"version": version, **_without_defaults(config, always)}, "") + "\n"


def _without_defaults(value: Any, always: Collection[str]) -> Any:
    """Dump a value, and leave out each field that has its default, at any depth."""
    if isinstance(value, list | tuple):
        return [_without_defaults(item, always) for item in value]
    if not is_dataclass(value):
        return dump(value)
    written = {}
    for field in fields(value):
        default = field.default if field.default_factory is MISSING else field.default_factory()
        item = getattr(value, field.name)
        if dump(item) != dump(default) or (field.name in always and item is not None):
            written[field.name] = _without_defaults(item, always)
    return written


def _format_json(value: Any, indent: str) -> str:
    line = json.dumps(value, ensure_ascii=False)
    if len(line) + len(indent) < 96 or not isinstance(value, dict | list):
        return line
    inner = indent + "  "
    if isinstance(value, list):
        rows = [inner + _format_json(item, inner) for item in value]
        return "[\n" + ",\n".join(rows) + f"\n{indent}]"
    rows = [f"{inner}{_format_json(key, '')}: {_format_json(item, inner)}" for key, item in value.items()]
    return "{\n" + ",\n".join(rows) + f"\n{indent}}}"
