"""What is checked of a model's file before any parser sees it."""

from pathlib import Path

from dex_isaac_mcp.errors import BadFileError, LimitError

_LFS_POINTER = b"version https://git-lfs"


def check_file(path: Path, most_bytes: int) -> None:
    """Refuse a file that is too large, or that is only a stand-in for the real one."""
    if (size := path.stat().st_size) > most_bytes:
        message = f"{path} is {size / 2**20:,.0f} MiB, over the limit of {most_bytes >> 20} MiB"
        raise LimitError(message, "Simplify it: a robot needs far less detail.")
    refuse_lfs_pointer(path)


def refuse_lfs_pointer(path: Path) -> None:
    """A clone that was made without Git LFS has three lines of text in place of each large file."""
    with path.open("rb") as file:
        if _LFS_POINTER in file.read(len(_LFS_POINTER) + 3):
            message = f"{path} is a Git LFS pointer, and not the file itself"
            raise BadFileError(message, "In its repository, run `git lfs install` and `git lfs pull`.")
