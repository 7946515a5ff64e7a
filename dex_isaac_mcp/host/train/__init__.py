"""The handlers of the `train_*` tools. A call imports only its own, which keeps a poll quick."""

from importlib import import_module
from typing import Any

from dex_isaac_mcp.commands.base import Command
from dex_isaac_mcp.host.call import Call

_HANDLERS = {
    "train_start": "start.start",
    "train_tasks": "tasks.list_tasks",
    "train_list": "follow.list_runs",
    "train_status": "follow.status",
    "train_logs": "follow.logs",
    "train_checkpoints": "follow.checkpoints",
    "train_stop": "follow.stop",
    "train_wait": "follow.wait",
    "train_metrics": "metrics.metrics",
    "train_plot": "figures.plot",
    "train_compare": "figures.compare",
    "train_eval": "policies.evaluate",
    "train_play": "policies.play",
}


def run(command: Command, call: Call) -> Any:
    module, _, function = _HANDLERS[str(command.spec.tool)].partition(".")
    return getattr(import_module(f"{__name__}.{module}"), function)(command, call)
