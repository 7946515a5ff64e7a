"""Reads a space back from the way Gymnasium prints it, which is all that gym-mcp-server tells of one."""

import ast
import re
import warnings
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from dex_isaac_mcp.errors import short_repr
from dex_isaac_mcp.gym.errors import NotSupportedError

_ARRAY = r"\[[^,()]*\]|[^,()\s]+"
_BOX = re.compile(rf"Box\(({_ARRAY}), ({_ARRAY}), (\([\d, ]*\)), (\w+)\)")
_DISCRETE = re.compile(r"Discrete\((\d+)(?:, start=(-?\d+))?(?:, dtype=(\w+))?\)")
_MULTI_DISCRETE = re.compile(r"MultiDiscrete\((\[[][\d\s]*\])(?:, start=(\[[][\d\s-]*\]))?\)")
_MULTI_BINARY = re.compile(r"MultiBinary\((\d+|\([\d, ]*\))\)")
_TEXT = re.compile(r"Text\((\d+), (\d+), charset=")
_KEY = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"): """)


def read_space(text: str) -> Space[Any]:
    try:
        space, rest = _read(text)
        if rest:
            raise ValueError(rest)
    except (ValueError, TypeError, SyntaxError, OverflowError):
        hint = "Serve the env with `dex-isaac env serve`, which sends spaces exactly."
        raise NotSupportedError(
            f"the space {short_repr(text, 200)} cannot be read from its printed form", hint
        ) from None
    return space


def _read(text: str) -> tuple[Space[Any], str]:
    if text.startswith(("Tuple(", "Dict(")):
        return _container(text)
    if found := _TEXT.match(text):
        end = found.end() + 1
        while end < len(text) and text[end] > text[end - 1]:  # The characters are printed sorted, and then a bracket.
            end += 1
        end = text.rindex(")", 0, end + 1)
        return spaces.Text(int(found[2]), min_length=int(found[1]), charset=text[found.end() : end]), text[end + 1 :]
    space: Space[Any]
    if found := _BOX.match(text):
        space = _box(found[1], found[2], ast.literal_eval(found[3]), np.dtype(found[4]))
    elif found := _DISCRETE.match(text):
        more: dict[str, Any] = {"dtype": found[3]} if found[3] else {}
        space = spaces.Discrete(int(found[1]), start=int(found[2] or 0), **more)
    elif found := _MULTI_DISCRETE.match(text):
        space = spaces.MultiDiscrete(_integers(found[1]), start=_integers(found[2]) if found[2] else None)
    elif found := _MULTI_BINARY.match(text):
        space = spaces.MultiBinary(ast.literal_eval(found[1]))
    else:
        raise ValueError(text)
    return space, text[found.end() :]


def _container(text: str) -> tuple[Space[Any], str]:
    kind, _, rest = text.partition("(")
    keys, parts = [], []
    while not rest.startswith(")"):
        if kind == "Dict":
            if not (key := _KEY.match(rest)):
                raise ValueError(rest)
            keys.append(ast.literal_eval(key[1]))
            rest = rest[key.end() :]
        part, rest = _read(rest)
        parts.append(part)
        rest = rest.removeprefix(", ")
    return spaces.Dict(list(zip(keys, parts, strict=True))) if kind == "Dict" else spaces.Tuple(parts), rest[1:]


def _integers(text: str) -> Any:
    return np.array(ast.literal_eval(re.sub(r"(?<=[\d\]])\s+", ",", text)))


def _box(low: str, high: str, shape: tuple[int, ...], dtype: Any) -> Space[Any]:
    widest = (-np.inf, np.inf) if dtype.kind == "f" else (0, 1) if dtype.kind == "b" else _range(dtype)
    bounds = []
    for text, fallback in zip((low, high), widest, strict=True):
        words = re.findall(r"[^][\s]+", text.replace("True", "1").replace("False", "0"))
        if "..." in words:
            warnings.warn("The server cuts a long Box's bounds short, so they are taken as unbounded.", stacklevel=1)
        values = np.array([fallback] if "..." in words else [*map(float if dtype.kind == "f" else int, words)], dtype)
        bounds.append(np.full(shape, values[0]) if values.size == 1 else values.reshape(shape))
    return spaces.Box(bounds[0], bounds[1], shape, dtype)


def _range(dtype: Any) -> tuple[int, int]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max
