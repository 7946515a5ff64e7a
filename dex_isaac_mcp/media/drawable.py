"""What a renderer draws, and the look that all renderers share."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from dex_isaac_mcp.media.camera import Camera
from dex_isaac_mcp.models.transforms import Array

Color = tuple[float, float, float]

SKY = (0.93, 0.945, 0.965)
FLOOR = (0.62, 0.66, 0.72)
FLOOR_LINE = (0.54, 0.58, 0.65)
GRID_METRES = 0.25
BLACK_LIFT = 0.14  # Colours are brightened by this much, so that the shape of a black part still shows.
TO_SUN = np.array([0.35, -0.25, 1.0]) / np.linalg.norm([0.35, -0.25, 1.0])


@dataclass(frozen=True, eq=False)
class Part:
    """A mesh of one colour, in the frame of the body whose index is `body`. The colour is RGB, from 0 to 1."""

    body: int
    vertices: Array
    faces: Array
    color: Color


@dataclass(frozen=True, eq=False)
class RenderScene:
    """Everything that stays the same while bodies move. Their poses are passed separately, as (bodies, 4, 4)."""

    parts: tuple[Part, ...]
    ground: bool

    def points(self, poses: Array, bodies: int) -> Array:
        """The vertices of the first `bodies` bodies in the world frame, or their origins if they have no parts."""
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
        """The centre of the panel itself when this camera looks, in the world frame."""
        return np.asarray(self.centre + self.distance * camera.axes()[2])


class Renderer(Protocol):
    """Draws a scene. Results report its `name`."""

    name: str

    def render(
        self, scene: RenderScene, poses: Array, camera: Camera, size: tuple[int, int], backdrop: Backdrop | None
    ) -> Array:
        """Draw an RGB picture, as bytes of shape (height, width, 3). `size` is (width, height)."""
        ...
