"""Finds the meshes that enclose a camera, so that they can be left out of its pictures.

It casts rays in every direction. Unlike a test of inside and outside, that also works for a mesh that is hollow, open,
wound inconsistently or split by colour, as real housings are.
"""

from collections.abc import Mapping

import numpy as np

from dex_isaac_mcp.models.rays import ray_distances
from dex_isaac_mcp.models.shapes import Mesh
from dex_isaac_mcp.models.transforms import Array

_RAYS = 96
_ENCLOSED_SHARE = 0.9  # Of the rays, which must be blocked. A camera in an inside corner has 7/8 of them blocked.
_FITTING_METRES = 0.005  # A lens or a bezel stands out from its housing by no more than this.


def housing_of(meshes: Mapping[int, Mesh]) -> frozenset[int]:
    """Give the keys of the meshes that enclose the origin, and of the fittings within their bounding box."""
    directions = _spread_directions(_RAYS)
    distances = {key: ray_distances(mesh, directions) for key, mesh in meshes.items()}
    shells: set[int] = set()
    while distances:  # Each pass takes off the innermost layer.
        keys, table = np.array(list(distances)), np.array(list(distances.values()))
        is_blocked = np.isfinite(table).any(axis=0)
        if is_blocked.mean() < _ENCLOSED_SHARE:
            break
        shells.update(keys[table.argmin(axis=0)[is_blocked]].tolist())
        distances = {key: row for key, row in distances.items() if key not in shells}
    if not shells:
        return frozenset()
    points = np.concatenate([meshes[key].vertices for key in shells])
    low, high = points.min(axis=0) - _FITTING_METRES, points.max(axis=0) + _FITTING_METRES
    return frozenset(key for key, mesh in meshes.items() if ((low <= mesh.vertices) & (mesh.vertices <= high)).all())


def _spread_directions(count: int) -> Array:
    """Unit vectors that cover the sphere evenly, on a Fibonacci spiral: (count, 3)."""
    steps = np.arange(count) + 0.5
    z = 1 - 2 * steps / count
    angles = np.pi * (1 + np.sqrt(5)) * steps
    return np.column_stack([np.sqrt(1 - z**2) * np.cos(angles), np.sqrt(1 - z**2) * np.sin(angles), z])
