"""Parses a space from the text that Gymnasium prints for it, which is all that gym-mcp-server sends."""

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


def parse_space(text: str) -> Space[Any]:
    """Parse the repr of a space, such as `Discrete(2)`."""
    try:
        space, rest = _parse_prefix(text)
        if rest:
            raise ValueError(rest)
    except (ValueError, TypeError, SyntaxError, OverflowError):
        hint = "Serve the env with `dex-isaac env serve`, which sends spaces exactly."
        raise NotSupportedError(
            f"the space {short_repr(text, 200)} cannot be read from its printed form", hint
        ) from None
    return space


def _parse_prefix(text: str) -> tuple[Space[Any], str]:
    """Parse the space at the start of the text. Return it with the rest of the text."""
    if text.startswith(("Tuple(", "Dict(")):
        return _parse_container(text)
    if match := _TEXT.match(text):
        end = match.end() + 1
        while end < len(text) and text[end] > text[end - 1]:  # The characters are printed sorted, and then a bracket.
            end += 1
        end = text.rindex(")", 0, end + 1)
        return spaces.Text(int(match[2]), min_length=int(match[1]), charset=text[match.end() : end]), text[end + 1 :]
    space: Space[Any]
    if match := _BOX.match(text):
        space = _parse_box(match[1], match[2], ast.literal_eval(match[3]), np.dtype(match[4]))
    elif match := _DISCRETE.match(text):
        dtype_kwarg: dict[str, Any] = {"dtype": match[3]} if match[3] else {}
        space = spaces.Discrete(int(match[1]), start=int(match[2] or 0), **dtype_kwarg)
    elif match := _MULTI_DISCRETE.match(text):
        space = spaces.MultiDiscrete(_parse_integers(match[1]), start=_parse_integers(match[2]) if match[2] else None)
    elif match := _MULTI_BINARY.match(text):
        space = spaces.MultiBinary(ast.literal_eval(match[1]))
    else:
        raise ValueError(text)
    return space, text[match.end() :]


def _parse_container(text: str) -> tuple[Space[Any], str]:
    kind, _, rest = text.partition("(")
    keys, parts = [], []
    while not rest.startswith(")"):
        if kind == "Dict":
            key = _KEY.match(rest)
            if not key:
                raise ValueError(rest)
            keys.append(ast.literal_eval(key[1]))
            rest = rest[key.end() :]
        part, rest = _parse_prefix(rest)
        parts.append(part)
        rest = rest.removeprefix(", ")
    space = spaces.Dict(list(zip(keys, parts, strict=True))) if kind == "Dict" else spaces.Tuple(parts)
    return space, rest[1:]


def _parse_integers(text: str) -> Any:
    return np.array(ast.literal_eval(re.sub(r"(?<=[\d\]])\s+", ",", text)))


def _parse_box(low: str, high: str, shape: tuple[int, ...], dtype: Any) -> Space[Any]:
    lowest, highest = _dtype_range(dtype)
    return spaces.Box(_parse_bound(low, lowest, shape, dtype), _parse_bound(high, highest, shape, dtype), shape, dtype)


def _parse_bound(text: str, fallback: float, shape: tuple[int, ...], dtype: Any) -> Any:
    """Parse one bound of a Box. `fallback` replaces an array that numpy has abbreviated with an ellipsis."""
    words = re.findall(r"[^][\s]+", text.replace("True", "1").replace("False", "0"))
    if "..." in words:
        warnings.warn("The server abbreviates the bounds of a large Box, so they are taken as unbounded.", stacklevel=1)
        numbers = [fallback]
    else:
        numbers = [float(word) if dtype.kind == "f" else int(word) for word in words]
    values = np.array(numbers, dtype)
    return np.full(shape, values[0]) if values.size == 1 else values.reshape(shape)


def _dtype_range(dtype: Any) -> tuple[float, float]:
    if dtype.kind == "f":
        return -np.inf, np.inf
    if dtype.kind == "b":
        return 0, 1
    return np.iinfo(dtype).min, np.iinfo(dtype).max
