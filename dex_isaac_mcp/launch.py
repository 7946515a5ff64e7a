"""Runs a module of this package under any interpreter, with nothing installed: python launch.py MODULE [ARGS].

The package is loaded by its location. Putting its parent on the path could put a whole site-packages, of another
Python version, in front of Isaac's own.
"""

import importlib.util
import os
import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    folder = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != folder]
    sys.path[:0] = filter(None, os.environ.get("ISAAC_MCP_TRAIN_PATH", "").split(os.pathsep))
    spec = importlib.util.spec_from_file_location(folder.name, folder / "__init__.py")
    assert spec and spec.loader
    sys.modules[folder.name] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    runpy.run_module(f"{folder.name}.{sys.argv.pop(1)}", run_name="__main__")
