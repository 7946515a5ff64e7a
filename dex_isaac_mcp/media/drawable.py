"""What a renderer draws, and the look that all renderers share."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from dex_isaac_mcp.media.camera import Camera
from dex_isaac_mcp.models.transforms import Array

Color = tuple[float, float, float]

SKY = (0.93, 0.945, 0.965)
FLOOR = (0.62, 0.66, 0.72)
FLOOR_LINE = (0.54, 0.58, 0.65)
GRID_METRES = 0.25
FAR_METRES = 1000.0  # A depth picture has nothing beyond this.
NO_PART = -1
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
    """Everything that stays the same while bodies move. Their poses are passed separately, as (bodies, 4, 4).

    `follows` has the bodies of a robot that travels, with which the camera of a clip is to travel too.
    """

    parts: tuple[Part, ...]
    ground: bool
    follows: range | None = None

    def has_same_meshes(self, other: "RenderScene") -> bool:
        """Whether another scene's parts have the same shapes."""
        pairs = zip(self.parts, other.parts, strict=False)
        return len(self.parts) == len(other.parts) and all(np.array_equal(a.vertices, b.vertices) for a, b in pairs)

    def points(self, poses: Array, bodies: int, first: int = 0) -> Array:
        """The vertices of `bodies` bodies from `first` on, in the world frame. With no parts, it is their origins."""
        parts = [part for part in self.parts if first <= part.body < first + bodies]
        moved = [part.vertices @ poses[part.body, :3, :3].T + poses[part.body, :3, 3] for part in parts]
        return np.concatenate(moved) if moved else np.asarray(poses[first : first + bodies, :3, 3])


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


class PartHits(NamedTuple):
    """What the ray through each pixel's centre meets first, as arrays of shape (height, width).

    Attributes:
        depth: Along the camera's forward axis, in metres, as float32. It is infinite where the ray meets no part.
        parts: The index of the part, or `NO_PART`.
    """

    depth: Array
    parts: Array


class Renderer(Protocol):
    """Draws a scene. Results report its `name`."""

    name: str

    def render(
        self, scene: RenderScene, poses: Array, camera: Camera, size: tuple[int, int], backdrop: Backdrop | None
    ) -> Array:
        """Draw an RGB picture, as bytes of shape (height, width, 3). `size` is (width, height)."""
        ...

    def render_hits(self, scene: RenderScene, poses: Array, camera: Camera, size: tuple[int, int]) -> PartHits:
        """Find the nearest part at each pixel, with no smoothing. The floor is left out."""
        ...
