"""Refuses a checkpoint that is cut short or damaged, and tells whether two are alike, without their library."""

import hashlib
import json
import re
import zipfile
import zlib
from pathlib import Path

from dex_isaac_mcp.errors import BadFileError

_ZIP_MAGIC = b"PK\x03\x04"
_BLOCK = 1 << 20
_TENSOR = re.compile(r"[^/]+/data/\d+")  # A member of torch's archive.


def require_intact(path: Path) -> None:
    """Check a zip archive, as torch, SB3 and numpy write, or a safetensors file. Other formats pass unless empty."""
    with path.open("rb") as file:
        head = file.read(len(_ZIP_MAGIC))
    if not head:
        raise BadFileError(f"the checkpoint {path} is empty", "train_checkpoints lists the others, with their sizes.")
    is_zip = _ZIP_MAGIC.startswith(head)
    if (is_zip and not _is_whole_zip(path)) or (path.suffix == ".safetensors" and not _is_whole_safetensors(path)):
        hint = "If it is still being written or copied, try again. Otherwise choose another from train_checkpoints."
        raise BadFileError(f"the checkpoint {path} is cut short or damaged", hint)


def weights_digest(path: Path) -> str:
    """A digest of a torch checkpoint's tensors, without the settings and the id saved beside them. Or of any file."""
    digest = hashlib.sha256()
    tensors = []
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            tensors = [member for member in archive.infolist() if _TENSOR.fullmatch(member.filename) and member.CRC]
            for member in tensors:
                digest.update(archive.read(member))
    if not tensors:
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _is_whole_zip(path: Path) -> bool:
    """Read every member against its checksum. torch does not compare them, and can be told to write them as 0."""
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                with archive.open(member) as content:
                    while member.CRC and content.read(_BLOCK):
                        pass
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError):
        return False
    return True


def _is_whole_safetensors(path: Path) -> bool:
    """The file is the length of its header in 8 bytes, the header as JSON, and the tensors at the header's offsets."""
    size = path.stat().st_size
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if 8 + length > size:
            return False
        try:
            header = json.loads(file.read(length))
            ends = [tensor["data_offsets"][1] for name, tensor in header.items() if name != "__metadata__"]
            return bool(8 + length + max(ends, default=0) == size)
        except (ValueError, LookupError, TypeError, AttributeError):
            return False
