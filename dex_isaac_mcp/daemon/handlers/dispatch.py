"""Finds a handler by the type of its first argument."""

from functools import singledispatch

from dex_isaac_mcp.commands.base import Command
from dex_isaac_mcp.daemon.workbench import Workbench
from dex_isaac_mcp.measure.progress import Progress


@singledispatch
def handle(command: Command, bench: Workbench, progress: Progress) -> object:
    raise NotImplementedError(f"no handler for {type(command).__name__}")
