"""The worker's end of `runners.worker`."""

import json
import logging
import os
import sys
from collections.abc import Callable
from typing import Any

from dex_isaac_mcp.errors import WorkbenchError, to_workbench_error
from dex_isaac_mcp.runners.worker import PROGRESS


def serve(handle: Callable[[dict[str, Any]], Any]) -> None:
    """Whatever a library prints goes to standard error, and cannot spoil the reply. What we log is our progress."""
    handler, log = logging.StreamHandler(), logging.getLogger("dex_isaac_mcp")
    handler.setFormatter(logging.Formatter(f"{PROGRESS}%(message)s"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    with os.fdopen(os.dup(1), "w") as replies:
        os.dup2(2, 1)
        try:
            json.dump({"result": handle(json.load(sys.stdin))}, replies)
        except (WorkbenchError, OSError, MemoryError) as error:
            json.dump(to_workbench_error(error).to_json(), replies)
