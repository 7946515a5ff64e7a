"""The wire: one JSON object per line on a Unix socket."""

from dex_isaac_mcp.errors import ProtocolError
from dex_isaac_mcp.protocol.client import Client

__all__ = ["Client", "ProtocolError"]
