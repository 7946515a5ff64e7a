"""Small GIFs: one palette, flicker held still, and only what changed stored in each frame.

Pillow's own animation writer keeps every frame in memory, so it is used here one frame at a time.
"""

from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np
from PIL import GifImagePlugin, Image

from dex_isaac_mcp.media.drawable import Array

_COLORS = 63
_UNCHANGED = _COLORS
_HELD_LEVELS = 10  # A pixel is redrawn only when it is this far from how it was last drawn.
_SHORTEST_CENTISECONDS = 2  # Browsers slow a shorter frame down to 10.


def shared_palette(samples: Iterable[Array]) -> Image.Image:
    pixels = np.concatenate([frame.reshape(-1, 3)[:: frame.size // 150_000 * 2 + 1] for frame in samples])
    # Each colour counts by the root of its area. Otherwise the background would take most of the palette.
    packed, areas = np.unique(pixels.astype(np.int32) @ (1 << 16, 1 << 8, 1), return_counts=True)
    colors = (packed[:, None] >> (16, 8, 0)).astype(np.uint8)
    weighted = np.repeat(colors, np.sqrt(areas).astype(int), axis=0)
    return Image.fromarray(weighted[None]).quantize(_COLORS, Image.Quantize.MAXCOVERAGE, kmeans=200)


def delays(frames: int, fps: float, hold_last: float, stride: int = 1) -> list[int]:
    """Each frame's time in centiseconds, with the rounding spread so that the whole keeps time.

    0 skips a frame: all but one in `stride`, and any that would be too short.
    """
    result, elapsed = [], 0
    for index in range(frames):
        last = index == frames - 1
        delay = round(100 * ((index + 1) / fps + hold_last * last)) - elapsed
        kept = last or (delay >= _SHORTEST_CENTISECONDS and (index + 1) % stride == 0)
        result.append(max(delay, _SHORTEST_CENTISECONDS) if kept else 0)
        elapsed += result[-1]
    return result


def write_gif(file: BinaryIO, frames: Iterable[tuple[Array, int]], palette: Image.Image) -> None:
    """`frames` are RGB pictures, each with its time in centiseconds."""
    colors = (palette.getpalette() or [])[: 3 * _COLORS]
    for number, (patch, corner, delay) in enumerate(_patches(frames, palette)):
        image = Image.fromarray(patch)
        image.putpalette(colors + [0] * (3 * (_COLORS + 1) - len(colors)))
        if number == 0:
            file.writelines(GifImagePlugin.getheader(image, info={"loop": 0, "optimize": False})[0])
        file.writelines(GifImagePlugin.getdata(image, corner, duration=10 * delay, disposal=1, transparency=_UNCHANGED))
    file.write(b";")


def _patches(frames: Iterable[tuple[Array, int]], palette: Image.Image) -> Iterator[tuple[Array, tuple[int, int], int]]:
    drawn = shown = None
    for frame, delay in frames:
        indices = np.array(Image.fromarray(frame).quantize(palette=palette, dither=Image.Dither.NONE))
        if drawn is None or shown is None:
            drawn, shown, first = frame.copy(), indices.copy(), indices.copy()
            yield indices, (0, 0), delay
            continue
        distance = np.maximum(frame, drawn) - np.minimum(frame, drawn)
        moved = np.maximum(np.maximum(distance[..., 0], distance[..., 1]), distance[..., 2]) > _HELD_LEVELS
        # A pixel that is back at its first colour is always redrawn, or whatever passed over it would leave a trail.
        moved |= (indices == first) & (shown != first)
        changed = moved & (indices != shown)
        drawn[moved], shown[changed] = frame[moved], indices[changed]
        indices[~changed] = _UNCHANGED
        rows, columns = (np.flatnonzero(changed.any(axis=axis)).tolist() or [0] for axis in (1, 0))
        yield indices[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].copy(), (columns[0], rows[0]), delay
