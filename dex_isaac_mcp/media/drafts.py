"""Makes a scene quick to draw, for a clip that must cost little."""

from dataclasses import replace

import numpy as np

from dex_isaac_mcp.media.drawable import Part, RenderScene


def coarsened(scene: RenderScene, cell: float) -> RenderScene:
    """Merge each part's vertices that share a cube of this edge, in metres, and drop the triangles that collapse."""
    return replace(scene, parts=tuple(_coarsened(part, cell) for part in scene.parts))


def _coarsened(part: Part, cell: float) -> Part:
    cells = np.floor((part.vertices - part.vertices.min(axis=0)) / cell).astype(np.int64)
    _, merged, counts = np.unique(
        np.ravel_multi_index(cells.T, cells.max(axis=0) + 1), return_inverse=True, return_counts=True
    )
    vertices = np.column_stack([np.bincount(merged, column) for column in part.vertices.T]) / counts[:, None]
    faces = np.sort(merged[part.faces], axis=1)
    faces = faces[(faces[:, 0] < faces[:, 1]) & (faces[:, 1] < faces[:, 2])]
    _, distinct = np.unique(np.ravel_multi_index(faces.T, (len(vertices),) * 3), return_index=True)
    return replace(part, vertices=vertices.astype(np.float32), faces=faces[distinct])
