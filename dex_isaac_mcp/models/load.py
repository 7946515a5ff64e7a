"""Picks the reader for a file. Each loads only when it is needed, because importing USD is slow."""

from pathlib import Path

from dex_isaac_mcp.errors import BadFileError
from dex_isaac_mcp.models.model import Link, RobotModel

USD_SUFFIXES = (".usd", ".usda", ".usdc", ".usdz")
URDF_SUFFIXES = (".urdf", ".xml", ".xacro")


def is_usd(source: Path | str) -> bool:
    return Path(source).suffix.lower() in USD_SUFFIXES


def load_model(path: Path | str, mesh_cache: Path | None = None) -> RobotModel:
    """A URL, as text, can be read only where USD has a resolver for it, as it does in Kit."""
    if is_usd(path):
        from dex_isaac_mcp.models.usd.robot import read_usd

        return read_usd(path)
    if isinstance(path, Path) and path.suffix.lower() in URDF_SUFFIXES:
        from dex_isaac_mcp.models.urdf import read_urdf

        return read_urdf(path, mesh_cache)
    raise BadFileError(f"{path} is not a robot model", "Give a .usd, .usda, .usdc, .usdz or .urdf file.")


def load_object(path: Path | str, scale: tuple[float, float, float]) -> tuple[Link, list[str]]:
    """All of a USD file as one rigid body, and the warnings about it."""
    if not is_usd(path):
        raise BadFileError(f"{path} is not a USD file", "Give a .usd, .usda, .usdc or .usdz file.")
    from dex_isaac_mcp.models.usd.bodies import read_object

    return read_object(path, scale)
