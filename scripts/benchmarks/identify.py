"""Identification on logs with known parameters, and on those of real hardware where they are at hand."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import geared_servo
from benchmarks.timing import Row, seconds
from dex_isaac_mcp.host import Host
from dex_isaac_mcp.settings import Settings

_LOGS = Path(__file__).parents[3] / "shared/data/robot-logs"
_SEEDS = range(300, 320)
_NOISE = 0.002  # rad
_COMMANDED = {"stiffness": 20, "damping": 1.5}


def measure(folder: Path) -> Iterator[Row]:
    host = Host(Settings(folder, folder / "simd.sock", renderer="raster"))
    try:
        yield from _simulated_servos(host, folder)
        if _LOGS.exists():
            yield from _xl330(host)
            yield from _go2(host)
    finally:
        host.call("sim_down")


def _simulated_servos(host: Host, folder: Path) -> Iterator[Row]:
    (folder / "servo.urdf").write_text(geared_servo.URDF)
    host.call("sim_reload", robot=folder / "servo.urdf", ground=False)
    written = host.call("sim_identify", write_commands="servo", seconds=15, amplitude=0.8, speed=10)
    commands = np.loadtxt(written["path"], delimiter=",", skiprows=1)[:, 1]
    covered, errors = [], []
    for seed in _SEEDS:
        random = np.random.default_rng(seed)
        true = geared_servo.draw_servo(random)
        geared_servo.write_log(folder / "servo.csv", true, commands, _NOISE, random)
        (row,) = host.call("sim_identify", path=folder / "servo.csv", mass_error=0, plot=False)["joints"]
        for name, value in true.items():  # An effect that the fit leaves out is a miss, with an error of 100%.
            covered.append(abs(row.get(name, 0) - value) <= 2 * row["uncertainty"].get(name, 0))
            errors.append(abs(row.get(name, 0) / value - 1))
    yield "true values within two stated errors, 20 servos", "", f"{sum(covered)} of {len(covered)}", "90%"
    yield (
        "their median error",
        f"the worst tenth from {np.quantile(errors, 0.9):.0%}",
        f"{np.median(errors):.1%}",
        "10%",
    )


def _xl330(host: Host) -> Iterator[Row]:
    host.call("sim_reload", robot=_LOGS / "xl330_pendulum.urdf")
    stiffness = []
    for gain, target in ((100, "0.02"), (400, "0.04")):
        logs = sorted(_LOGS.glob(f"xl330_kp{gain}_*.csv"))
        (row,) = host.call("sim_identify", path=logs, plot=False)["joints"]
        stiffness.append(row["stiffness"])
        yield (
            f"the XL330's held-out error at gain {gain}",
            f"by log {row['errors_by_log']}",
            f"{row['error_after']} rad",
            target,
        )
        checks = [
            host.call("sim_identify", path=[other for other in logs if other != log], check=log, plot=False)
            for log in logs
        ]
        found = ", ".join(str(each["joints"][0]["error_check"]) for each in checks)
        yield (
            "its error on each whole log, fitted on the other two",
            f"unfitted {row['error_before']}",
            f"{found} rad",
            "",
        )
    yield (
        "its stiffness at 400 over that at 100",
        f"{stiffness[1]} and {stiffness[0]}",
        f"{stiffness[1] / stiffness[0]:.2f}",
        "3 to 5",
    )


def _go2(host: Host) -> Iterator[Row]:
    host.call("sim_reload", robot="go2")
    took, rows = _timed_fit(host, known=_COMMANDED)
    on_engine = max(row["error_simulated"] for row in rows)
    worst = max(row["error_after"] for row in rows)
    yield (
        "the Go2's worst held-out error, gains known",
        f"in {took:.0f} s; pasted, {on_engine}",
        f"{worst} rad",
        "0.01, in 30 s",
    )
    took, rows = _timed_fit(host)
    count = sum(
        all(abs(row[gain] - value) <= 2 * row["uncertainty"][gain] for gain, value in _COMMANDED.items())
        for row in rows
    )
    span = f"{min(row['stiffness'] for row in rows):.0f} to {max(row['stiffness'] for row in rows):.0f}"
    yield (
        "its joints with both gains within two errors",
        f"in {took:.0f} s; stiffness {span}",
        f"{count} of 12",
        "10, in 30 s",
    )
    quarter = _timed_fit(host, joints=["F._hip_joint", "F._thigh_joint"])[0]
    yield (
        "the time for 12 joints over that for 4",
        f"{took:.0f} s and {quarter:.0f} s",
        f"{took / quarter:.1f} x",
        "about 3",
    )


def _timed_fit(host: Host, **args: Any) -> tuple[float, list[dict[str, Any]]]:
    result: dict[str, Any] = {}
    return seconds(lambda: result.update(host.call("sim_identify", path=_LOGS / "go2.csv", **args))), result["joints"]
