"""The MCP server."""


def main() -> None:
    """Serve on stdio. The SDK is imported only now, because the CLI reads this folder's prompts."""
    from dex_isaac_mcp.frontends.mcp import server

    server.main()
