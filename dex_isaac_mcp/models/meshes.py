"""Mesh files, through trimesh. Parsed meshes are cached, because DAE parsing would be most of a robot's load time."""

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
from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.errors import BadFileError, LimitError
from dex_isaac_mcp.models.model_files import check_file
from dex_isaac_mcp.models.shapes import Mesh
from dex_isaac_mcp.models.transforms import apply

log = logging.getLogger(__name__)

_CACHE_VERSION = 2
_MOST_PARTS = 256
_CONVEX = 0.95  # Of the volume of its hull.


class Piece(NamedTuple):
    """The part of a mesh file that has one colour, or none."""

    mesh: Mesh
    color: tuple[float, float, float] | None


def read_mesh(path: Path, cache: Path | None) -> list[Piece]:
    """A mesh file as it is drawn."""
    return _cached(path, cache, "pieces", lambda: _parse(path))


def read_collision_mesh(path: Path, cache: Path | None) -> list[Piece]:
    """A mesh file as the parts that each collide as a convex hull.

    Those are its objects, if each is closed; or its separate shells, if each is closed and convex. That is how a
    convex decomposition is saved. Any other file is one part.
    """
    return _cached(path, cache, "parts", lambda: [Piece(part, None) for part in _parts(read_mesh(path, cache))])


def check_triangles(count: int, source: object) -> None:
    """Refuse more triangles than the limit."""
    if count > limits.TRIANGLES:
        message = f"{source} has over the limit of {limits.TRIANGLES:,} triangles"
        raise LimitError(message, "Simplify the meshes: a robot needs far less detail.")


def _cached(path: Path, cache: Path | None, kind: str, make: Callable[[], list[Piece]]) -> list[Piece]:
    check_file(path, limits.MESH_BYTES)
    if cache is None:
        return make()
    entry = cache / f"{kind}-{_fingerprint(path)}.npz"
    with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(entry) as stored:
        return [
            Piece(Mesh(stored[f"v{i}"], stored[f"f{i}"]), None if np.isnan(red) else (red, green, blue))
            for i, (red, green, blue) in enumerate(stored["colors"].tolist())
        ]
    pieces = make()
    arrays: dict[str, Any] = {"colors": np.array([piece.color or [np.nan] * 3 for piece in pieces])}
    for i, piece in enumerate(pieces):
        arrays[f"v{i}"], arrays[f"f{i}"] = piece.mesh
    with suppress(OSError), atomic_write(entry) as partial:  # A cache that cannot be written only costs time.
        np.savez(partial, **arrays)
    return pieces


def _parts(pieces: Sequence[Piece]) -> list[Mesh]:
    import trimesh

    objects = [trimesh.Trimesh(*piece.mesh, process=False) for piece in pieces]
    if 1 < len(objects) <= _MOST_PARTS and all(each.is_watertight for each in objects):
        return [piece.mesh for piece in pieces]
    whole = _merged([piece.mesh for piece in pieces])
    joined = trimesh.Trimesh(*whole, process=False)
    if 1 < joined.body_count <= _MOST_PARTS and joined.is_watertight:
        shells = joined.split(only_watertight=False, repair=False)
        with suppress(RuntimeError):  # A flat shell has no hull.
            if all(abs(shell.volume) > _CONVEX * shell.convex_hull.volume for shell in shells):
                return [_welded(shell.vertices.astype(np.float32), shell.faces) for shell in shells]
    return [whole]


def _merged(meshes: Sequence[Mesh]) -> Mesh:
    firsts = np.cumsum([0] + [len(mesh.vertices) for mesh in meshes])
    faces = [mesh.faces + first for mesh, first in zip(meshes, firsts, strict=False)]
    return Mesh(np.concatenate([mesh.vertices for mesh in meshes]), np.concatenate(faces))


def _fingerprint(path: Path) -> str:
    digest = hashlib.sha256(f"{_CACHE_VERSION}{path.suffix.lower()}".encode())
    materials = sorted(path.parent.glob("*.[mM][tT][lL]")) if path.suffix.lower() == ".obj" else []
    for file in (path, *materials):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:32]


def _parse(path: Path) -> list[Piece]:
    import trimesh

    log.info("reading the mesh %s (%.1f MB) for the first time", path.name, path.stat().st_size / 1e6)
    try:
        scene = trimesh.load_scene(path, process=False, split_objects=True)
        if not scene.geometry and path.suffix.lower() == ".dae":  # pycollada drops a mesh whose material is broken.
            plain = re.sub(rb"(?s)<bind_material>.*?</bind_material>", b"", path.read_bytes())
            scene = trimesh.load_scene(io.BytesIO(plain), file_type="dae", process=False)
        scale = _metres_per_unit(path)
        placed = [(pose, scene.geometry[name]) for pose, name in map(scene.graph.get, scene.graph.nodes_geometry)]
        placed = [(pose, part) for pose, part in placed if isinstance(part, trimesh.Trimesh) and len(part.faces)]
        check_triangles(sum(len(part.faces) for _, part in placed), path)
        pieces = []
        for pose, part in placed:
            vertices = (apply(pose, np.asarray(part.vertices)) * scale).astype(np.float32)
            pieces.append(Piece(_welded(vertices, np.asarray(part.faces)), _color(part.visual)))
    except LimitError:
        raise
    except Exception as error:  # trimesh's parsers raise whatever a corrupt file leads them into.
        message = f"cannot read the mesh {path} ({type(error).__name__}: {error})"
        raise BadFileError(message, "Export it again as STL, OBJ, DAE or GLB.") from error
    if not pieces or not all(np.isfinite(piece.mesh.vertices).all() for piece in pieces):
        raise BadFileError(f"the mesh {path} has no usable triangles", "Export it again as STL, OBJ, DAE or GLB.")
    return pieces


def _welded(vertices: Any, faces: Any) -> Mesh:
    unique, index = np.unique(vertices[faces.ravel()], axis=0, return_inverse=True)
    return Mesh(unique, index.reshape(-1, 3).astype(np.int32))


def _metres_per_unit(path: Path) -> float:
    """trimesh leaves COLLADA's unit unapplied. Its up axis is ignored, as ROS ignores it."""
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
