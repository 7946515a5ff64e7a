"""What the scenes of one env share: its own origin, and only the terrain that is near."""

import numpy as np

from dex_isaac_mcp.media.drawable import FLOOR, Array, Color, Part
from dex_isaac_mcp.models.shapes import Geom, Mesh
from dex_isaac_mcp.models.transforms import transform

NEAR_METRES = 5.0


def part_of(body: int, geom: Geom) -> Part:
    vertices, faces = geom.triangles()
    return Part(body, vertices.astype("f4"), faces, geom.color)


def near(mesh: Mesh, place: Array, color: Color = FLOOR) -> list[Part]:
    """The triangles of a mesh in the world that come within reach of a place, seen from above."""
    corners = mesh.vertices[:, :2].astype("f4")[mesh.faces]
    is_near = (corners.min(axis=1) < place[:2] + NEAR_METRES) & (corners.max(axis=1) > place[:2] - NEAR_METRES)
    used, faces = np.unique(mesh.faces[is_near.all(axis=1)], return_inverse=True)
    return [Part(-1, mesh.vertices[used].astype("f4"), faces.reshape(-1, 3), color)] if len(used) else []


def about_origin(poses: list[Array], origin: Array) -> Array:
    """With the world's pose added as the last."""
    return np.asarray(transform(-origin) @ np.array([*poses, np.eye(4)]))
