"""Values in plain JSON, for peers that read nothing else."""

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


def to_json(value: Any, not_finite: Callable[[float], Any]) -> Any:
    """`not_finite` gives what stands for an infinity or a NaN."""
    if hasattr(value, "__array__"):
        array = as_array(value)
        if array.dtype.kind in "biu" or (array.dtype.kind == "f" and np.isfinite(array).all()):
            return array.tolist()
        value = array.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else not_finite(value)
    if isinstance(value, Mapping):
        return {str(key): to_json(item, not_finite) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item, not_finite) for item in value]
    return value if value is None or isinstance(value, int | str) else short_repr(value, limits.TEXT_CHARACTERS)


def to_png(pixels: Any) -> str:
    return base64.b64encode(as_png(as_array(pixels))).decode()


def from_png(text: str) -> Any:
    return np.array(Image.open(io.BytesIO(base64.b64decode(text))))
