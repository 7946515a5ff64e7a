"""A user's evaluation script. A policy succeeds in the share of the episodes that is its skill, to the nearest one."""

import argparse
import json
import os
import time
from pathlib import Path

parser = argparse.ArgumentParser()
for flag, kind in (("--checkpoint", Path), ("--seed", int), ("--episodes", int), ("--out", Path)):
    parser.add_argument(flag, type=kind)
flags = parser.parse_args()
while Path(os.environ.get("HOLD", "/nowhere"), "evaluate").exists() and "-smoke" not in str(flags.checkpoint):
    time.sleep(0.02)
policy = json.loads(flags.checkpoint.read_text())
wins = [int(number < round(policy["skill"] * flags.episodes)) for number in range(flags.episodes)]
rows = [
    {"return": 10 * won, "length": 5, "success": won, "posture": policy["posture"], "seed": flags.seed} for won in wins
]
flags.out.write_text("\n".join(map(json.dumps, rows)))
