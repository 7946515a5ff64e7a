"""What the benchmarks of learning share: runs through the tools, as a user makes them, with steering on."""

import re
import time
from collections.abc import Iterable
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from dex_isaac_mcp.host import Host
from dex_isaac_mcp.settings import Settings

SEEDS = (0, 1, 2)
SHARED = Path(__file__).parents[3] / "shared"


class Trained(NamedTuple):
    """A finished run. `seconds` is from the call of train_start to its end, and so includes all that comes before."""

    name: str
    seconds: float
    checkpoints: list[dict[str, Any]]


class Trainings:
    """Trains one run at a time, because each uses all the cores."""

    def __init__(self, folder: Path, python: str | None = None) -> None:
        self.settings = Settings(folder, folder / "simd.sock", python=python)
        self.call = Host(self.settings).call
        self._count = 0

    def train(self, task: str, seed: int, **arguments: Any) -> Trained:
        self._count += 1
        name, began = f"run-{self._count}", time.monotonic()
        self.call("train_start", task=task, run_name=name, seed=seed, **arguments)
        try:
            status = self.call("train_wait", run_name=name, timeout=7200)
        finally:
            self.call("train_stop", run_name=name)
        seconds = time.monotonic() - began
        assert status["state"] == "succeeded", status["reason"]
        return Trained(name, seconds, self.call("train_checkpoints", run_name=name)["checkpoints"])

    def means(self, run: Trained, **arguments: Any) -> dict[str, float]:
        """The means of train_eval."""
        metrics = self.call("train_eval", run_name=run.name, timeout=3600, **arguments)["metrics"]
        return {name: estimate["mean"] for name, estimate in metrics.items()}

    def seconds_at(self, run: Trained, step: int) -> float:
        """How long the run had been training by this step, as it printed."""
        text = self.call("train_logs", run_name=run.name, tail=2000)["text"]
        return float(re.findall(rf"step {step}  ([\d.]+) s", text)[0])


def spread(values: Iterable[float], form: str) -> str:
    """The median, and then each seed's value."""
    values = list(values)
    return f"{median(values):{form}} ({', '.join(format(value, form) for value in values)})"
