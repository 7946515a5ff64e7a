"""Colours depths and labels, so that they can be read as pictures."""

import colorsys

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dex_isaac_mcp.models.transforms import Array

# From near to far. The brightness falls all the way, and stays clear of the black that means nothing.
_DEPTH_COLORS = np.array([(255, 240, 90), (245, 150, 50), (205, 65, 100), (120, 40, 150), (45, 30, 110)])
_LEAST_DEPTH_RATIO = 1.02  # A narrower scale would show rounding errors as shapes.
_COVERED_PERCENT = 80
_SMALLEST_WITH_LEGEND = (200, 120)
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def depth_scale(depth: Array, is_subject: Array) -> tuple[float, float] | None:
    """Choose the depths at the two ends of the colour scale, in metres. None if nothing is seen.

    The scale covers every pixel of the subject and most of the others, but not a floor all the way to the horizon.
    """
    seen = depth[np.isfinite(depth)]
    if not seen.size:
        return None
    near = float(seen.min())
    far = max(np.percentile(seen, _COVERED_PERCENT), depth[is_subject].max(initial=0), _LEAST_DEPTH_RATIO * near)
    return float(f"{near:.3g}"), float(f"{far:.3g}")


def color_depth(depth: Array, scale: tuple[float, float] | None) -> Array:
    """Give RGB bytes for depths, on a logarithmic scale. A picture that is large enough gets a legend in a corner."""
    if scale is None:
        return np.zeros((*depth.shape, 3), np.uint8)
    near, far = scale
    pixels = _ramp(np.log(depth / near) / np.log(far / near))
    pixels[np.isinf(depth)] = 0
    image = Image.fromarray(pixels)
    if image.width >= _SMALLEST_WITH_LEGEND[0] and image.height >= _SMALLEST_WITH_LEGEND[1]:
        _draw_legend(image, f"{near:g} m", f"{far:g} m")
    return np.asarray(image)


def label_palette(count: int) -> Array:
    """RGB bytes for this many labels, as (count, 3): black, grey, and then colours of which neighbours differ most."""
    colors = [(0.0, 0.0, 0.0), (0.45, 0.45, 0.45)]
    for index in range(count - len(colors)):
        saturation, value = ((0.85, 1.0), (0.45, 0.95), (0.9, 0.7))[index % 3]
        colors.append(colorsys.hsv_to_rgb(index / _GOLDEN_RATIO % 1, saturation, value))
    return np.asarray(np.rint(np.array(colors[:count]) * 255), np.uint8)


def _ramp(fractions: Array) -> Array:
    """The colours at fractions of the scale, from 0 (near) to 1 (far)."""
    stops = np.linspace(0, 1, len(_DEPTH_COLORS))
    return np.stack([np.interp(fractions, stops, channel).astype(np.uint8) for channel in _DEPTH_COLORS.T], axis=-1)


def _draw_legend(image: Image.Image, near: str, far: str) -> None:
    """Draw the scale between its two depths, at the bottom left."""
    text_height = max(10, min(image.size) // 32)
    font = ImageFont.load_default(text_height)
    gap, bar_width = text_height // 2, 6 * text_height
    bar_left = round(font.getlength(near)) + 2 * gap
    far_left = bar_left + bar_width + gap
    middle = image.height - text_height
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, middle - text_height, far_left + font.getlength(far) + gap, image.height), "black")
    draw.text((gap, middle), near, "white", font, anchor="lm")
    draw.text((far_left, middle), far, "white", font, anchor="lm")
    bar = _ramp(np.tile(np.linspace(0, 1, bar_width), (text_height, 1)))
    image.paste(Image.fromarray(bar), (bar_left, middle - gap))
