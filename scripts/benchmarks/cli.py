"""What a call of the CLI costs beside Python's own start."""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.timing import Row, in_turns

_CALLS = ("sim status", "sim step 1", "sim list-objects", "train list", "exp status")


def measure(folder: Path) -> Iterator[Row]:
    """Both sides have their bytecode, as after an install."""
    env = {**os.environ, "ISAAC_MCP_HOME": str(folder), "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    run = partial(subprocess.run, env=env, stdout=subprocess.DEVNULL, check=True)
    cli = str(Path(sys.executable).with_name("dex-isaac"))
    baseline = partial(run, [sys.executable, "-c", "import json, socket, argparse, dataclasses"])
    run([cli, "sim", "up", "arm"])
    try:
        for words in _CALLS:
            ours, bare, ratio = in_turns(partial(run, [cli, *words.split()]), baseline, 1)
            what = f"`dex-isaac {words}`, {ours * 1e3:.0f} ms"
            yield what, f"the four imports, {bare * 1e3:.0f} ms", f"{ratio:.2f} x", "at most 2 x"
    finally:
        run([cli, "sim", "down"])
