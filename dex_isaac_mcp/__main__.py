"""`python -m dex_isaac_mcp`: the MCP server, on stdio."""

from dex_isaac_mcp.frontends.mcp import main

main()
