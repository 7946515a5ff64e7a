"""One declaration per command. The wire, the MCP schemas, the CLI and the reference all derive from these."""
