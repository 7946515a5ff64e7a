#!/usr/bin/env python3
"""Steers mjlab's Go1 on rough terrain, on the CPU, and prints a table. Usage: steer_mjlab.py MJLAB_PYTHON FOLDER."""

import sys
import time
from pathlib import Path
from typing import Any

from dex_isaac_mcp.host import Host
from dex_isaac_mcp.settings import Settings

TASK = "Mjlab-Velocity-Rough-Unitree-Go1"
TERM = "upright"


def main(python: str, folder: str) -> None:
    """Start a run in `folder` with that Python, try each kind of steering on it, and print a row for each."""
    host = Host(Settings.from_env({"ISAAC_MCP_HOME": str(Path(folder).absolute()), "ISAAC_MCP_PYTHON": python}))
    short_episodes = ["--env.episode-length-s", "0.96"]
    name = host.call("train_start", task=TASK, num_envs=8, seed=0, curriculum="terrain", extra_args=short_episodes)[
        "run_name"
    ]

    def live(tool: str, **args: Any) -> dict[str, Any]:
        timeout = {} if tool in ("status", "knobs", "metrics") else {"timeout": 900}
        return host.call(f"live_{tool}", run_name=name, **timeout, **args)

    def wait(iterations: int) -> None:
        goal = live("status")["iteration"] + iterations
        while (status := live("status"))["iteration"] < goal:
            if status["state"] not in ("starting", "running"):
                raise SystemExit(f"the run is {status['state']}: {status.get('reason')}")
            time.sleep(1)

    def logged_term() -> float:
        return float(live("metrics", names=[f"Episode_Reward/{TERM}"])["summaries"][0]["latest"])

    def print_row(step: str, result: str) -> None:
        print(f"| {step} | {result} |", flush=True)

    print("| Step | Result |\n|---|---|")
    try:
        wait(5)
        print_row("Knobs", f"{len(live('knobs')['knobs'])}; the stages are {', '.join(live('curriculum')['stages'])}")
        before = logged_term()
        weight = live("set", knobs={f"reward.{TERM}.weight": 10}, why="a check")["changes"][0]
        wait(4)
        print_row(
            f"The weight of `{TERM}` from {weight['before']:g} to 10",
            f"Its log goes from {before:.2g} to {logged_term():.2g}",
        )
        live("curriculum", action="goto", stage="level_9", why="a check")
        wait(2)
        for terrain in ("pyramid_stairs_inv", "wave_terrain"):
            print_row(f"A picture on `{terrain}`", live("look", env=terrain)["picked"])
        report = live("diagnose", seconds=2)
        feet = ", ".join(f"{foot['on_ground']:.0%}" for foot in report["feet"])
        term, share = next(iter(report["reward_shares"].items()))
        print_row("Diagnosis", f"{report['verdict']} Feet on the ground: {feet}. `{term}` has {abs(share):.0%}")
        saved = live("checkpoint", name="good")["checkpoints"][0]["weights"]
        live("curriculum", action="goto", stage="level_2", why="a check")
        moved = live("checkpoint")["checkpoints"][0]["weights"]
        back = live("checkpoint", action="rollback", name="good", why="a check")["checkpoints"][0]["weights"]
        same = "as saved" if back == saved != moved else "NOT as saved"
        print_row(
            "Checkpoint, another stage, rollback", f"The weights are {same}; the stage is {live('status')['stage']}"
        )
        print_row("Stop", f"Saves `{Path(live('control', action='stop')['checkpoint']).name}`")
    finally:
        host.call("train_stop", run_name=name)


if __name__ == "__main__":
    main(*sys.argv[1:])
