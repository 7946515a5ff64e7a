"""The worker's end of `runners.worker`."""

import json
import os
import sys
from collections.abc import Callable
from typing import Any

from dex_isaac_mcp.errors import WorkbenchError, explained


def serve(handle: Callable[[dict[str, Any]], Any]) -> None:
    """Whatever a library prints goes to standard error, and cannot spoil the reply."""
    with os.fdopen(os.dup(1), "w") as replies:
        os.dup2(2, 1)
        try:
            json.dump({"result": handle(json.load(sys.stdin))}, replies)
        except (WorkbenchError, OSError, MemoryError) as error:
            json.dump(explained(error).to_json(), replies)
