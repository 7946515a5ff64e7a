#!/usr/bin/env python3
"""Steers mjlab's Go1 on rough terrain, on the CPU, and prints a table. Usage: steer_mjlab.py MJLAB_PYTHON FOLDER."""

import sys
import time
from pathlib import Path
from typing import Any

from dex_isaac_mcp.host import Host
from dex_isaac_mcp.settings import Settings

TASK, TERM = "Mjlab-Velocity-Rough-Unitree-Go1", "upright"


def main(python: str, folder: str) -> None:
    host = Host(Settings.from_env({"ISAAC_MCP_HOME": str(Path(folder).absolute()), "ISAAC_MCP_PYTHON": python}))
    short = ["--env.episode-length-s", "0.96"]
    name = host.call("train_start", task=TASK, num_envs=8, seed=0, curriculum="terrain", extra_args=short)["run_name"]

    def live(tool: str, **args: Any) -> dict[str, Any]:
        patience = {} if tool in ("status", "knobs", "metrics") else {"timeout": 900}
        return host.call(f"live_{tool}", run_name=name, **patience, **args)

    def wait(iterations: int) -> None:
        goal = live("status")["iteration"] + iterations
        while (status := live("status"))["iteration"] < goal:
            if status["state"] not in ("starting", "running"):
                raise SystemExit(f"the run is {status['state']}: {status.get('reason')}")
            time.sleep(1)

    def logged() -> float:
        return float(live("metrics", names=[f"Episode_Reward/{TERM}"])["summaries"][0]["latest"])

    def row(step: str, result: str) -> None:
        print(f"| {step} | {result} |", flush=True)

    print("| Step | Result |\n|---|---|")
    try:
        wait(5)
        row("Knobs", f"{len(live('knobs')['knobs'])}; the stages are {', '.join(live('curriculum')['stages'])}")
        before, weight = logged(), live("set", knobs={f"reward.{TERM}.weight": 10}, why="a check")["changes"][0]
        wait(4)
        row(
            f"The weight of `{TERM}` from {weight['before']:g} to 10",
            f"Its log goes from {before:.2g} to {logged():.2g}",
        )
        live("curriculum", action="goto", stage="level_9", why="a check")
        wait(2)
        for terrain in ("pyramid_stairs_inv", "wave_terrain"):
            row(f"A picture on `{terrain}`", live("look", env=terrain)["picked"])
        report = live("diagnose", seconds=2)
        feet = ", ".join(f"{each['on_ground']:.0%}" for each in report["feet"])
        term, share = next(iter(report["reward_shares"].items()))
        row("Diagnosis", f"{report['verdict']} Feet on the ground: {feet}. `{term}` has {abs(share):.0%}")
        saved = live("checkpoint", name="good")["checkpoints"][0]["weights"]
        live("curriculum", action="goto", stage="level_2", why="a check")
        moved = live("checkpoint")["checkpoints"][0]["weights"]
        back = live("checkpoint", action="rollback", name="good", why="a check")["checkpoints"][0]["weights"]
        same = "as saved" if back == saved != moved else "NOT as saved"
        row("Checkpoint, another stage, rollback", f"The weights are {same}; the stage is {live('status')['stage']}")
        row("Stop", f"Saves `{Path(live('control', action='stop')['checkpoint']).name}`")
    finally:
        host.call("train_stop", run_name=name)


if __name__ == "__main__":
    main(*sys.argv[1:])
