"""Writes small GIFs: all frames share one palette, flicker is suppressed, and a frame stores only what changed.

Pillow's own animation writer keeps every frame in memory, so it is used here one frame at a time.
"""

from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np
from PIL import GifImagePlugin, Image

from dex_isaac_mcp.models.transforms import Array

_COLORS = 63
_UNCHANGED = _COLORS  # The palette index of the transparent colour.
_FLICKER_LEVELS = 10  # A pixel is redrawn only when a channel differs by more than this from how it was last drawn.
_SHORTEST_CENTISECONDS = 2  # Browsers slow a shorter frame down to 10.


def shared_palette(samples: Iterable[Array]) -> Image.Image:
    """A palette that suits these RGB frames, as an image for `Image.quantize`."""
    pixels = np.concatenate([frame.reshape(-1, 3)[:: frame.size // 150_000 * 2 + 1] for frame in samples])
    # Each colour counts by the square root of its area. Otherwise the background would take most of the palette.
    packed, areas = np.unique(pixels.astype(np.int32) @ (1 << 16, 1 << 8, 1), return_counts=True)
    colors = (packed[:, None] >> (16, 8, 0)).astype(np.uint8)
    weighted = np.repeat(colors, np.sqrt(areas).astype(int), axis=0)
    return Image.fromarray(weighted[None]).quantize(_COLORS, Image.Quantize.MAXCOVERAGE, kmeans=200)


def delays(frames: int, fps: float, hold_last: float, stride: int = 1) -> list[int]:
    """Each frame's time in centiseconds, with the rounding spread so that the whole keeps time.

    A time of 0 means that the frame is skipped. Only one frame in `stride` is kept, and none that would be too short.
    The last frame is always kept, and is shown for `hold_last` seconds more.
    """
    result = []
    elapsed = 0
    for index in range(frames):
        is_last = index == frames - 1
        end_seconds = (index + 1) / fps + (hold_last if is_last else 0)
        delay = round(100 * end_seconds) - elapsed
        is_kept = is_last or (delay >= _SHORTEST_CENTISECONDS and (index + 1) % stride == 0)
        result.append(max(delay, _SHORTEST_CENTISECONDS) if is_kept else 0)
        elapsed += result[-1]
    return result


def write_gif(file: BinaryIO, frames: Iterable[tuple[Array, int]], palette: Image.Image) -> None:
    """Write a looping GIF. `frames` are RGB pictures, each with its time in centiseconds."""
    colors = (palette.getpalette() or [])[: 3 * _COLORS]
    for number, (patch, corner, delay) in enumerate(_changed_patches(frames, palette)):
        image = Image.fromarray(patch)
        image.putpalette(colors + [0] * (3 * (_COLORS + 1) - len(colors)))
        if number == 0:
            file.writelines(GifImagePlugin.getheader(image, info={"loop": 0, "optimize": False})[0])
        file.writelines(GifImagePlugin.getdata(image, corner, duration=10 * delay, disposal=1, transparency=_UNCHANGED))
    file.write(b";")


def _changed_patches(
    frames: Iterable[tuple[Array, int]], palette: Image.Image
) -> Iterator[tuple[Array, tuple[int, int], int]]:
    """For each frame: the palette indices of the rectangle that changed, its top left corner, and the frame's time."""
    drawn_colors = shown_indices = None  # What each pixel was when it was last drawn, and what the viewer shows now.
    for frame, delay in frames:
        indices = np.array(Image.fromarray(frame).quantize(palette=palette, dither=Image.Dither.NONE))
        if drawn_colors is None or shown_indices is None:
            drawn_colors = frame.copy()
            shown_indices = indices.copy()
            first_indices = indices.copy()
            yield indices, (0, 0), delay
            continue
        difference = np.maximum(frame, drawn_colors) - np.minimum(frame, drawn_colors)
        redrawn = np.maximum(np.maximum(difference[..., 0], difference[..., 1]), difference[..., 2]) > _FLICKER_LEVELS
        # A pixel that is back at its first colour is always redrawn, or whatever passed over it would leave a trail.
        redrawn |= (indices == first_indices) & (shown_indices != first_indices)
        changed = redrawn & (indices != shown_indices)
        drawn_colors[redrawn] = frame[redrawn]
        shown_indices[changed] = indices[changed]
        indices[~changed] = _UNCHANGED
        rows = np.flatnonzero(changed.any(axis=1)).tolist() or [0]
        columns = np.flatnonzero(changed.any(axis=0)).tolist() or [0]
        yield indices[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].copy(), (columns[0], rows[0]), delay
