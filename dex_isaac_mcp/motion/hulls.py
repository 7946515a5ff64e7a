"""The convex hull of a body's colliders, which is all that the search for a grasp knows of its shape."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import ConvexHull

from dex_isaac_mcp.models.shapes import Geom, collider_points
from dex_isaac_mcp.models.transforms import Array


class Hull:
    """A convex hull, in its body's frame.

    Attributes:
        vertices: Its corners.
        normals: The outward unit normal of each face.
    """

    def __init__(self, colliders: Sequence[Geom]) -> None:
        points = collider_points(colliders)
        hull = ConvexHull(points)
        self.vertices: Array = points[hull.vertices]
        self.normals: Array = hull.equations[:, :3]
        self._offsets = hull.equations[:, 3]
        corners = points[hull.simplices]
        self._areas = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1)

    def exit(self, point: Array, direction: Array) -> tuple[float, Array]:
        """How far a ray from a point inside goes before it leaves the hull, and the normal where it does."""
        facing = (self.normals @ direction).clip(1e-12)
        distances = (-(self.normals @ point + self._offsets)).clip(1e-9) / facing
        face = int(distances.argmin())
        return float(distances[face]), self.normals[face]

    def last_crossing(self, point: Array, direction: Array) -> float | None:
        """Like `exit`, for a point that may be outside. None if the line misses the hull."""
        facing, room = self.normals @ direction, -(self.normals @ point + self._offsets)
        with np.errstate(divide="ignore", invalid="ignore"):
            distances = room / facing
        entry, leaving = distances[facing < 0].max(), distances[facing > 0].min()
        return float(leaving) if entry <= leaving and (room[facing == 0] >= 0).all() else None

    def extent(self, point: Array, direction: Array) -> float:
        """How far the hull reaches beyond a point, in a direction."""
        return float(((self.vertices - point) @ direction).max())

    def largest_faces(self, count: int) -> Array:
        """The normals of the largest triangles."""
        return np.asarray(self.normals[np.argsort(-self._areas, kind="stable")[:count]])
