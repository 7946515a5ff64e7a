"""The MCP server and the CLI."""
