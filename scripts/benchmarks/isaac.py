"""The embedded engine beside Isaac Lab 3.0 on the CPU, which is found in DEX_TEST_ISAACLAB."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.timing import Row, seconds
from dex_isaac_mcp.host import Host
from dex_isaac_mcp.settings import Settings

_STEPS = {"mujoco": 10_000, "isaac": 100}


def measure(folder: Path) -> Iterator[Row]:
    """Both run the Panda through the daemon. A first round, which fills their caches, is left out."""
    if not (lab := os.environ.get("DEX_TEST_ISAACLAB")):
        return
    pythons = {"mujoco": None, "isaac": str(Path(lab, "python"))}
    hosts = [Host(Settings(folder, folder / f"{name}.sock", engine=name, python=pythons[name])) for name in _STEPS]
    rounds = [[_round(host) for host in hosts] for _ in range(4)][1:]
    (start, rate), (their_start, their_rate) = (
        [median(each) for each in zip(*engine, strict=True)] for engine in zip(*rounds, strict=True)
    )
    what, beside = f"sim_up to first step, {start:.2f} s", f"Isaac Lab, {their_start:.1f} s"
    yield what, beside, f"{their_start / start:.1f} x", "at least 10 x"
    what, beside = f"steps a second, {rate:,.0f}", f"Isaac Lab, {their_rate:.0f}"
    yield what, beside, f"{rate / their_rate:.0f} x", "at least 200 x"


def _round(host: Host) -> tuple[float, float]:
    steps = _STEPS[host.settings.engine]
    try:
        start = seconds(lambda: (host.call("sim_up", robot="franka", timeout=1000), host.call("sim_step", n=1)))
        return start, steps / seconds(partial(host.call, "sim_step", n=steps))
    finally:
        host.call("sim_down")
