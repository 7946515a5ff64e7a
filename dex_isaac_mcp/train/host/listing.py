"""The handler of train_list."""

from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.train.host.service import Runs
from dex_isaac_mcp.train.tools.runs import ListRuns, RunList


def list_runs(command: ListRuns, call: Call) -> RunList:
    """Handle train_list."""
    return Runs(call).overview()
