"""Writes Python values and calls as source, and has ruff lay the files out."""

import math
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dex_isaac_mcp.errors import InternalError

_DIGITS = 8  # Isaac Lab computes in 32 bits.


@dataclass(frozen=True)
class Name:
    """An expression that is written as it stands."""

    text: str


class Call:
    """A call, such as of a config class. Keyword arguments that are None are left out."""

    def __init__(self, function: str, /, *args: Any, **kwargs: Any) -> None:
        self.function = function
        self.args = args
        self.kwargs = {key: value for key, value in kwargs.items() if value is not None}


@dataclass(frozen=True)
class Linked:
    """A value that is `factor` times the task's setting `key`, and so must follow a live change to that."""

    key: str
    value: Any
    factor: float = 1

    def times(self, factor: float) -> "Linked":
        return Linked(self.key, self.value * factor, self.factor * factor)


class NoLiteralError(Exception):
    """A value cannot be written as source. The message is the name of its type."""


def source_of(value: Any, digits: int = _DIGITS) -> str:
    """Write a value as an expression, with its numbers rounded to `digits`."""

    def each(items: Any) -> str:
        return ", ".join(source_of(item, digits) for item in items)

    match value:
        case Name():
            return value.text
        case Linked():
            return source_of(value.value, digits)
        case Call():
            keywords = [Name(f"{key}={source_of(item, digits)}") for key, item in value.kwargs.items()]
            return f"{value.function}({each([*value.args, *keywords])})"
        case np.generic():
            return source_of(value.item(), digits)
        case np.ndarray() if value.dtype.kind in "fiub":
            return f"np.array({source_of(value.tolist(), digits)}, {value.dtype.name!r})"
        case float():
            return repr(float(f"{value:.{digits}g}") + 0.0) if math.isfinite(value) else f"float('{value}')"
    if value is None or type(value) in (bool, int, str, slice, range):
        return repr(value)
    if type(value) is tuple:
        return f"({each(value)}{',' if len(value) == 1 else ''})"
    if type(value) is list:
        return f"[{each(value)}]"
    if type(value) is dict:
        return "{" + ", ".join(f"{source_of(key, digits)}: {source_of(value[key], digits)}" for key in value) + "}"
    raise NoLiteralError(type(value).__name__)


def links_in(value: Any, path: tuple[str, ...]) -> Iterator[tuple[Linked, tuple[str, ...]]]:
    """Find the linked values in a config, each with the attributes and keys that lead to it from `path`."""
    if isinstance(value, Linked):
        yield value, path
    elif isinstance(value, Call | Mapping):
        for key, item in (value.kwargs if isinstance(value, Call) else value).items():
            yield from links_in(item, (*path, key))


def lay_out(folder: Path) -> None:
    """Remove the imports that are not used, sort the rest, and format every Python file in a folder."""
    settings = ["--isolated", "--no-cache", "--quiet", "--line-length=120", "--target-version=py310", "."]
    for action in (["check", "--select=F401,F821,I", "--fix"], ["format"]):
        command = [sys.executable, "-m", "ruff", *action, *settings]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            hint = "Nothing was written. Please report this, with the task's file."
            raise InternalError("the exported package is not valid Python", hint, done.stdout + done.stderr)
