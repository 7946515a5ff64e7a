"""A user's evaluation script. A policy succeeds in the share of the episodes that is its skill, to the nearest one.

Its `luck` is added to that in its first evaluation.
"""

import argparse
import json
import os
import time
from pathlib import Path

parser = argparse.ArgumentParser()
for flag, kind in (("--checkpoint", Path), ("--seed", int), ("--episodes", int), ("--out", Path)):
    parser.add_argument(flag, type=kind)
flags = parser.parse_args()
is_first = len(list(flags.out.parents[1].glob("eval-*"))) == 1
hold = Path(os.environ.get("HOLD", "/nowhere"), "evaluate" if is_first else "confirm")
while hold.exists() and "-smoke" not in str(flags.checkpoint):
    time.sleep(0.02)
policy = json.loads(flags.checkpoint.read_text())
skill = policy["skill"] + (policy.get("luck", 0) if is_first else 0)
wins = [int(number < round(skill * flags.episodes)) for number in range(flags.episodes)]
rows = [
    {"return": 10 * won, "length": 5, "success": won, "posture": policy["posture"], "seed": flags.seed} for won in wins
]
flags.out.write_text("\n".join(map(json.dumps, rows)))
