"""Turns triangles into scan-line spans and a depth buffer, with no Python loop over triangles.

Triangles have the shape (3 values, 3 corners, n). The values are x and y in pixels, and the inverse depth,
which is linear on screen.
"""

from collections.abc import Iterator

import numpy as np

from dex_isaac_mcp.models.transforms import Array

_BATCH = 1 << 20  # Spans or fragments expanded at once. This bounds the memory, whatever the overdraw.


def clip_near(corners: Array, near: float) -> tuple[Array, Array]:
    """Cut camera-space triangles at the near plane. Return the pieces, and the triangle that each came from."""
    inside = corners[2] >= near
    count = inside.sum(axis=0)
    if (count == 3).all():
        return corners, np.arange(len(count))
    whole = np.flatnonzero(count == 3)
    pieces, sources = [corners[:, :, whole]], [whole]
    for kept in (1, 2):
        indices = np.flatnonzero(count == kept)
        # Rotate the corners, so that `a` is the one that is alone on its side of the plane.
        lone_corner = np.argmax(inside[:, indices] == (kept == 1), axis=0)
        a, b, c = (corners[:, (lone_corner + turn) % 3, indices] for turn in range(3))
        ab, ac = (a + (end - a) * (near - a[2]) / (end[2] - a[2]) for end in (b, c))
        remainder = [(a, ab, ac)] if kept == 1 else [(ab, b, c), (ab, c, ac)]
        for triangle in remainder:
            pieces.append(np.stack(triangle, axis=1))
            sources.append(indices)
    return np.concatenate(pieces, axis=2), np.concatenate(sources)


def nearest(triangles: Array, width: int, top: int, bottom: int) -> tuple[Array, Array, Array]:
    """The covered pixels of these rows as flat indices, and the nearest triangle and its inverse depth at each."""
    buffer = np.zeros((bottom - top) * width, np.int64)
    for owner, row, first, count, depth, slope in _spans(triangles, width, top, bottom):
        for batch in _batches(count):
            lengths = count[batch]
            along = _concatenated_ranges(lengths)
            inverse_depth = np.repeat(depth[batch], lengths) + np.repeat(slope[batch], lengths) * along.astype(
                np.float32
            )
            # The bits of a positive float sort as the float does, so one maximum settles depth and owner together.
            keys = inverse_depth.view(np.int32).astype(np.int64) << 32 | np.repeat(owner[batch], lengths)
            np.maximum.at(buffer, np.repeat((row[batch] - top) * width + first[batch], lengths) + along, keys)
    pixels = np.flatnonzero(buffer)
    keys = buffer[pixels]
    return pixels, keys & 0xFFFFFFFF, (keys >> 32).astype(np.int32).view(np.float32)


def coverage(triangles: Array, width: int, height: int) -> Array:
    """Which pixels any triangle covers. Spans are marked at their ends and summed along the row."""
    marks = np.zeros(height * (width + 1), np.int32)
    for _, row, first, count, _, _ in _spans(triangles, width, 0, height):
        np.add.at(marks, row * (width + 1) + first, np.int32(1))
        np.add.at(marks, row * (width + 1) + first + count, np.int32(-1))
    return np.asarray(marks.reshape(height, width + 1).cumsum(axis=1, dtype=np.int32)[:, :-1] > 0)


def _spans(triangles: Array, width: int, top: int, bottom: int) -> Iterator[tuple[Array, ...]]:
    """Per span: its triangle, row, first pixel, length, the inverse depth there, and the change of that per pixel."""
    first_row, end_row = _pixel_range(triangles[1], top, bottom)
    first_column, end_column = _pixel_range(triangles[0], 0, width)
    on_screen = np.flatnonzero((end_row > first_row) & (end_column > first_column))
    rows = end_row[on_screen] - first_row[on_screen]
    for batch in _batches(rows):
        indices, heights = on_screen[batch], rows[batch]
        order = np.argsort(triangles[1][:, indices], axis=0)
        (x0, x1, x2), (y0, y1, y2), (w0, w1, w2) = triangles[:, order, indices].astype(float)
        area = (x1 - x0) * (y2 - y0) - (x2 - x0) * (y1 - y0)
        area[area == 0] = np.inf
        depth_per_x = ((w1 - w0) * (y2 - y0) - (w2 - w0) * (y1 - y0)) / area
        depth_per_y = ((w2 - w0) * (x1 - x0) - (w1 - w0) * (x2 - x0)) / area
        # The corners are sorted by y. One side of a span is on the long edge, and the other on the upper or lower.
        long_slope = (x2 - x0) / np.maximum(y2 - y0, 1e-9)
        upper_slope = (x1 - x0) / np.maximum(y1 - y0, 1e-9)
        lower_slope = (x2 - x1) / np.maximum(y2 - y1, 1e-9)
        owner = np.repeat(np.arange(len(indices)), heights)
        row = first_row[indices][owner] + _concatenated_ranges(heights)
        from_top, from_middle = row + 0.5 - y0[owner], row + 0.5 - y1[owner]
        long_edge = x0[owner] + from_top * long_slope[owner]
        short_edge = x1[owner] + from_middle * np.where(from_middle < 0, upper_slope[owner], lower_slope[owner])
        first, end = _pixel_range(np.stack([long_edge, short_edge]), 0, width)
        filled = np.flatnonzero(end > first)
        owner, first = owner[filled], first[filled]
        depth = w0[owner] + depth_per_x[owner] * (first + 0.5 - x0[owner]) + depth_per_y[owner] * from_top[filled]
        yield (
            indices[owner],
            row[filled],
            first,
            end[filled] - first,
            depth.astype(np.float32),
            depth_per_x[owner].astype(np.float32),
        )


def _pixel_range(values: Array, low: int, high: int) -> tuple[Array, Array]:
    """The range of pixels whose centres lie between the least and the greatest value of each column."""
    first, end = (np.ceil(edge - 0.5).clip(low, high).astype(np.int64) for edge in (values.min(0), values.max(0)))
    return first, end


def _concatenated_ranges(lengths: Array) -> Array:
    """The ranges from 0 up to each length, one after another: [2, 3] gives [0, 1, 0, 1, 2]."""
    ends = np.cumsum(lengths)
    return np.asarray(np.arange(ends[-1]) - np.repeat(ends - lengths, lengths))


def _batches(sizes: Array) -> Iterator[slice]:
    """Cut the items into runs whose sizes add up to less than `_BATCH`, or that have only one item."""
    ends = np.cumsum(sizes)
    start = 0
    while start < len(sizes):
        stop = max(int(np.searchsorted(ends, ends[start] - sizes[start] + _BATCH)), start + 1)
        yield slice(start, stop)
        start = stop
