"""Converts values and pictures to plain JSON, for agents and for peers that cannot read our binary codec."""

import base64
import io
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from PIL import Image

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import short_repr
from dex_isaac_mcp.gym.codec import as_array
from dex_isaac_mcp.media.png import as_png


def to_json(value: Any, replace_non_finite: Callable[[float], Any]) -> Any:
    """Convert a value to JSON's types. A value of an unknown type becomes its repr.

    Args:
        replace_non_finite: Returns what to write in place of an infinity or a NaN.
    """
    if hasattr(value, "__array__"):
        array = as_array(value)
        if array.dtype.kind in "biu" or (array.dtype.kind == "f" and np.isfinite(array).all()):
            return array.tolist()
        value = array.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else replace_non_finite(value)
    if isinstance(value, Mapping):
        return {str(key): to_json(item, replace_non_finite) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item, replace_non_finite) for item in value]
    return value if value is None or isinstance(value, int | str) else short_repr(value, limits.TEXT_CHARACTERS)


def to_png(pixels: Any) -> str:
    """Encode a picture as a PNG in base64."""
    return base64.b64encode(as_png(as_array(pixels))).decode()


def from_png(text: str) -> Any:
    """Decode a PNG in base64 to an array of pixels."""
    return np.array(Image.open(io.BytesIO(base64.b64decode(text))))
