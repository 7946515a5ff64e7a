"""Runs each tool in this process or in the daemon. The MCP server and the CLI are both thin layers over `Host`."""

from dex_isaac_mcp.host.router import Host

__all__ = ["Host"]
