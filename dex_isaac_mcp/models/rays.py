"""Casts rays at triangle meshes."""

import numpy as np

from dex_isaac_mcp.models.shapes import Mesh
from dex_isaac_mcp.models.transforms import Array

_BATCH_TESTS = 1_000_000  # Faces times rays. It bounds the memory.


def ray_distances(mesh: Mesh, directions: Array) -> Array:
    """How far each ray from the origin goes before it meets the mesh. It is infinite for a ray that does not.

    Args:
        directions: Unit vectors, as (rays, 3).
    """
    nearest = np.full(len(directions), np.inf)
    batch = max(1, _BATCH_TESTS // len(directions))
    for start in range(0, len(mesh.faces), batch):
        a, b, c = mesh.vertices[mesh.faces[start : start + batch].T]
        volumes = (a * np.cross(b, c)).sum(axis=1, keepdims=True)
        # A ray meets a face if it is on the inner side of the three planes through the origin and the face's edges.
        sides = np.array([np.cross(*edge) * np.sign(volumes) @ directions.T for edge in ((a, b), (b, c), (c, a))])
        totals = sides.sum(axis=0)
        # Rounding must not let a ray slip through the edge between two faces.
        faces, rays = np.nonzero((totals > 0) & (sides >= -1e-9 * totals).all(axis=0))
        np.minimum.at(nearest, rays, np.abs(volumes[faces, 0]) / totals[faces, rays])
    return nearest
