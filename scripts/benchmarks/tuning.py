"""Autotune on real robots from wrong gains, its gains on PhysX, and what a second core gives a sweep."""

import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from benchmarks.timing import Row, seconds
from dex_isaac_mcp.host import Host
from dex_isaac_mcp.scene.load import load_robot
from dex_isaac_mcp.scene.options import LoadOptions
from dex_isaac_mcp.settings import Settings

_SETTLING, _OVERSHOOT, _MARGIN = 0.3, 0.05, 1.25
_GAINS = ("stiffness", "damping")
_LEAP = Path(__file__).parents[3] / "shared/data/real-robots/usd_leap_hand/usd/leap_hand_right.usd"


def measure(folder: Path) -> Iterator[Row]:
    host = Host(Settings(folder, folder / "simd.sock", renderer="raster"))
    try:
        yield from _tuning(host)
        yield _cores(host)
    finally:
        host.call("sim_down")


def _tuning(host: Host) -> Iterator[Row]:
    robots = {"Panda": "franka", "Allegro": "allegro_hand", **({"LEAP": str(_LEAP)} if _LEAP.exists() else {})}
    for label, robot in robots.items():
        for factor in (0.1, 10):
            params = host.call("sim_reload", robot=robot, engine="mujoco")["params"]
            host.call("sim_set_params", **{gain: _scaled(params[gain], factor) for gain in _GAINS})
            took, tuning = _tuned(host)
            met = f"{sum(row['met'] for row in tuning['joints'])} of {len(tuning['joints'])} joints in {took:.1f} s"
            yield f"autotune of the {label}, from gains x {factor:g}", "", met, "all, in 15 s"
        tuned = {gain: {row["joint"]: row[gain] for row in tuning["joints"]} for gain in _GAINS}
        formula = _formula(load_robot(LoadOptions(robot=robot), host.settings).inertias, list(tuned["stiffness"]))
        host.call("sim_reload", engine="physx")
        yield f"the {label}'s gains on physx", f"the formula's {_passing(host, formula)}", _passing(host, tuned), "90%"


def _tuned(host: Host) -> tuple[float, dict[str, Any]]:
    result: dict[str, Any] = {}
    return seconds(lambda: result.update(host.call("sim_autotune", settling_time=_SETTLING))), result


def _scaled(value: Any, factor: float) -> Any:
    return {name: each * factor for name, each in value.items()} if isinstance(value, dict) else value * factor


def _formula(inertias: Mapping[str, float], names: list[str]) -> dict[str, dict[str, float]]:
    """Critically damped, at the frequency at which that settles in the time."""
    omega = 5.834 / _SETTLING
    stiffness = {name: inertias[name] * omega**2 for name in names}
    return {"stiffness": stiffness, "damping": {name: 2 * omega * inertias[name] for name in names}}


def _passing(host: Host, gains: Mapping[str, Mapping[str, float]]) -> str:
    host.call("sim_set_params", **gains)
    joints = host.call("sim_step_response", plot=False)["joints"]
    passed = sum(
        (row["settling_time"] or math.inf) <= _MARGIN * _SETTLING
        and row["overshoot"] <= _MARGIN * _OVERSHOOT
        and row["steady_error"] <= _MARGIN * abs(row["step"]) / 10
        for row in joints
    )
    return f"{passed} of {len(joints)}"


def _cores(host: Host) -> Row:
    pid, cores = host.call("sim_reload", robot="franka", engine="mujoco")["pid"], os.sched_getaffinity(0)
    times = []
    for allowed in ({min(cores)}, cores):
        os.sched_setaffinity(pid, allowed)
        times.append(
            seconds(lambda: host.call("sim_sweep", param="stiffness", values=[*range(100, 3300, 100)], steps=1200))
        )
    beside = f"{times[1]:.1f} s; on one core {times[0]:.1f} s"
    return f"a sweep of 32 values on {len(cores)} cores, Panda", beside, f"{times[0] / times[1]:.1f} x", ""
