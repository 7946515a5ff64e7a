"""Finds a model file and reads it with the reader for its format.

Each reader is imported only when it is needed, because importing USD is slow.
"""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from dex_isaac_mcp.config.paths import find_file, is_remote
from dex_isaac_mcp.errors import BadFileError, UnsupportedError, short_repr
from dex_isaac_mcp.models.model import Link, RobotModel
from dex_isaac_mcp.models.model_files import XML_SUFFIXES, is_usd

_XML_READERS = ("lxml", "mujoco", "xacro")


def locate_model(reference: str, folders: Sequence[Path], cache: Path) -> Path:
    """Return the local file for a path, a URI or a URL.

    Args:
        folders: Where a relative path is looked for.
        cache: A model at a URL is downloaded into a folder under this one.
    """
    if not is_remote(reference):
        return find_file(reference, folders)
    from dex_isaac_mcp.models.fetch import fetch

    return fetch(reference, folders, cache)


def load_model(
    path: Path | str,
    mesh_cache: Path | None = None,
    variants: Mapping[str, str] = {},
    xacro_args: Mapping[str, str] = {},
) -> RobotModel:
    """Read a USD, URDF, xacro or MJCF file into the neutral model.

    Args:
        path: The file. A URL, given as text, can be read only where USD has a resolver for it, as it does in Kit.
        mesh_cache: The folder for parsed meshes. Without it, each mesh is parsed again.
        variants: For a USD, the selection for each variant set of its default prim.
        xacro_args: For a xacro file, its arguments.
    """
    if is_usd(path):
        from dex_isaac_mcp.models.usd.robot import read_usd

        return read_usd(path, variants)
    if not (isinstance(path, Path) and path.suffix.lower() in XML_SUFFIXES):
        raise BadFileError(f"{path} is not a robot model", "Give a USD, URDF, xacro or MJCF file.")
    if mesh_cache and not all(map(find_spec, _XML_READERS)):  # Isaac's Python: the host has left a copy for it.
        from dex_isaac_mcp.models.converted import read_converted

        if converted := read_converted(path, xacro_args, mesh_cache):
            return converted
    from dex_isaac_mcp.models import xacro_files, xml_files

    root = xml_files.read_xml(path)
    files = [path]
    if root.tag == "mujoco":
        if not find_spec("mujoco"):
            hint = "Load it with sim_up or sim_reload, which convert it first, or convert it to USD with robot_export."
            raise UnsupportedError(f"{path} is an MJCF file, and this Python has no MuJoCo to read it with", hint)
        from dex_isaac_mcp.models.mjcf.robot import read_mjcf

        return read_mjcf(path)
    if root.tag != "robot":
        raise BadFileError(
            f"{path} is not a URDF or MJCF file: its top element is {short_repr(root.tag)}",
            "Give a file whose top element is <robot> (URDF) or <mujoco> (MJCF).",
        )
    if xacro_files.has_macros(root):
        root, files = xacro_files.expand(path, xacro_args)
    from dex_isaac_mcp.models.urdf.robot import read_urdf

    return read_urdf(path, root, files, mesh_cache)


def load_object(path: Path | str, scale: tuple[float, float, float]) -> tuple[Link, list[str]]:
    """Read a whole USD file as one rigid body, scaled along x, y and z. Return the body and any warnings."""
    if not is_usd(path):
        raise BadFileError(f"{path} is not a USD file", "Give a .usd, .usda, .usdc or .usdz file.")
    from dex_isaac_mcp.models.usd.bodies import read_object

    return read_object(path, scale)
