"""Draws the sky, the floor and the backdrop. They are planes, so each pixel's ray meets them in closed form."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.media.camera import Camera
from dex_isaac_mcp.media.drawable import FLOOR, FLOOR_LINE, GRID_METRES, SKY, Backdrop
from dex_isaac_mcp.models.transforms import Array

_BAND_ROWS = 128


class Surroundings(NamedTuple):
    """The picture without any bodies.

    Attributes:
        inverse_depth: That of the floor or the backdrop at each pixel, and 0 for the sky. What is behind is hidden.
        on_floor: The pixels that a shadow can fall on.
    """

    picture: Array
    inverse_depth: Array
    on_floor: Array


@lru_cache(maxsize=1)  # A recording asks for the same one at every frame.
def draw_surroundings(camera: Camera, size: tuple[int, int], ground: bool, backdrop: Backdrop | None) -> Surroundings:
    """Draw the surroundings. The result is cached, so copy its picture before you draw on it."""
    width, height = size
    pixel_size = 2 * camera.half_height / height
    slope_x = ((np.arange(width) + 0.5 - width / 2) * pixel_size)[None, :]
    whole = Surroundings(
        np.empty((height, width, 3), np.uint8), np.empty((height, width), np.float32), np.empty((height, width), bool)
    )
    for top in range(0, height, _BAND_ROWS):
        slope_y = ((height / 2 - 0.5 - np.arange(top, min(top + _BAND_ROWS, height))) * pixel_size)[:, None]
        for array, band in zip(whole, _draw_band(camera, slope_x, slope_y, pixel_size, ground, backdrop), strict=True):
            array[top : top + _BAND_ROWS] = band
    return whole


def _draw_band(
    camera: Camera, slope_x: Array, slope_y: Array, pixel_size: float, ground: bool, backdrop: Backdrop | None
) -> Surroundings:
    """Draw some rows. `slope_x` and `slope_y` are the slopes of the pixels' rays, and `pixel_size` is one pixel's."""
    axes = camera.axes()
    eye = np.array(camera.eye)
    rays = slope_x[..., None] * axes[0] + slope_y[..., None] * axes[1] + axes[2]
    colors = np.full(rays.shape, SKY)
    inverse_depth = np.zeros(rays.shape[:2])
    if ground and eye[2] > 0:  # From below, the floor is not drawn.
        inverse_depth = np.maximum(-rays[..., 2] / eye[2], 0)
        depth = 1 / np.maximum(inverse_depth, 1e-9)
        colors = _floor_colors(eye[:2] + rays[..., :2] * depth[..., None], depth, pixel_size, camera)
    on_floor = inverse_depth > 0
    if backdrop:
        x, y, depth = axes @ (backdrop.middle(camera) - eye)
        within = np.maximum(np.abs(slope_x * depth - x), np.abs(slope_y * depth - y)) <= backdrop.size / 2
        shown = within & (depth > 0) & (inverse_depth * depth < 1)
        colors[shown] = backdrop.color
        on_floor[shown] = False
        inverse_depth[shown] = 1 / max(depth, 1e-9)
    return Surroundings(np.rint(colors * 255), inverse_depth, on_floor)


def _floor_colors(points: Array, depth: Array, pixel_size: float, camera: Camera) -> Array:
    """The floor's colour at these points. The grid fades before it can alias, and the floor fades into the sky."""
    footprint = (depth * pixel_size * np.maximum(1, 0.6 * depth / camera.eye[2]))[..., None]
    to_grid_line = np.abs((points / GRID_METRES + 0.5) % 1 - 0.5) * GRID_METRES
    grid_contrast = np.clip(1 - 12 * footprint / GRID_METRES, 0, 1)
    line = (np.clip(1.2 - to_grid_line / footprint, 0, 1) * grid_contrast).max(axis=-1)
    colors = FLOOR + line[..., None] * np.subtract(FLOOR_LINE, FLOOR)
    haze = np.clip((depth / camera.distance - 1.5) / 8, 0, 1)[..., None] ** 0.7
    return np.asarray(colors + haze * (SKY - colors))
