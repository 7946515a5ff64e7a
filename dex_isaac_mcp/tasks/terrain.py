"""Rough ground: one height field, with a square for each kind of ground and each level."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dex_isaac_mcp.models.shapes import Mesh, grid_mesh
from dex_isaac_mcp.models.transforms import Array

KINDS = ("bumps", "slopes", "steps")
LEVELS = 10
"""Level 0 is flat, and level `LEVELS` - 1 has the full height."""

MAX_LEVEL = "max_terrain_level"
"""A key of the env's `extras`. From 0 up, each reset draws a level from 0 to this, and the ladder is not climbed."""

_CELLS = 256  # Along the edge of a square.
_CELLS_PER_LEG = 3  # Along a leg's length.
_FULL_HEIGHT = 1.0  # Of the slopes' crests, in leg lengths.
_BUMP = 0.16  # The highest bump, as a share of the full height.
_STEP = 0.2  # The rise of the highest step, likewise.
_STEP_CELLS = 6
_SLOPE_CELLS = 12  # From a trough to a crest, which makes the steepest slope 1 in 4.


@dataclass(frozen=True)
class Terrain:
    """Ground for a robot whose legs are `leg_length` metres long. The levels rise along x, and the kinds along y."""

    leg_length: float

    @property
    def spacing(self) -> float:
        """The metres between two points of the field."""
        return self.leg_length / _CELLS_PER_LEG

    @property
    def elevation(self) -> float:
        """The metres from the lowest point to the highest, on the top level."""
        return _FULL_HEIGHT * self.leg_length

    @property
    def half_width(self) -> float:
        """The metres from the middle of a square to its edge."""
        return _CELLS * self.spacing / 2

    @cached_property
    def heights(self) -> Array:
        """(y, x), from 0 to 1. They are the same in every run."""
        random = np.random.default_rng(0)
        bumps = _BUMP * random.random((_CELLS, _CELLS))
        ridge = np.abs(np.arange(_CELLS) % (2 * _SLOPE_CELLS) / _SLOPE_CELLS - 1)
        slopes = np.maximum.outer(ridge, ridge)
        blocks = _STEP * random.random((_CELLS // _STEP_CELLS + 1,) * 2)
        steps = np.kron(blocks, np.ones((_STEP_CELLS, _STEP_CELLS)))[:_CELLS, :_CELLS]
        return np.kron(np.linspace(0, 1, LEVELS), np.concatenate([bumps, slopes, steps]))

    def full_squares(self) -> Array:
        """The heights of the top level's squares, as (kinds, y, x), in m."""
        return np.asarray(self.heights[:, -_CELLS:].reshape(len(KINDS), _CELLS, _CELLS) * self.elevation)

    def centres(self, kinds: Array, levels: Array) -> Array:
        """The x and y of the middle of each of these squares."""
        return np.column_stack([levels - (LEVELS - 1) / 2, kinds - (len(KINDS) - 1) / 2]) * 2 * self.half_width

    def mesh(self, kind: int, level: int) -> Mesh:
        """The surface of one square, to draw."""
        offsets = (np.arange(_CELLS) - (_CELLS - 1) / 2) * self.spacing
        x, y = self.centres(np.array([kind]), np.array([level])).T + offsets
        heights = self.heights[kind * _CELLS :, level * _CELLS :][:_CELLS, :_CELLS]
        return grid_mesh(x, y, heights * self.elevation)

    def height_at(self, x: Array, y: Array) -> Array:
        """The ground's height at these points, in m. Beyond the field, it is that of the edge.

        MuJoCo splits each cell into two triangles, along the diagonal on which both x and y rise.
        """
        rows, columns = self.heights.shape
        column = (x / self.spacing + (columns - 1) / 2).clip(0, columns - 1.001)
        row = (y / self.spacing + (rows - 1) / 2).clip(0, rows - 1.001)
        along_x, along_y = column % 1, row % 1
        corner = row.astype(int) * columns + column.astype(int)
        flat = self.heights.ravel()
        beside = flat[corner + np.where(along_x > along_y, 1, columns)]
        more, less = np.maximum(along_x, along_y), np.minimum(along_x, along_y)
        height = (1 - more) * flat[corner] + (more - less) * beside + less * flat[corner + columns + 1]
        return np.asarray(height * self.elevation)
