#!/usr/bin/env python3
"""Print each target beside its measurement. Usage: bench.py [PART...]. Needs the dev group and the 'train' extra.

A ratio's two sides take turns in one run, and each figure is a median, so a busy machine affects both alike.
"""

import os
import platform
import sys
import tempfile
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

PARTS = (
    *("sim", "scenes", "cli", "isaac", "models", "tuning", "loads", "identify"),
    *("motion", "picking", "metrics", "training", "walking", "exporting", "policies", "live", "envs"),
    *("verdicts", "search", "dashboard"),
)


def main() -> None:
    if unknown := set(sys.argv[1:]) - set(PARTS):
        raise SystemExit(f"unknown part {min(unknown)!r}. The parts are: {', '.join(PARTS)}.")
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, MuJoCo {version('mujoco')}\n")
    print("| What | Beside | Result | Target |\n| --- | --- | --- | --- |")
    for part in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            for row in import_module(f"benchmarks.{part}").measure(Path(folder)):
                print("| " + " | ".join(row) + " |", flush=True)


if __name__ == "__main__":
    main()
