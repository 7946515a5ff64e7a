"""Makes a job's folder so that either the job is submitted or nothing is left."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dex_isaac_mcp.core.files import try_lock
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.train.host.runs.state import START_LOCK
from dex_isaac_mcp.train.host.runs.store import RECORD


class NameTakenError(Exception):
    """Another process made a folder of that name first."""


@contextmanager
def new_folder(folder: Path, record: Mapping[str, Any], files: Mapping[str, bytes]) -> Iterator[None]:
    """Make a job's folder, for a block that submits the job.

    The folder appears at once with its record and files in it, so of two callers that want one name, only one gets it.
    Inside the block its job counts as pending. If the block fails, the folder is removed.
    """
    staged = folder.with_name(f".{os.urandom(6).hex()}")
    staged.mkdir(parents=True)
    try:
        with (staged / START_LOCK).open("wb") as lock:
            try_lock(lock.fileno())
            supervisor.write_json(staged / RECORD, **record)
            for name, content in files.items():
                (staged / name).parent.mkdir(parents=True, exist_ok=True)
                (staged / name).write_bytes(content)
            try:
                staged = staged.rename(folder)
            except OSError:
                if folder.exists():
                    raise NameTakenError from None
                raise
            yield
            (folder / START_LOCK).unlink()
    except BaseException:
        shutil.rmtree(staged, ignore_errors=True)
        raise
