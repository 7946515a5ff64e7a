"""Triangles into scan-line spans and a depth buffer, with no loop over triangles.

A triangle here is (3 values, 3 corners, n): x and y in pixels, and the inverse depth, which is linear on screen.
"""

from collections.abc import Iterator

import numpy as np

from dex_isaac_mcp.media.drawable import Array

_BATCH = 1 << 20  # Spans or fragments expanded at once. This bounds the memory, whatever the overdraw.


def clip_near(corners: Array, near: float) -> tuple[Array, Array]:
    """Cut camera-space triangles at the near plane. Returns them, and for each the one that it came from."""
    inside = corners[2] >= near
    count = inside.sum(axis=0)
    if (count == 3).all():
        return corners, np.arange(len(count))
    whole = np.flatnonzero(count == 3)
    pieces, sources = [corners[:, :, whole]], [whole]
    for kept in (1, 2):
        which = np.flatnonzero(count == kept)
        odd = np.argmax(inside[:, which] == (kept == 1), axis=0)
        a, b, c = (corners[:, (odd + turn) % 3, which] for turn in range(3))
        ab, ac = (a + (end - a) * (near - a[2]) / (end[2] - a[2]) for end in (b, c))
        for triangle in [(a, ab, ac)] if kept == 1 else [(ab, b, c), (ab, c, ac)]:
            pieces.append(np.stack(triangle, axis=1))
            sources.append(which)
    return np.concatenate(pieces, axis=2), np.concatenate(sources)


def nearest(triangles: Array, width: int, top: int, bottom: int) -> tuple[Array, Array, Array]:
    """The covered pixels of these rows as flat indices, and the nearest triangle and its inverse depth at each."""
    buffer = np.zeros((bottom - top) * width, np.int64)
    for owner, row, first, count, depth, slope in _spans(triangles, width, top, bottom):
        for part in _batches(count):
            lengths = count[part]
            along = _ramps(lengths)
            closeness = np.repeat(depth[part], lengths) + np.repeat(slope[part], lengths) * along.astype(np.float32)
            # The bits of a positive float sort as the float does, so one maximum settles depth and owner together.
            keys = closeness.view(np.int32).astype(np.int64) << 32 | np.repeat(owner[part], lengths)
            np.maximum.at(buffer, np.repeat((row[part] - top) * width + first[part], lengths) + along, keys)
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
    first_row, end_row = _centres(triangles[1], top, bottom)
    first_column, end_column = _centres(triangles[0], 0, width)
    seen = np.flatnonzero((end_row > first_row) & (end_column > first_column))
    rows = end_row[seen] - first_row[seen]
    for part in _batches(rows):
        which, heights = seen[part], rows[part]
        order = np.argsort(triangles[1][:, which], axis=0)
        (x0, x1, x2), (y0, y1, y2), (w0, w1, w2) = triangles[:, order, which].astype(float)
        area = (x1 - x0) * (y2 - y0) - (x2 - x0) * (y1 - y0)
        area[area == 0] = np.inf
        by_x = ((w1 - w0) * (y2 - y0) - (w2 - w0) * (y1 - y0)) / area
        by_y = ((w2 - w0) * (x1 - x0) - (w1 - w0) * (x2 - x0)) / area
        long, upper, lower = ((xb - xa) / np.maximum(yb - ya, 1e-9) for xa, ya, xb, yb in
                              ((x0, y0, x2, y2), (x0, y0, x1, y1), (x1, y1, x2, y2)))  # fmt: skip
        of = np.repeat(np.arange(len(which)), heights)
        row = first_row[which][of] + _ramps(heights)
        from_top, from_middle = row + 0.5 - y0[of], row + 0.5 - y1[of]
        edges = x0[of] + from_top * long[of], x1[of] + from_middle * np.where(from_middle < 0, upper[of], lower[of])
        first, end = _centres(np.stack(edges), 0, width)
        filled = np.flatnonzero(end > first)
        of, first = of[filled], first[filled]
        depth = w0[of] + by_x[of] * (first + 0.5 - x0[of]) + by_y[of] * from_top[filled]
        yield which[of], row[filled], first, end[filled] - first, depth.astype(np.float32), by_x[of].astype(np.float32)


def _centres(values: Array, low: int, high: int) -> tuple[Array, Array]:
    """The range of pixels whose centres lie between the least and the greatest value of each column."""
    first, end = (np.ceil(edge - 0.5).clip(low, high).astype(np.int64) for edge in (values.min(0), values.max(0)))
    return first, end


def _ramps(lengths: Array) -> Array:
    """0 up to each length, one ramp after another."""
    ends = np.cumsum(lengths)
    return np.asarray(np.arange(ends[-1]) - np.repeat(ends - lengths, lengths))


def _batches(sizes: Array) -> Iterator[slice]:
    ends, start = np.cumsum(sizes), 0
    while start < len(sizes):
        stop = max(int(np.searchsorted(ends, ends[start] - sizes[start] + _BATCH)), start + 1)
        yield slice(start, stop)
        start = stop
