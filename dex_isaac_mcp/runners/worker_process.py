"""The worker's end of `runners.worker`."""

import logging
import os
import pickle
import sys
from pkgutil import resolve_name
from typing import Any

from dex_isaac_mcp.errors import WorkbenchError, to_workbench_error
from dex_isaac_mcp.runners.worker import PROGRESS


class _PlainPickler(pickle.Pickler):
    """Writes numpy's floats as Python's, so that reading a result does not import numpy into the host."""

    def reducer_override(self, value: object) -> Any:
        return (float, (float(value),)) if isinstance(value, float) else NotImplemented


def main() -> None:
    """Read one request from standard input, and write `(result, error)` to standard output.

    Whatever a library prints goes to standard error, where it cannot spoil the reply. What we log is our progress.
    """
    progress, log = logging.StreamHandler(), logging.getLogger("dex_isaac_mcp")
    progress.setFormatter(logging.Formatter(f"{PROGRESS}%(message)s"))
    log.addHandler(progress)
    log.setLevel(logging.INFO)
    with os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)
        request = pickle.load(sys.stdin.buffer)
        reply: tuple[object, dict[str, str] | None]
        try:
            reply = resolve_name(f"dex_isaac_mcp.{request.handler}")(request), None
        except (WorkbenchError, OSError, MemoryError) as error:
            reply = None, to_workbench_error(error).to_json()
        _PlainPickler(replies, protocol=4).dump(reply)


if __name__ == "__main__":
    main()
