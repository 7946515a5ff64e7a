"""Finds the meshes that a URDF or an MJCF file names."""

from collections.abc import Sequence
from pathlib import Path

from dex_isaac_mcp.config.findings import Finding, info
from dex_isaac_mcp.config.paths import find_file, find_moved_file
from dex_isaac_mcp.errors import NotFoundError, join_names


class MeshFinder:
    """Finds meshes for the model at `model`, and keeps those that are not where it says."""

    def __init__(self, model: Path) -> None:
        self._model = model
        self._moved: dict[str, Path] = {}

    def find(self, reference: str, folders: Sequence[Path]) -> Path:
        try:
            return find_file(reference, folders)
        except NotFoundError:
            if not (found := find_moved_file(reference, self._model.parent)):
                raise
        self._moved[reference] = found
        return found

    def findings(self) -> list[Finding]:
        if not self._moved:
            return []
        told = join_names((f"{found} for {reference}" for reference, found in self._moved.items()), 2)
        message = f"Meshes at paths of another machine were found near the model: {told}."
        return [info("mesh_moved", (), message, "Check that they are the same files.")]
