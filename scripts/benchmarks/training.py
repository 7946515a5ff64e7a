"""What the built-in trainer reaches with its defaults. The time is from train_start to the end of the run."""

import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import Row
from dex_isaac_mcp.host import Host
from dex_isaac_mcp.settings import Settings

TASKS = {
    "CartPole-v1": ("CartPole-v1", "return", "at least 475"),
    "Reach": ("Reach, Franka", "success", "at least 0.9 in 10 min"),
    "CubeHold": ("CubeHold, Allegro", "success", ""),
    "CubeReorient": ("CubeReorient, Allegro", "success", ""),
}


def measure(folder: Path) -> Iterator[Row]:
    """The runs go two at a time, one to a core."""
    host = Host(Settings(folder, folder / "simd.sock"))

    def start(task: str) -> float:
        began = time.time()
        host.call("train_start", task=task, run_name=task)
        return time.time() - began

    def score(task: str, starting: float) -> Row:
        took = starting + host.call("train_wait", run_name=task, timeout=7200)["seconds"]
        label, metric, target = TASKS[task]
        found = host.call("train_eval", run_name=task)["metrics"][metric]
        result = f"{metric} {found['mean']:.3g} ({found['low']:.3g} to {found['high']:.3g})"
        return f"train {label}", f"{took / 60:.1f} min", result, target

    *short, longest = TASKS
    starting = start(longest)
    try:
        yield from (score(task, start(task)) for task in short)
        yield score(longest, starting)
    finally:
        for run in host.call("train_list")["runs"]:
            host.call("train_stop", run_name=run["run_name"])
