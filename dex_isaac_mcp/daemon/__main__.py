"""`python -m dex_isaac_mcp.daemon`: the daemon in the foreground."""

from dex_isaac_mcp.daemon.main import main

raise SystemExit(main())
