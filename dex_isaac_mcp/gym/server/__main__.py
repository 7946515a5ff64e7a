"""Runs `dex-isaac env serve`."""

from dex_isaac_mcp.gym.server.main import main

if __name__ == "__main__":
    main()
