"""Compiles an MJCF file, even if MuJoCo would refuse it for a fault that the other readers repair."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import mujoco
import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.findings import RobotFinding, error, warning
from dex_isaac_mcp.errors import BadFileError, NotFoundError, WorkbenchError
from dex_isaac_mcp.models.meshes import MeshFinder
from dex_isaac_mcp.models.mjcf.sources import SourceFiles
from dex_isaac_mcp.models.model_files import check_file
from dex_isaac_mcp.models.transforms import Array, from_quaternion
from dex_isaac_mcp.models.xml_files import read_xml

NO_MASS = 1e-12  # What a massless body is given, so that it compiles.

log = logging.getLogger(__name__)

# Without a handler, MuJoCo drops a log file in the working folder.
mujoco.set_mju_user_warning(log.warning)


class CompiledMjcf(NamedTuple):
    """An MJCF file as MuJoCo has compiled it.

    Attributes:
        model: The `MjModel`.
        inertias: The file's own inertia, by body id, wherever the compiler was given a harmless one in its place.
        roots: The top element of each XML file.
        in_degrees: Whether the file gives its angles in degrees.
    """

    model: Any
    inertias: dict[int, Array]
    files: list[Path]
    findings: list[RobotFinding]
    roots: list[ElementTree.Element]
    in_degrees: bool


def compile_file(path: Path) -> CompiledMjcf:
    """Compile the file, leaving out its textures and any mesh that is missing."""
    sources = SourceFiles(path)
    files = list(sources.roots)
    try:
        spec = mujoco.MjSpec.from_file(str(path)) if path.suffix == ".xml" else _from_text(path)
        _drop_textures(spec)
        findings = list(_drop_missing_meshes(spec, files))
        compiler = spec.compiler
        swapped = []
        for body in spec.bodies:
            tensor = _swap_impossible_inertia(body, compiler)
            if tensor is not None:
                swapped.append((body, tensor))
        compiler.boundmass = max(compiler.boundmass, NO_MASS)
        compiler.boundinertia = max(compiler.boundinertia, 1e-14)
        compiler.discardvisual = compiler.fusestatic = False
        compiler.LRopt.mode = mujoco.mjtLRMode.mjLRMODE_NONE
        log.info("compiling %s, with its %d meshes", path.name, len(spec.meshes))
        model = spec.compile()
    except (ValueError, mujoco.FatalError) as fault:
        reason = " ".join(str(fault).split())[:400]
        raise BadFileError(
            f"MuJoCo cannot compile {path}: {reason}", "Correct the element that MuJoCo names."
        ) from None
    inertias = {}
    for body, tensor in swapped:
        scale = model.body_mass[body.id] / max(body.mass, compiler.boundmass)  # settotalmass may have scaled it.
        if np.allclose(model.body_inertia[body.id], scale * max(1, compiler.boundinertia), atol=0):
            inertias[body.id] = scale * tensor  # Otherwise inertiafromgeom has replaced it.
    return CompiledMjcf(model, inertias, files, findings, list(sources.roots.values()), bool(compiler.degree))


def _from_text(path: Path) -> Any:
    """Parse a file that is not named .xml, which MuJoCo would not recognise because it goes by the suffix."""
    root = read_xml(path)
    for include in root.iter("include"):
        include.set("file", str(path.parent / include.get("file", "")))
    spec = mujoco.MjSpec.from_string(ElementTree.tostring(root, encoding="unicode"))
    spec.modelfiledir = f"{path.parent}/"
    return spec


def _drop_textures(spec: Any) -> None:
    """Remove the textures. They are not drawn, and a missing one would stop the compiler."""
    for material in spec.materials:
        material.textures = [""] * len(material.textures)
    for texture in list(spec.textures):
        spec.delete(texture)


def _drop_missing_meshes(spec: Any, files: list[Path]) -> Iterator[RobotFinding]:
    unreadable: dict[str, WorkbenchError] = {}
    finder = MeshFinder(files[0])
    for mesh in [mesh for mesh in spec.meshes if mesh.file]:
        mesh.name = mesh.name or Path(mesh.file).stem
        folders = dict.fromkeys(
            file.parent / inner
            for file in files
            if file.suffix.lower() in (".xml", ".mjcf")
            for inner in (mesh.compiler.meshdir, "")
        )
        try:
            found = finder.find(mesh.file, list(folders))
            files.append(found)
            check_file(found, limits.MESH_BYTES)
            mesh.file = str(found)
        except (NotFoundError, BadFileError) as fault:
            unreadable[mesh.name] = fault
            spec.delete(mesh)
    if geoms := [geom for geom in spec.geoms if geom.meshname in unreadable]:
        first = next(iter(unreadable.values()))
        report = error if any(geom.contype or geom.conaffinity for geom in geoms) else warning
        message = (
            f"{len(unreadable)} mesh file(s) cannot be loaded, so those shapes are left out, with any mass that came "
            f"from them. The first problem: {first.message}."
        )
        yield report("missing_mesh", (geom.parent.name for geom in geoms), message, first.hint)
    yield from finder.findings()
    for geom in geoms:
        spec.delete(geom)


def _swap_impossible_inertia(body: Any, compiler: Any) -> Array | None:
    """If a body's inertia is impossible, put a harmless one in its place, and return the original.

    The original is returned as the compiler's options would have left it. Any other body gives None.
    """
    if not body.explicitinertial:
        return None
    xx, yy, zz, xy, xz, yz = body.fullinertia
    axes = from_quaternion(body.iquat)
    is_full = not np.isnan(xx)
    tensor = np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]]) if is_full else axes @ np.diag(body.inertia) @ axes.T
    if not np.isfinite(tensor).all():
        return None
    moments, axes = np.linalg.eigh(tensor)
    if moments[0] > 0 and moments[0] + moments[1] > moments[2] * (1 + 1e-9):
        return None
    body.fullinertia[0] = np.nan  # MuJoCo's mark for "not given".
    body.inertia = [1, 1, 1]
    moments = moments.clip(compiler.boundinertia or -np.inf)
    if compiler.balanceinertia and moments[0] + moments[1] < moments[2]:
        moments[:] = moments.mean()
    return np.asarray(axes @ np.diag(moments) @ axes.T)
