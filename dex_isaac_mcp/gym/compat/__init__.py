"""Our client on a gym-mcp-server, through its MCP endpoint."""
