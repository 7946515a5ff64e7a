"""The handler of train_start."""

from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.train.host.service import Runs
from dex_isaac_mcp.train.host.submission import CheckedStart as Checked
from dex_isaac_mcp.train.host.submission import check_start as check
from dex_isaac_mcp.train.tools.runs import Start, Started

__all__ = ["Checked", "check", "start"]  # The first two are for callers that have not moved to `Runs.check`.


def start(command: Start, call: Call) -> Started:
    """Handle train_start."""
    return Runs(call).start(command)
