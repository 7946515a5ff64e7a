"""Encodes pixels as a PNG."""

import io

from PIL import Image

from dex_isaac_mcp.models.transforms import Array


def as_png(pixels: Array) -> bytes:
    """The bytes of a PNG file with this picture."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()
