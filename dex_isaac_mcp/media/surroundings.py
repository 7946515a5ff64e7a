"""The sky, the floor and the backdrop. They are planes, so each pixel's ray meets them in closed form."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.media.camera import HALF_HEIGHT, Camera
from dex_isaac_mcp.media.drawable import FLOOR, FLOOR_LINE, GRID_METRES, SKY, Array, Backdrop

_BAND_ROWS = 128


class Surroundings(NamedTuple):
    """`closeness` is the inverse depth of what hides things behind it; `on_floor` is where a shadow can fall."""

    picture: Array
    closeness: Array
    on_floor: Array


@lru_cache(maxsize=1)  # A recording asks for the same one at every frame.
def surroundings(camera: Camera, size: tuple[int, int], ground: bool, backdrop: Backdrop | None) -> Surroundings:
    width, height = size
    pitch = 2 * HALF_HEIGHT / height
    across = ((np.arange(width) + 0.5 - width / 2) * pitch)[None, :]
    whole = Surroundings(
        np.empty((height, width, 3), np.uint8), np.empty((height, width), np.float32), np.empty((height, width), bool)
    )
    for top in range(0, height, _BAND_ROWS):
        rise = ((height / 2 - 0.5 - np.arange(top, min(top + _BAND_ROWS, height))) * pitch)[:, None]
        for array, band in zip(whole, _band(camera, across, rise, pitch, ground, backdrop), strict=True):
            array[top : top + _BAND_ROWS] = band
    return whole


def _band(
    camera: Camera, across: Array, rise: Array, pitch: float, ground: bool, panel: Backdrop | None
) -> Surroundings:
    axes, eye = camera.axes(), np.array(camera.eye)
    rays = across[..., None] * axes[0] + rise[..., None] * axes[1] + axes[2]
    colors, closeness = np.full(rays.shape, SKY), np.zeros(rays.shape[:2])
    if ground and eye[2] > 0:  # From below, the floor is not drawn.
        closeness = np.maximum(-rays[..., 2] / eye[2], 0)
        depth = 1 / np.maximum(closeness, 1e-9)
        colors = _floor(eye[:2] + rays[..., :2] * depth[..., None], depth, pitch, camera)
    on_floor = closeness > 0
    if panel:
        x, y, depth = axes @ (panel.middle(camera) - eye)
        within = np.maximum(np.abs(across * depth - x), np.abs(rise * depth - y)) <= panel.size / 2
        shown = within & (depth > 0) & (closeness * depth < 1)
        colors[shown], on_floor[shown] = panel.color, False
        closeness[shown] = 1 / max(depth, 1e-9)
    return Surroundings(np.rint(colors * 255), closeness, on_floor)


def _floor(places: Array, depth: Array, pitch: float, camera: Camera) -> Array:
    """A grid, for scale, that fades before it can alias; and the floor fades into the sky."""
    footprint = (depth * pitch * np.maximum(1, 0.6 * depth / camera.eye[2]))[..., None]
    off_line = np.abs((places / GRID_METRES + 0.5) % 1 - 0.5) * GRID_METRES
    line = (np.clip(1.2 - off_line / footprint, 0, 1) * np.clip(1 - 12 * footprint / GRID_METRES, 0, 1)).max(axis=-1)
    colors = FLOOR + line[..., None] * np.subtract(FLOOR_LINE, FLOOR)
    haze = np.clip((depth / camera.distance - 1.5) / 8, 0, 1)[..., None] ** 0.7
    return np.asarray(colors + haze * (SKY - colors))
