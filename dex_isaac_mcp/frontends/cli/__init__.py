"""The `dex-isaac` command."""

from dex_isaac_mcp.frontends.cli.app import main

__all__ = ["main"]
