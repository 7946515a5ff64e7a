"""Helpers for drawing one env out of many: around its own origin, and with only the terrain close to the robot."""

import numpy as np

from dex_isaac_mcp.media.drawable import FLOOR, Color, Part
from dex_isaac_mcp.models.shapes import Geom, Mesh
from dex_isaac_mcp.models.transforms import Array, transform

NEAR_METRES = 5.0


def geom_part(body: int, geom: Geom) -> Part:
    """Turn a geom into triangles that move with the body of that index."""
    vertices, faces = geom.triangles()
    return Part(body, vertices.astype("f4"), faces, geom.color)


def nearby_parts(mesh: Mesh, position: Array, color: Color = FLOOR) -> list[Part]:
    """Cut a mesh in the world frame down to its triangles within `NEAR_METRES` of a position, seen from above."""
    corners = mesh.vertices[:, :2].astype("f4")[mesh.faces]
    is_near = (corners.min(axis=1) < position[:2] + NEAR_METRES) & (corners.max(axis=1) > position[:2] - NEAR_METRES)
    used, faces = np.unique(mesh.faces[is_near.all(axis=1)], return_inverse=True)
    return [Part(-1, mesh.vertices[used].astype("f4"), faces.reshape(-1, 3), color)] if len(used) else []


def poses_from_origin(poses: list[Array], origin: Array) -> Array:
    """Express poses relative to an env's origin, and append the pose of the world."""
    return np.asarray(transform(-origin) @ np.array([*poses, np.eye(4)]))
