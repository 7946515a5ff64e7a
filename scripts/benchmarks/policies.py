"""Other people's policies, against `run_policy.py`, which runs them on plain MuJoCo with none of this package.

The tools are called through the installed command line, as a user calls them.
"""

import json
import os
import runpy
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.policy_faults import planted
from benchmarks.timing import Row, in_turns
from dex_isaac_mcp.policy.run import run_policy
from dex_isaac_mcp.policy.tools.run import RunPolicy
from dex_isaac_mcp.settings import Settings

_ROOT = Path(__file__).parents[2]
_POLICIES = _ROOT.parent / "shared/data/policies"
_PROTOTYPE = _ROOT.parent / "shared/prototypes/run_policy.py"
_GO2 = _POLICIES / "go2_isaac_lab/physx.json"
_FAULT_SEEDS = range(2000, 2040)
_SPOILED = 0.2  # m/s or rad/s from the expected velocity.

Cli = Callable[..., dict[str, Any]]


def measure(folder: Path) -> Iterator[Row]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    cli = partial(_cli, folder)
    if _POLICIES.exists():
        expected = json.loads((_POLICIES / "expected.json").read_text())["runs"]
        yield from _speed(cli, folder)
        yield from _walks(cli, expected)
        yield from _faults(cli, folder, expected)
    yield from _exported_reach(cli, folder)


def _cli(home: Path, *words: object, **settings: str) -> dict[str, Any]:
    env = {**os.environ, "ISAAC_MCP_HOME": str(home), **settings}
    done = subprocess.run([Path(sys.executable).with_name("dex-isaac"), *map(str, words)], env=env, capture_output=True)
    result: dict[str, Any] = json.loads(done.stdout or done.stderr)
    return result


def _speed(cli: Cli, folder: Path) -> Iterator[Row]:
    def row(what: str, ours: Callable[[], object], baseline: Callable[[], object]) -> Row:
        own, other, ratio = in_turns(ours, baseline, 1)
        return f"10 s of the Go2, {what}", f"{own:.2f} s against {other:.2f} s", f"{ratio:.2f} times", "1"

    function = partial(runpy.run_path(str(_PROTOTYPE))["run"], _GO2, [0.8, 0, 0])
    program = partial(subprocess.check_output, [sys.executable, _PROTOTYPE, _GO2, "0.8", "0", "0"])
    request = RunPolicy(policy=str(_GO2), command=(0.8, 0, 0))
    yield row("each as a function", partial(run_policy, request, Settings(folder, folder / "unused")), function)
    run = partial(cli, "policy", "run", _GO2, "--command", 0.8, 0, 0)
    yield row("each as a command", run, program)
    cli("sim", "up", _GO2.with_name("go2.xml"))
    try:
        yield row("each as a command, ours in a running daemon", partial(run, "--sim", "default"), program)
    finally:
        cli("sim", "down")


def _walks(cli: Cli, expected: dict[str, Any]) -> Iterator[Row]:
    engines: dict[str, dict[str, str]] = {"mujoco": {}, "physx": {}}
    if lab := os.environ.get("DEX_TEST_ISAACLAB"):
        engines["isaac"] = {"ISAAC_MCP_PYTHON": f"{lab}/python"}
    for engine, settings in engines.items():
        misses = []
        for name, runs in expected.items():
            for run in runs[:1] if engine == "isaac" else runs:
                got = cli(
                    "policy", "run", _POLICIES / name, "--engine", engine, "--command", *run["command"], **settings
                )
                misses.append(_miss(got, run))
        stayed_up = f"{np.isfinite(misses).sum()} of {len(misses)} runs stay up"
        target = "0.1" if engine == "mujoco" else "All stay up"
        yield f"the five policies on {engine}: the worst miss of a velocity", stayed_up, f"{max(misses):.2f}", target


def _miss(result: dict[str, Any], expected: dict[str, Any]) -> float:
    if result.get("fell", True):
        return np.inf
    return float(np.abs(np.subtract(result["mean_velocity"], expected["mean_velocity"])).max())


def _faults(cli: Cli, folder: Path, expected: dict[str, Any]) -> Iterator[Row]:
    """Every fourth JSON has two faults. It counts only if each is named, and the mended JSON walks as the true one."""

    def walks(path: Path, name: str) -> bool:
        runs = expected[name]
        return all(_miss(cli("policy", "run", path, "--command", *run["command"]), run) < _SPOILED for run in runs)

    outcomes, times = [], []
    for seed in _FAULT_SEEDS:
        name = list(expected)[seed % len(expected)]
        true = json.loads((_POLICIES / name).read_text())
        true |= {key: str((_POLICIES / name).parent / true[key]) for key in ("network", "robot")}
        spoiled, faults = planted(true, 2 if seed % 4 == 3 else 1, seed)
        (path := folder / "spoiled.json").write_text(json.dumps(spoiled))
        if not walks(path, name):
            began = time.perf_counter()
            result = cli("policy", "check", path)
            times.append(time.perf_counter() - began)
            is_named = {code for code, _ in faults} <= {finding["code"] for finding in result["findings"]}
            outcomes.append((is_named, "path" in result and walks(Path(result["path"]), name)))
            if not all(outcomes[-1]):
                print(f"missed: {name}, {faults}: {result['verdict']}", file=sys.stderr)
    mended = f"{sum(is_mended for _, is_mended in outcomes)} walk again"
    yield "faults that spoil the walk, named and mended", mended, f"{sum(map(all, outcomes))} of {len(outcomes)}", "90%"
    yield "the median time of those checks", f"the longest {max(times):.0f} s", f"{median(times):.1f} s", "20 s"
    findings = sum(len(cli("policy", "check", _POLICIES / name)["findings"]) for name in expected)
    yield "findings on the five true JSONs", "", str(findings), "0"


def _exported_reach(cli: Cli, folder: Path) -> Iterator[Row]:
    """An early checkpoint is scored too, because a success rate of 1 could hide a small error."""
    cli(
        "train",
        "start",
        "Reach",
        "--robot",
        "franka",
        "--run-name",
        "reach",
        "--extra-args",
        "agent.checkpoint_every=5",
    )
    cli("train", "wait", "reach", "--timeout", 1000)
    policy, model = folder / "reach.json", folder / "reach.xml"
    for checkpoint in ("320", "last"):
        cli("policy", "export", "reach", "--checkpoint", checkpoint, "--path", policy, "--overwrite")
        cli("robot", "export", policy.with_suffix(".robot.json"), "--path", model, "--overwrite")
        printed = subprocess.check_output([sys.executable, _ROOT / "examples/run_exported_reach.py", policy, model])
        theirs, ours = float(printed.partition(b"=")[2]), cli("train", "eval", "reach", "--checkpoint", checkpoint)
        beside = f"{theirs:.0%} against train_eval's {ours['success_rate']:.0%}"
        points = 100 * abs(theirs - ours["success_rate"])
        yield f"Reach's checkpoint {checkpoint}, by the 40-line script", beside, f"{points:.0f} points apart", "5"
