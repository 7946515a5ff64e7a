"""A pinhole camera, and how to aim it so that a subject fills the frame."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from dex_isaac_mcp.errors import BadArgumentError
from dex_isaac_mcp.models.transforms import Array, transform

Point = tuple[float, float, float]

FOV_DEGREES = 35.0  # The default vertical field of view.
HALF_HEIGHT = math.tan(math.radians(FOV_DEGREES) / 2)  # Half the height of the picture at a distance of 1.
THREE_QUARTER = (1.0, -0.9, 0.55)  # The direction from the subject to the camera in the default view.


@dataclass(frozen=True)
class Camera:
    """A camera at `eye` that looks at `target`. Both are in the world frame, in metres.

    Attributes:
        up: The direction in the world that is up in the picture. None keeps the horizon level.
        fov: The vertical field of view, in rad.
        fixed_near: The distance of the near plane, in metres. None suits it to the distance of the target.
        hidden_parts: The indices of the scene's parts that it does not see, such as its own housing.
    """

    eye: Point
    target: Point
    up: Point | None = None
    fov: float = math.radians(FOV_DEGREES)
    fixed_near: float | None = None
    hidden_parts: frozenset[int] = frozenset()

    def __post_init__(self) -> None:
        if self.distance < 1e-6:
            raise BadArgumentError(
                "the camera's eye and target are the same point", "Move the eye away from the target."
            )

    @property
    def distance(self) -> float:
        """The distance from the eye to the target."""
        return math.dist(self.eye, self.target)

    @property
    def near(self) -> float:
        """The distance of the near plane. Nothing closer than this is drawn."""
        return self.fixed_near or min(0.02 * self.distance, 0.05)

    @property
    def half_height(self) -> float:
        """Half the height of the picture at a distance of 1."""
        return math.tan(self.fov / 2)

    def axes(self) -> Array:
        """The camera's right, up and forward directions in the world frame, as the rows of a matrix."""
        return _axes(np.subtract(self.target, self.eye), self.up)

    def pose(self) -> Array:
        """The optical frame in the world, as a 4x4 matrix: +x is right in the picture, +y down and +z forward."""
        return transform(self.eye, self.axes().T * (1, -1, 1))

    def intrinsics(self, size: tuple[int, int]) -> Array:
        """The 3x3 camera matrix for a picture of (width, height). The top left pixel's centre is at (0, 0)."""
        width, height = size
        focal = height / 2 / self.half_height
        return np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])

    def ray_slopes(self, size: tuple[int, int]) -> tuple[Array, Array]:
        """How far the rays through the pixels' centres go right, by column, and up, by row, for each metre forward."""
        (focal, _, centre_x), (_, _, centre_y), _ = self.intrinsics(size)
        return (np.arange(size[0]) - centre_x) / focal, (centre_y - np.arange(size[1])) / focal


def as_point(values: ArrayLike) -> Point:
    """Three numbers as a tuple of floats, rounded to 0.01 mm."""
    x, y, z = (np.round(np.asarray(values, float), 5) + 0.0).tolist()
    return x, y, z


def bounding_sphere(points: Array) -> tuple[Point, float]:
    """The centre and radius of a sphere around the points. The radius is at least 5 mm."""
    centre = (points.min(axis=0) + points.max(axis=0)) / 2
    return as_point(centre), max(float(np.linalg.norm(points - centre, axis=1).max()), 0.005)


def frame_points(points: Array, direction: ArrayLike, aspect: float, margin: float, raise_frac: float = 0) -> Camera:
    """Find the nearest camera that sees all the points.

    Each edge of the picture is a plane through the eye. Pushing those planes against the points fixes the eye.

    Args:
        direction: From the subject to the camera.
        aspect: The picture's width over its height.
        margin: How many times larger than the subject the picture is.
        raise_frac: The fraction of the picture's height to leave empty at the bottom, as for a caption.
    """
    if np.linalg.norm(direction) < 1e-9:
        raise BadArgumentError(
            "the camera's direction is the zero vector",
            "Give a vector from the robot to the camera, such as [1, -1, 0.5].",
        )
    centre, radius = bounding_sphere(points)
    axes = _axes(-np.asarray(direction, float))
    local = (points - centre) @ axes.T
    depth = local[:, 2]
    centre_slopes = np.array([0, raise_frac]) * HALF_HEIGHT
    half_slopes = np.array([aspect, 1 - raise_frac]) * HALF_HEIGHT / margin
    highs = (local[:, :2] - np.outer(depth, centre_slopes + half_slopes)).max(axis=0)
    lows = (local[:, :2] - np.outer(depth, centre_slopes - half_slopes)).min(axis=0)
    distance = max(float(((highs - lows) / (2 * half_slopes)).max()), 0.2 * radius - float(depth.min()))
    target = centre + ((highs + lows) / 2 - centre_slopes * distance) @ axes[:2]
    return Camera(as_point(target - distance * axes[2]), as_point(target))


def _axes(toward: Array, up: Point | None = None) -> Array:
    forward = toward / np.linalg.norm(toward)
    if up is None:
        up = (0, 0, 1) if abs(forward[2]) < 1 - 1e-9 else (0, 1, 0)
    right = np.cross(forward, up)
    right /= np.linalg.norm(right)
    return np.array([right, np.cross(right, forward), forward])
