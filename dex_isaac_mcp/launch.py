"""Runs a module of this package under any interpreter, with nothing installed: python launch.py MODULE [ARGS].

The package is loaded by its location. Putting its parent on the path could put a whole site-packages, of another
Python version, in front of Isaac's own.
"""

import importlib.util
import os
import runpy
import sys
from pathlib import Path

# A stored job, such as one in Slurm's queue, and a run that began before an upgrade, name modules as they were then.
FORMER_NAMES = {
    "tasks.stock.inventory": "train.external.inventory",
    "tasks.stock.launcher": "train.external.launcher",
    "tasks.replay": "train.ppo.replay",
    "tasks.train": "train.ppo.train",
    "tasks.audit": "train.ppo.audit",
    "host.exp.driver": "experiments.host.driver",
    "workers.watch": "live.browser_view",
    "workers.film": "live.film",
}

if __name__ == "__main__":
    folder = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != folder]
    sys.path[:0] = filter(None, os.environ.get("ISAAC_MCP_TRAIN_PATH", "").split(os.pathsep))
    spec = importlib.util.spec_from_file_location(folder.name, folder / "__init__.py")
    assert spec and spec.loader
    sys.modules[folder.name] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    module = sys.argv.pop(1)
    runpy.run_module(f"{folder.name}.{FORMER_NAMES.get(module, module)}", run_name="__main__")
