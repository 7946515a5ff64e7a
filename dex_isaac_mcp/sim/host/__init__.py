"""Starting, stopping and reaching the daemon, from the process of the MCP server or the CLI."""
