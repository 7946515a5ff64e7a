"""Lets `GymMCPClient` use an env on gym-mcp-server, a separate project, through that server's MCP endpoint."""
