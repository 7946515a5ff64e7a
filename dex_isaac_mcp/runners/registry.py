"""Gives the runner that the user named, and never another."""

from dex_isaac_mcp.errors import UnsupportedError
from dex_isaac_mcp.runners.base import Runner
from dex_isaac_mcp.runners.local import LocalRunner


def get_runner(name: str) -> Runner:
    if name != "local":
        raise UnsupportedError(f"this release has no {name!r} runner", "Use the 'local' runner.")
    return LocalRunner()
