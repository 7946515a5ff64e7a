"""What a renderer draws, and the look that all renderers share."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from dex_isaac_mcp.media.camera import Camera

Array = NDArray[Any]
Color = tuple[float, float, float]

SKY = (0.93, 0.945, 0.965)
FLOOR = (0.62, 0.66, 0.72)
FLOOR_LINE = (0.54, 0.58, 0.65)
GRID_METRES = 0.25
BLACK_LIFT = 0.14  # Colours are raised by this much, or the form of a black part would not show.
TO_SUN = np.array([0.35, -0.25, 1.0]) / np.linalg.norm([0.35, -0.25, 1.0])


@dataclass(frozen=True, eq=False)
class Part:
    """Triangles of one colour, in the frame of the body with this index."""

    body: int
    vertices: Array
    faces: Array
    color: Color


@dataclass(frozen=True, eq=False)
class RenderScene:
    """All that stays the same while bodies move. Their poses come apart from it, as (bodies, 4, 4)."""

    parts: tuple[Part, ...]
    ground: bool

    def points(self, poses: Array, bodies: int) -> Array:
        """The origins and vertices of the first `bodies` bodies, in the world."""
        parts = [part for part in self.parts if part.body < bodies]
        moved = [part.vertices @ poses[part.body, :3, :3].T + poses[part.body, :3, 3] for part in parts]
        return np.concatenate(moved) if moved else np.asarray(poses[:bodies, :3, 3])


@dataclass(frozen=True)
class Backdrop:
    """A square panel that faces whichever camera looks, `distance` behind `centre`."""

    color: Color
    size: float
    centre: tuple[float, float, float]
    distance: float

    def middle(self, camera: Camera) -> Array:
        return np.asarray(self.centre + self.distance * camera.axes()[2])


class Renderer(Protocol):
    name: str

    def render(
        self, scene: RenderScene, poses: Array, camera: Camera, size: tuple[int, int], backdrop: Backdrop | None
    ) -> Array:
        """A (height, width, 3) picture of bytes. `size` is width, height."""
        ...
