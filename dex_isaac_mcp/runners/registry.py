"""Gives the runner that the user named, and never another."""

from pathlib import Path

from dex_isaac_mcp.errors import UnsupportedError
from dex_isaac_mcp.runners.base import Runner, read_record
from dex_isaac_mcp.runners.compose import ComposeRunner
from dex_isaac_mcp.runners.local import LocalRunner
from dex_isaac_mcp.settings import Settings


def get_runner(name: str, settings: Settings) -> Runner:
    if name == "local":
        return LocalRunner()
    if name == "compose":
        return ComposeRunner(settings, settings.simd_service)
    raise UnsupportedError(f"this release has no {name!r} runner", "Use 'local' or 'compose'.")


def runner_of(folder: Path, settings: Settings) -> Runner:
    """The one that started the last job in this folder."""
    return get_runner(read_record(folder).get("runner", "local"), settings)
