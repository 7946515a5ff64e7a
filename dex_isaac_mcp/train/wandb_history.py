"""The worker that reads a W&B run, from its offline file or through the online API, into a metrics digest."""

import json
import os
import struct
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from dex_isaac_mcp.errors import BadFileError, DependencyMissingError, NotFoundError, SystemFaultError
from dex_isaac_mcp.train.host.metrics.digest import Digest, size_and_time
from dex_isaac_mcp.train.host.metrics.series import add_point
from dex_isaac_mcp.train.host.worker_requests import ReadWandbRun

# An offline file is a LevelDB log: blocks of fragments, each after a header of its checksum, length and kind.
_BLOCK = 32768
_HEADER = struct.Struct("<IHB")
_WHOLE, _FIRST, _LAST = 1, 2, 4
_NON_FINITE_TEXTS = ("NaN", "Infinity", "-Infinity")  # As the online API gives them.


def read_wandb_run(request: ReadWandbRun) -> None:
    """Read every number that the run logged, and save the digest."""
    os.environ["WANDB_ERROR_REPORTING"] = "false"
    try:
        import wandb  # noqa: F401
    except ImportError:
        raise DependencyMissingError.of("reading a W&B run", "metrics") from None
    digest = Digest(seen=[0, 0])
    rows = _online_rows(request.source) if request.is_online else _offline_rows(Path(request.source), digest)
    for row in rows:
        for tag, value in _numbers(row):
            add_point(digest.scalars.pieces.setdefault(tag, []), int(row.get("_step", 0)), value)
    path = Path(request.digest_path)
    digest.save(path)
    if not path.exists():
        raise SystemFaultError(f"{path.parent} cannot be written", "Check its free space and its permissions.")


def _numbers(row: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Skip W&B's own keys, which begin with an underscore, and pictures and histograms, which have a `_type`."""
    media = tuple(key.removesuffix("_type") for key in row if key == "_type" or key.endswith("._type"))
    for key, value in row.items():
        if key.startswith(("_", *media)):
            continue
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}{key}.")
        elif isinstance(value, int | float) or value in _NON_FINITE_TEXTS:
            yield prefix + key, float(value)


def _online_rows(address: str) -> list[dict[str, Any]]:
    import wandb

    try:
        return list(wandb.Api(timeout=30).run(address).scan_history(use_cache=False))
    except Exception as error:
        hint = "Name the run as wandb:ENTITY/PROJECT/RUN_ID, and log in with `wandb login` or WANDB_API_KEY."
        raise NotFoundError(f"the run {address} could not be read from W&B: {error}", hint) from None


def _offline_rows(path: Path, digest: Digest) -> Iterator[dict[str, Any]]:
    from wandb.proto import wandb_internal_pb2

    digest.seen = size_and_time(path)
    with path.open("rb") as file:
        for data in _records(file, digest):
            record = wandb_internal_pb2.Record.FromString(data)  # type: ignore[attr-defined]
            if record.HasField("history"):
                items = record.history.item
                row = {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}
                yield {"_step": record.history.step.num, **row}


def _records(file: BinaryIO, digest: Digest) -> Iterator[bytes]:
    """Give each sound record, and note in the digest how far the file was read and where it is damaged.

    The file's own header is 7 bytes, and its checksums are CRC-32. The wandb package has no Python reader for it.
    """
    block_offset = 0
    fragments: list[bytes] | None = None  # None until the start of a record has been seen.
    while block := file.read(_BLOCK):
        is_first_block = block_offset == 0
        if is_first_block and not block.startswith(b":W&B"[: len(block)]):
            raise BadFileError(f"{file.name} is not a W&B run file", "Move the file out of the run's folder.")
        at = _HEADER.size if is_first_block else 0
        while at + _HEADER.size <= len(block):
            checksum, length, kind = _HEADER.unpack_from(block, at)
            start = at + _HEADER.size
            end = start + length
            if len(block) < end <= _BLOCK:  # The file ends in this fragment.
                digest.offset = block_offset + at
                return
            if kind and zlib.crc32(block[start - 1 : end]) != checksum:  # The checksum covers the kind too.
                digest.damaged.append(block_offset + at)
                fragments = None
                break
            if kind in (_WHOLE, _FIRST):
                fragments = []
            if fragments is not None:
                fragments.append(block[start:end])
                if kind in (_WHOLE, _LAST):
                    yield b"".join(fragments)
            at = end
        block_offset += len(block)
        digest.offset = block_offset
