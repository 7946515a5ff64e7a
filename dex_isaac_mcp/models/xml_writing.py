"""What the URDF and MJCF writers share: numbers as text, and the mesh files beside the model."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from lxml import etree
from numpy.typing import ArrayLike

from dex_isaac_mcp.models.model import Link
from dex_isaac_mcp.models.shapes import Geom, Mesh
from dex_isaac_mcp.models.transforms import Array

_DIGITS = 12


class XmlModel(NamedTuple):
    """A model file that has not been saved yet.

    Attributes:
        meshes: Each mesh file that it refers to, by its path from the model's folder.
        renamed: The new name of each link whose own the format does not allow.
    """

    root: Any
    meshes: dict[str, Mesh]
    renamed: dict[str, str]

    def text(self) -> bytes:
        return bytes(etree.tostring(self.root, encoding="utf-8", xml_declaration=True, pretty_print=True))


def element(parent: Any, tag: str, /, **attributes: str | ArrayLike | None) -> Any:
    """Add an element. A number or an array becomes text, and an attribute that is None is left out."""
    texts = {
        key: value if isinstance(value, str) else " ".join(f"{number + 0.0:.{_DIGITS}g}" for number in np.ravel(value))
        for key, value in attributes.items()
        if value is not None
    }
    return etree.SubElement(parent, tag, texts)


class MeshFiles:
    """Names the mesh files of one model, which go into the folder `folder` beside it."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.meshes: dict[str, Mesh] = {}

    def add(self, link: Link, role: str, mesh: Mesh) -> str:
        """Give a mesh a path of its own. The number keeps apart links whose names differ only in case or in signs."""
        stem = re.sub(r"\W+", "_", link.name, flags=re.ASCII)[:60]
        path = f"{self._folder}/{stem}_{role}_{len(self.meshes)}.obj"
        self.meshes[path] = mesh
        return path


def convex_parts(geom: Geom) -> list[Mesh]:
    """The meshes that a mesh collider is written as. Neither format can ask for a decomposition, so its parts are."""
    from scipy.spatial import ConvexHull

    def outward(points: Array) -> Mesh:
        hull = ConvexHull(points)
        corners = points[hull.simplices]
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        is_outward = (normals * hull.equations[:, :3]).sum(axis=1) > 0
        return Mesh(points, np.where(is_outward[:, None], hull.simplices, hull.simplices[:, ::-1]))

    assert geom.mesh
    return [outward(points) for points in geom.hulls] or [geom.mesh]


def write_obj(mesh: Mesh, path: Path) -> None:
    """Save a mesh as Wavefront OBJ."""
    import trimesh

    trimesh.Trimesh(*mesh, process=False).export(path, file_type="obj", include_normals=False, header=None)
