"""Finds and reads mesh files, with trimesh.

Parsed meshes are cached, because parsing DAE files would otherwise be most of a robot's load time.
"""

import hashlib
import io
import logging
import re
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.findings import RobotFinding, info
from dex_isaac_mcp.config.paths import find_file, find_moved_file
from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.errors import BadFileError, LimitError, NotFoundError, join_names
from dex_isaac_mcp.models.model_files import check_file
from dex_isaac_mcp.models.shapes import Mesh
from dex_isaac_mcp.models.transforms import apply

log = logging.getLogger(__name__)

_CACHE_VERSION = 2
_MAX_COLLISION_PARTS = 256
_CONVEX_VOLUME_SHARE = 0.95  # A shell that fills this much of its hull counts as convex.


class MeshPart(NamedTuple):
    """One object of a mesh file, with its colour if it has one."""

    mesh: Mesh
    color: tuple[float, float, float] | None


class MeshFinder:
    """Finds the meshes that the URDF or MJCF file at `model` names, and notes those that are not where it says."""

    def __init__(self, model: Path) -> None:
        self._model = model
        self._moved: dict[str, Path] = {}

    def find(self, reference: str, folders: Sequence[Path]) -> Path:
        """Return the mesh's file. An absolute path that does not exist is also looked for near the model."""
        try:
            return find_file(reference, folders)
        except NotFoundError:
            found = find_moved_file(reference, self._model.parent)
            if not found:
                raise
        self._moved[reference] = found
        return found

    def findings(self) -> list[RobotFinding]:
        """Return a finding for the meshes that were found somewhere else, if any were."""
        if not self._moved:
            return []
        replacements = join_names((f"{found} for {reference}" for reference, found in self._moved.items()), 2)
        message = (
            f"Some meshes have absolute paths that do not exist here, so files near the model are used: {replacements}."
        )
        return [info("mesh_moved", (), message, "Check that these are the right files.")]


def read_mesh(path: Path, cache: Path | None) -> list[MeshPart]:
    """Read a mesh file for drawing, as its separate objects. `cache` is the folder of parsed meshes."""
    return _cached(path, cache, "pieces", lambda: _parse(path))


def read_collision_mesh(path: Path, cache: Path | None) -> list[MeshPart]:
    """Read a mesh file as the parts that each collide as a convex hull.

    The parts are the file's objects if each is closed, or its separate shells if each is closed and convex. That is how
    a convex decomposition is saved. Any other file is one part.
    """

    def make() -> list[MeshPart]:
        return [MeshPart(mesh, None) for mesh in _collision_parts(read_mesh(path, cache))]

    return _cached(path, cache, "parts", make)


def check_triangles(count: int, source: object) -> None:
    """Refuse more triangles than the limit."""
    if count > limits.TRIANGLES:
        message = f"{source} has over the limit of {limits.TRIANGLES:,} triangles"
        raise LimitError(message, "Simplify the meshes. A simulation needs far less detail.")


def _cached(path: Path, cache: Path | None, kind: str, make: Callable[[], list[MeshPart]]) -> list[MeshPart]:
    check_file(path, limits.MESH_BYTES)
    if cache is None:
        return make()
    entry = cache / f"{kind}-{_fingerprint(path)}.npz"
    with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(entry) as stored:
        return [
            MeshPart(Mesh(stored[f"v{i}"], stored[f"f{i}"]), None if np.isnan(red) else (red, green, blue))
            for i, (red, green, blue) in enumerate(stored["colors"].tolist())
        ]
    parts = make()
    arrays: dict[str, Any] = {"colors": np.array([part.color or [np.nan] * 3 for part in parts])}
    for i, part in enumerate(parts):
        arrays[f"v{i}"], arrays[f"f{i}"] = part.mesh
    with suppress(OSError), atomic_write(entry) as partial:  # A cache that cannot be written only costs time.
        np.savez(partial, **arrays)
    return parts


def _collision_parts(parts: Sequence[MeshPart]) -> list[Mesh]:
    import trimesh

    objects = [trimesh.Trimesh(*part.mesh, process=False) for part in parts]
    if 1 < len(objects) <= _MAX_COLLISION_PARTS and all(mesh.is_watertight for mesh in objects):
        return [part.mesh for part in parts]
    whole = _merge([part.mesh for part in parts])
    joined = trimesh.Trimesh(*whole, process=False)
    if 1 < joined.body_count <= _MAX_COLLISION_PARTS and joined.is_watertight:
        shells = joined.split(only_watertight=False, repair=False)
        with suppress(RuntimeError):  # A flat shell has no hull.
            if all(abs(shell.volume) > _CONVEX_VOLUME_SHARE * shell.convex_hull.volume for shell in shells):
                return [_weld_vertices(shell.vertices.astype(np.float32), shell.faces) for shell in shells]
    return [whole]


def _merge(meshes: Sequence[Mesh]) -> Mesh:
    offsets = np.cumsum([0] + [len(mesh.vertices) for mesh in meshes])
    faces = [mesh.faces + offset for mesh, offset in zip(meshes, offsets, strict=False)]
    return Mesh(np.concatenate([mesh.vertices for mesh in meshes]), np.concatenate(faces))


def _fingerprint(path: Path) -> str:
    digest = hashlib.sha256(f"{_CACHE_VERSION}{path.suffix.lower()}".encode())
    materials = sorted(path.parent.glob("*.[mM][tT][lL]")) if path.suffix.lower() == ".obj" else []
    for file in (path, *materials):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:32]


def _parse(path: Path) -> list[MeshPart]:
    import trimesh

    log.info("reading the mesh %s (%.1f MB) for the first time", path.name, path.stat().st_size / 1e6)
    try:
        scene = trimesh.load_scene(path, process=False, split_objects=True)
        if not scene.geometry and path.suffix.lower() == ".dae":  # pycollada drops a mesh whose material is broken.
            plain = re.sub(rb"(?s)<bind_material>.*?</bind_material>", b"", path.read_bytes())
            scene = trimesh.load_scene(io.BytesIO(plain), file_type="dae", process=False)
        scale = _metres_per_unit(path)
        placed = [(pose, scene.geometry[name]) for pose, name in map(scene.graph.get, scene.graph.nodes_geometry)]
        placed = [(pose, mesh) for pose, mesh in placed if isinstance(mesh, trimesh.Trimesh) and len(mesh.faces)]
        check_triangles(sum(len(mesh.faces) for _, mesh in placed), path)
        parts = []
        for pose, mesh in placed:
            vertices = (apply(pose, np.asarray(mesh.vertices)) * scale).astype(np.float32)
            parts.append(MeshPart(_weld_vertices(vertices, np.asarray(mesh.faces)), _color(mesh.visual)))
    except LimitError:
        raise
    except Exception as error:  # trimesh's parsers raise whatever a corrupt file leads them into.
        message = f"cannot read the mesh {path} ({type(error).__name__}: {error})"
        raise BadFileError(message, "Export it again as STL, OBJ, DAE or GLB.") from error
    if not parts or not all(np.isfinite(part.mesh.vertices).all() for part in parts):
        raise BadFileError(f"the mesh {path} has no usable triangles", "Export it again as STL, OBJ, DAE or GLB.")
    return parts


def _weld_vertices(vertices: Any, faces: Any) -> Mesh:
    unique, index = np.unique(vertices[faces.ravel()], axis=0, return_inverse=True)
    return Mesh(unique, index.reshape(-1, 3).astype(np.int32))


def _metres_per_unit(path: Path) -> float:
    """Return a COLLADA file's unit, which trimesh does not apply. Its up axis is ignored, as ROS ignores it."""
    if path.suffix.lower() != ".dae":
        return 1.0
    unit = re.search(rb"<unit\b[^>]*\bmeter\s*=\s*[\"']([^\"']+)", path.read_bytes())
    return float(unit[1].replace(b",", b".")) if unit else 1.0


def _color(visual: Any) -> tuple[float, float, float] | None:
    if visual.kind in ("vertex", "face"):
        rgba = visual.main_color
    elif visual.kind == "texture":
        image = getattr(visual.material, "baseColorTexture", None)
        rgba = np.asarray(image.convert("RGB")).mean(axis=(0, 1)) if image else visual.material.main_color
    else:
        return None
    red, green, blue = (float(channel) / 255 for channel in rgba[:3])
    return red, green, blue
