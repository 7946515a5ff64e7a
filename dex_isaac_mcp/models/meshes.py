"""Mesh files, through trimesh. Parsed meshes are cached, because DAE parsing would be most of a robot's load time."""

import hashlib
import io
import re
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dex_isaac_mcp.errors import BadFileError
from dex_isaac_mcp.files import replacing
from dex_isaac_mcp.models.shapes import Mesh
from dex_isaac_mcp.models.transforms import apply

_CACHE_VERSION = 1


class Piece(NamedTuple):
    """The part of a mesh file that has one colour, or none."""

    mesh: Mesh
    color: tuple[float, float, float] | None


def read_mesh(path: Path, cache: Path | None) -> list[Piece]:
    if cache is None:
        return _parse(path)
    entry = cache / f"{_fingerprint(path)}.npz"
    with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(entry) as stored:
        return [
            Piece(Mesh(stored[f"v{i}"], stored[f"f{i}"]), None if np.isnan(red) else (red, green, blue))
            for i, (red, green, blue) in enumerate(stored["colors"].tolist())
        ]
    pieces = _parse(path)
    arrays: dict[str, Any] = {"colors": np.array([piece.color or [np.nan] * 3 for piece in pieces])}
    for i, piece in enumerate(pieces):
        arrays[f"v{i}"], arrays[f"f{i}"] = piece.mesh
    with suppress(OSError), replacing(entry) as partial:  # A cache that cannot be written only costs time.
        np.savez(partial, **arrays)
    return pieces


def _fingerprint(path: Path) -> str:
    digest = hashlib.sha256(f"{_CACHE_VERSION}{path.suffix.lower()}".encode())
    materials = sorted(path.parent.glob("*.[mM][tT][lL]")) if path.suffix.lower() == ".obj" else []
    for file in (path, *materials):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:32]


def _parse(path: Path) -> list[Piece]:
    import trimesh

    try:
        scene = trimesh.load_scene(path, process=False)
        if not scene.geometry and path.suffix.lower() == ".dae":  # pycollada drops a mesh whose material is broken.
            plain = re.sub(rb"(?s)<bind_material>.*?</bind_material>", b"", path.read_bytes())
            scene = trimesh.load_scene(io.BytesIO(plain), file_type="dae", process=False)
        scale = _metres_per_unit(path)
        pieces = []
        for node in scene.graph.nodes_geometry:
            pose, name = scene.graph[node]
            part = scene.geometry[name]
            if isinstance(part, trimesh.Trimesh) and len(part.faces):
                vertices = (apply(pose, np.asarray(part.vertices)) * scale).astype(np.float32)
                pieces.append(Piece(_welded(vertices, np.asarray(part.faces)), _color(part.visual)))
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
