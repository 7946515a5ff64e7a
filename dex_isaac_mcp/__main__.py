"""`python -m dex_isaac_mcp`: the MCP server, on stdio."""

from dex_isaac_mcp.frontends.mcp.server import main

main()
