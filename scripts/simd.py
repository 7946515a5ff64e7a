#!/usr/bin/env python3
"""Run the simulator daemon in the foreground. `--help` lists the flags."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from dex_isaac_mcp.daemon.main import main

if __name__ == "__main__":
    raise SystemExit(main())
