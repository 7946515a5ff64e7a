"""Stands in for train.py and play.py of Isaac Lab 2.3.2, as LIBRARY/ACTION.py. It trains nothing.

It takes the flags of those scripts, looks a task and a checkpoint up by their rules, and writes their folders.
"""

import argparse
import json
import os
import re
import sys
import tempfile
from pathlib import Path

library, action = Path(__file__).parent.name, Path(__file__).stem
print("argv", json.dumps(sys.argv[1:]))
parser = argparse.ArgumentParser(allow_abbrev=False)
for name in ("task", "agent", "checkpoint", "device", *(("load_run", "run_name") if library == "rsl_rl" else ())):
    parser.add_argument(f"--{name}")
for name in ("num_envs", "seed", *(("max_iterations",) if action == "train" else ())):
    parser.add_argument(f"--{name}", type=int)
for name in ("headless", "enable_cameras", "video", *(("distributed",) if action == "train" else ())):
    parser.add_argument(f"--{name}", action="store_true")
if library == "skrl":
    parser.add_argument("--algorithm", choices=["AMP", "PPO", "IPPO", "MAPPO"], default="PPO")
else:
    parser.add_argument("--resume", action="store_true")
flags, words = parser.parse_known_args()
overrides = dict(word.split("=", 1) for word in words)
assert not any(key.startswith("-") for key in overrides), f"Hydra takes no flag: {words}"

import gymnasium  # noqa: E402 (as there, where Kit must start first)
import isaaclab_tasks  # noqa: E402, F401

algorithm = getattr(flags, "algorithm", "PPO").lower()
key = flags.agent or "_".join([library, *[algorithm] * (algorithm != "ppo"), "cfg_entry_point"])
assert key in gymnasium.spec(flags.task.split(":")[-1]).kwargs, f"{flags.task} has no {key}"
Path(tempfile.gettempdir(), "isaaclab", "logs").mkdir(parents=True, exist_ok=True)
env = gymnasium.make(flags.task, has_cameras=flags.enable_cameras or flags.video).unwrapped
print("steps before", env.common_step_counter)

if action == "play":
    for _ in range(100):
        env.step(None)
    sys.exit()

rank, root, first = int(os.environ.get("RANK", 0)), Path("logs", library, "cartpole").absolute(), 0
began = f"2026-02-01_00-00-0{rank}" + f"_{algorithm}_torch" * (library == "skrl")  # Each rank reads its own clock.
folder = (
    root / f"{began}_{flags.run_name if library == 'rsl_rl' else overrides['agent.agent.experiment.experiment_name']}"
)
(folder / "params").mkdir(parents=True)
if flags.distributed:
    import torch.distributed

    torch.distributed.init_process_group("gloo")
    if rank == 0:  # So the folder that is announced first is another's.
        torch.distributed.barrier()
print(f"[INFO] Logging experiment in directory: {root}\nExact experiment name requested from command line: {began}")
if flags.distributed:
    if rank:
        torch.distributed.barrier()
    torch.distributed.destroy_process_group()
if getattr(flags, "resume", False):  # Both are patterns, matched at the start; the last in the alphabet wins.
    run = max(path for path in root.iterdir() if re.match(flags.load_run, path.name))
    loaded = max(
        (path for path in run.iterdir() if re.match(flags.checkpoint, path.name)), key=lambda p: p.name.zfill(15)
    )
    print("loaded", loaded)
    first = int(loaded.stem.removeprefix("model_"))

planned = flags.max_iterations or 150
done = min(planned, int(os.environ.get("ENDS_AFTER", planned)))
agent = f"seed: {42 if flags.seed is None else flags.seed}\n"
if library == "rsl_rl":
    agent += f"num_steps_per_env: 16\nmax_iterations: {planned}\n"
    checkpoint = folder / f"model_{first + done - 1}.pt"
else:
    agent += f"agent:\n  rollouts: 16\ntrainer:\n  timesteps: {16 * planned}\n"
    checkpoint = folder / "checkpoints" / f"agent_{16 * done}.pt"
(folder / "params" / "agent.yaml").write_text(agent)
(folder / "params" / "env.yaml").write_text(f"scene:\n  num_envs: {flags.num_envs or 4096}\n")
if rank == 0:
    checkpoint.parent.mkdir(exist_ok=True)
    checkpoint.write_text("weights")
