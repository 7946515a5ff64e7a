"""The handler of train_start."""

from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.train.host.service import Runs
from dex_isaac_mcp.train.tools.runs import Start, Started


def start(command: Start, call: Call) -> Started:
    """Handle train_start."""
    return Runs(call).start(command)
