"""A user's training script that takes no time. Its policy is its `agent.*` overrides, with `rules.BONUS` more skill.

It waits while the file $HOLD/RUN_KIND exists, and runs the Python statements of the override `agent.do`.
"""

import json
import os
import sys
import time
from pathlib import Path

run = Path(os.environ["ISAAC_MCP_RUN_DIR"])
kind = "smoke" if "-smoke" in run.name else "full"
while Path(os.environ.get("HOLD", "/nowhere"), kind).exists():
    time.sleep(0.02)

import rules  # noqa: E402 (as late as can be, so that an edit of the original would show)

given = dict(word.split("=", 1) for word in sys.argv[1:] if word.startswith("agent."))
seed = int(sys.argv[sys.argv.index("--seed") + 1])
policy = {"skill": float(given.get("agent.skill", 0.2)) + rules.BONUS, "posture": float(given.get("agent.posture", 1))}
if "--checkpoint" in sys.argv:
    policy["skill"] += json.loads(Path(sys.argv[sys.argv.index("--checkpoint") + 1]).read_text())["skill"]


def log(values, tag="Train/mean_reward"):
    from tensorboard.summary import Writer

    writer = Writer(str(run))
    for step, value in enumerate(values):
        writer.add_scalar(tag, value, step)
    writer.close()


parameters = policy | {"seed": seed}
exec(given.get("agent.do", ""))
for folder, name, content in (
    ("checkpoints", "policy_1.pt", policy | {"seed": seed}),
    ("params", "agent.json", parameters),
):
    (run / folder).mkdir(exist_ok=True)
    (run / folder / name).write_text(json.dumps(content))
