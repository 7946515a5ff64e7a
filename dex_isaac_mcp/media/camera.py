"""A pinhole camera with Z up, and how to aim it so that a subject fills the frame."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dex_isaac_mcp.errors import BadArgumentError

Point = tuple[float, float, float]

FOV_DEGREES = 35.0  # vertical
HALF_HEIGHT = math.tan(math.radians(FOV_DEGREES) / 2)
THREE_QUARTER = (1.0, -0.9, 0.55)


@dataclass(frozen=True)
class Camera:
    eye: Point
    target: Point

    def __post_init__(self) -> None:
        if self.distance < 1e-6:
            raise BadArgumentError("the camera's eye and target are the same point", "Move the eye away.")

    @property
    def distance(self) -> float:
        return math.dist(self.eye, self.target)

    @property
    def near(self) -> float:
        """Nothing closer than this is drawn."""
        return min(0.02 * self.distance, 0.05)

    def axes(self) -> NDArray[Any]:
        """Rows: right, up and forward, in the world."""
        return _axes(np.subtract(self.target, self.eye))


def as_point(values: ArrayLike) -> Point:
    x, y, z = (np.round(np.asarray(values, float), 5) + 0.0).tolist()
    return x, y, z


def bounding_sphere(points: NDArray[Any]) -> tuple[Point, float]:
    centre = (points.min(axis=0) + points.max(axis=0)) / 2
    return as_point(centre), max(float(np.linalg.norm(points - centre, axis=1).max()), 0.005)


def frame_points(
    points: NDArray[Any], direction: ArrayLike, aspect: float, margin: float, raise_frac: float = 0
) -> Camera:
    """The nearest camera along `direction` that sees all points, above the lowest `raise_frac` of the picture.

    Each edge of the picture is a plane through the eye. Pushing the planes against the points fixes the eye.
    """
    if np.linalg.norm(direction) < 1e-9:
        raise BadArgumentError("the direction is zero", "Give a vector from the robot to the camera, as [1, -1, 0.5].")
    centre, radius = bounding_sphere(points)
    axes = _axes(-np.asarray(direction, float))
    local = (points - centre) @ axes.T
    depth = local[:, 2]
    middles = np.array([0, raise_frac]) * HALF_HEIGHT
    halves = np.array([aspect, 1 - raise_frac]) * HALF_HEIGHT / margin
    highs = (local[:, :2] - np.outer(depth, middles + halves)).max(axis=0)
    lows = (local[:, :2] - np.outer(depth, middles - halves)).min(axis=0)
    back = max(float(((highs - lows) / (2 * halves)).max()), 0.2 * radius - float(depth.min()))
    target = centre + ((highs + lows) / 2 - middles * back) @ axes[:2]
    return Camera(as_point(target - back * axes[2]), as_point(target))


def _axes(toward: NDArray[Any]) -> NDArray[Any]:
    forward = toward / np.linalg.norm(toward)
    right = np.cross(forward, (0, 0, 1) if abs(forward[2]) < 1 - 1e-9 else (0, 1, 0))
    right /= np.linalg.norm(right)
    return np.array([right, np.cross(right, forward), forward])
