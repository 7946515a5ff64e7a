"""Tells a model file's format by its suffix, and checks the file before any parser sees it."""

from pathlib import Path

from dex_isaac_mcp.errors import BadFileError, LimitError

USD_SUFFIXES = (".usd", ".usda", ".usdc", ".usdz")
XML_SUFFIXES = (".urdf", ".xml", ".xacro", ".mjcf")

_LFS_POINTER = b"version https://git-lfs"


def is_usd(source: Path | str) -> bool:
    """Return whether a path or a URL has the suffix of a USD file."""
    return Path(source).suffix.lower() in USD_SUFFIXES


def check_file(path: Path, max_bytes: int) -> None:
    """Refuse a file that is larger than `max_bytes`, or that is a Git LFS pointer."""
    size = path.stat().st_size
    if size > max_bytes:
        message = f"{path} is {size / 2**20:,.0f} MiB, over the limit of {max_bytes >> 20} MiB"
        raise LimitError(message, "Make the file smaller, for example by simplifying its meshes.")
    refuse_lfs_pointer(path)


def refuse_lfs_pointer(path: Path) -> None:
    """Refuse the three lines of text that a clone made without Git LFS has in place of each large file."""
    with path.open("rb") as file:
        if _LFS_POINTER in file.read(len(_LFS_POINTER) + 3):
            message = f"{path} is a Git LFS pointer, and not the file itself"
            raise BadFileError(message, "In its repository, run `git lfs install` and `git lfs pull`.")
