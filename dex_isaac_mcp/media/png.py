"""Pixels as a PNG."""

import io

from PIL import Image

from dex_isaac_mcp.media.drawable import Array


def as_png(pixels: Array) -> bytes:
    Image.fromarray(pixels).save(png := io.BytesIO(), "PNG")
    return png.getvalue()
