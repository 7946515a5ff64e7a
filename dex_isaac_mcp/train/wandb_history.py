"""Reads a W&B run, from its offline file or through the online API, into a metrics digest."""

import json
import os
import struct
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from dex_isaac_mcp.errors import BadFileError, DependencyMissingError, NotFoundError, SystemFaultError
from dex_isaac_mcp.runners.worker_process import serve
from dex_isaac_mcp.train.host.metrics.digest import Digest, size_and_time
from dex_isaac_mcp.train.host.metrics.series import add_point

_BLOCK, _HEADER = 32768, struct.Struct("<IHB")
_WHOLE, _FIRST, _LAST = 1, 2, 4
_SPELLED = ("NaN", "Infinity", "-Infinity")  # As the online API gives them.


def convert(request: dict[str, Any]) -> None:
    os.environ["WANDB_ERROR_REPORTING"] = "false"
    try:
        import wandb  # noqa: F401
    except ImportError:
        raise DependencyMissingError.of("reading a W&B run", "metrics") from None
    digest = Digest(seen=[0, 0])
    for row in _offline(Path(request["offline"]), digest) if "offline" in request else _online(request["online"]):
        for tag, value in _numbers(row):
            add_point(digest.scalars.pieces.setdefault(tag, []), int(row.get("_step", 0)), value)
    digest.save(out := Path(request["out"]))
    if not out.exists():
        raise SystemFaultError(f"{out.parent} cannot be written", "Check its free space and its permissions.")


def _numbers(row: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """W&B's own keys begin with an underscore, and a picture or a histogram has a `_type`."""
    media = tuple(key.removesuffix("_type") for key in row if key == "_type" or key.endswith("._type"))
    for key, value in row.items():
        if key.startswith(("_", *media)):
            continue
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}{key}.")
        elif isinstance(value, int | float) or value in _SPELLED:
            yield prefix + key, float(value)


def _online(address: str) -> list[dict[str, Any]]:
    import wandb

    try:
        return list(wandb.Api(timeout=30).run(address).scan_history(use_cache=False))
    except Exception as error:
        hint = "Give it as wandb:ENTITY/PROJECT/RUN_ID, and log in with `wandb login` or WANDB_API_KEY."
        raise NotFoundError(f"W&B did not give the run {address}: {error}", hint) from None


def _offline(path: Path, digest: Digest) -> Iterator[dict[str, Any]]:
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
    """The file is a LevelDB log with CRC-32, after a header of 7 bytes. The package has no Python reader for it."""
    start = 0
    parts: list[bytes] | None = None
    while block := file.read(_BLOCK):
        if not start and not block.startswith(b":W&B"[: len(block)]):
            raise BadFileError(f"{file.name} is no W&B run file", "Check the folder.")
        at = 0 if start else _HEADER.size
        while at + _HEADER.size <= len(block):
            checksum, length, kind = _HEADER.unpack_from(block, at)
            end = at + _HEADER.size + length
            if len(block) < end <= _BLOCK:
                digest.offset = start + at
                return
            if kind and zlib.crc32(block[at + 6 : end]) != checksum:
                digest.damaged.append(start + at)
                parts = None
                break
            parts = [] if kind in (_WHOLE, _FIRST) else parts
            if parts is not None:
                parts.append(block[at + _HEADER.size : end])
                if kind in (_WHOLE, _LAST):
                    yield b"".join(parts)
            at = end
        digest.offset = start = start + len(block)


if __name__ == "__main__":
    serve(convert)
