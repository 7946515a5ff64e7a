"""Splits concave colliders into convex hulls with CoACD, and caches the hulls.

CoACD runs in a child process, with this module as the program, because its OpenMP clashes with torch's and a bad mesh
can crash it.
"""

import hashlib
import logging
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from dex_isaac_mcp.config.findings import RobotFinding, warning
from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.models.model import Link
from dex_isaac_mcp.models.shapes import Geom, Mesh
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.settings import LAUNCH

log = logging.getLogger(__name__)

_COACD_SETTINGS = {
    "threshold": 0.05,
    "max_convex_hull": 32,
    "mcts_nodes": 10,
    "mcts_iterations": 40,
    "mcts_max_depth": 2,
}
_TIMEOUT_SECONDS = 120


def decompose_colliders(links: Sequence[Link], cache: Path, findings: list[RobotFinding]) -> tuple[Link, ...]:
    """Return the links with each concave collider split into hulls. One that cannot be split adds a warning."""

    def split(geom: Geom) -> Geom:
        if geom.is_concave and geom.mesh and not geom.hulls:
            return replace(geom, hulls=_hulls(geom.mesh, cache))
        return geom

    links = [replace(link, colliders=tuple(map(split, link.colliders))) for link in links]
    failed = [link.name for link in links if any(geom.is_concave and not geom.hulls for geom in link.colliders)]
    if failed:
        message = (
            "A concave collider of these links could not be split into convex parts, so it collides as its convex "
            f"hull: {join_names(failed, 4)}."
        )
        fix = "Simplify those meshes, or split them into convex parts yourself."
        findings.append(warning("not_decomposed", failed, message, fix))
    return tuple(links)


def _hulls(mesh: Mesh, cache: Path) -> tuple[Array, ...]:
    vertices, faces = np.asarray(mesh.vertices, np.float32), np.asarray(mesh.faces, np.int32)
    digest = hashlib.sha256(repr(_COACD_SETTINGS).encode() + vertices.tobytes() + faces.tobytes())
    entry = cache / f"hulls-{digest.hexdigest()[:32]}.npz"
    if hulls := _read_hulls(entry):
        return hulls
    log.info("splitting a concave mesh of %d triangles into hulls, for the first time", len(faces))
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder, "mesh.npz")  # The child process replaces the mesh in it with the hulls.
        np.savez(exchange, vertices, faces)
        command = [sys.executable, str(LAUNCH), "models.decomposition", str(exchange)]
        try:
            subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_SECONDS, check=True)
        except subprocess.SubprocessError:
            return ()
        with suppress(OSError), atomic_write(entry) as partial:  # A cache that cannot be written only costs time.
            partial.write_bytes(exchange.read_bytes())
        return _read_hulls(exchange)


def _read_hulls(path: Path) -> tuple[Array, ...]:
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(path) as stored:
        return tuple(stored[name] for name in stored.files)
    return ()


def _main(exchange: str) -> None:
    import coacd

    with np.load(exchange) as stored:
        corners, index = np.unique(stored["arr_0"][stored["arr_1"].ravel()], axis=0, return_inverse=True)
    parts = coacd.run_coacd(coacd.Mesh(corners, index.reshape(-1, 3)), seed=0, **_COACD_SETTINGS)
    hulls = (Geom("mesh", mesh=Mesh(*part)) for part in parts)
    np.savez(exchange, *(hull.mesh.vertices for hull in hulls if hull.mesh and hull.is_solid))


if __name__ == "__main__":
    _main(sys.argv[1])
