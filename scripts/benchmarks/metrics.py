"""Reading a million scalars, and telling a trend from noise."""

import json
import os
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from statistics import median

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from benchmarks.timing import Row, seconds
from dex_isaac_mcp.core.stats import trend

SCALARS = 1_000_000
# The peak that wait4 reports would include this process's own, from before the exec.
CLI = """
import sys
from dex_isaac_mcp.frontends.cli import main
assert main() == 0
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")), file=sys.stderr)
"""


def append(path: Path, steps: range, tags: int) -> None:
    with path.open("ab") as file:
        writer = RecordWriter(file)
        for step in steps:
            for tag in range(tags):
                value = Summary.Value(tag=f"Episode_Reward/term_{tag}", simple_value=random.random())
                writer.write(
                    Event(wall_time=time.time(), step=step, summary=Summary(value=[value])).SerializeToString()
                )


def reading(folder: Path, tags: int) -> Iterator[Row]:
    (run := folder / "logs" / "bench" / str(tags)).mkdir(parents=True)
    steps = SCALARS // tags
    append(path := run / "events.out.tfevents.1.host", range(steps), tags)
    env = {**os.environ, "ISAAC_MCP_HOME": str(folder), "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    env |= {"PYTHONDONTWRITEBYTECODE": "", "ISAAC_MCP_LOGS_DIR": ""}
    peaks = []

    def poll() -> None:
        command = [sys.executable, "-c", CLI, "train", "metrics", f"bench/{tags}", "--tag", "Episode_Reward/term_0"]
        done = subprocess.run(command, env=env, capture_output=True, check=True)
        assert json.loads(done.stdout)["total_points"] == steps
        peaks.append(int(done.stderr) * 1024)

    poll()
    firsts, theirs, repeats = [], [], []
    for _ in range(3):
        shutil.rmtree(folder / ".cache")
        firsts.append(seconds(poll))
        theirs.append(seconds(EventAccumulator(str(path), {"scalars": 0}).Reload))
        for _ in range(5):
            append(path, range(steps, steps := steps + 10), tags)
            repeats.append(seconds(poll))
    first, baseline, repeat = median(firsts), median(theirs), median(repeats)
    what = f"a million scalars in {tags} tag{'s' * (tags > 1)}"
    yield (
        f"first read of {what}",
        f"{first:.1f} s; EventAccumulator {baseline:.1f} s",
        f"{baseline / first:.1f} x",
        "at least 5 x",
    )
    yield (
        "poll of those from a new CLI process, after 10 more steps",
        f"{repeat:.2f} s",
        f"{baseline / repeat:.0f} x",
        "at least 100 x",
    )
    yield "peak memory of either", "", f"{max(peaks) / 1e6:.0f} MB", "under 100 MB"


def called_a_trend(rise: float) -> str:
    chance, trials = random.Random(0), 2000
    found = [trend([chance.gauss(0, 1) + rise * step / 199 for step in range(200)]) for _ in range(trials)]
    return f"{(found.count('rising') + found.count('falling') * (not rise)) / trials:.1%}"


def walks_called_a_trend(points: int) -> str:
    chance, trials = random.Random(0), 2000
    found = [trend(list(accumulate(chance.gauss(0, 1) for _ in range(points)))) for _ in range(trials)]
    return f"{(found.count('rising') + found.count('falling')) / trials:.1%}"


def measure(folder: Path) -> Iterator[Row]:
    yield "200 points of noise called a trend", "2,000 series", called_a_trend(0), "at most 5%"
    yield "the same with a rise of one standard deviation", "2,000 series", called_a_trend(1), "at least 90%"
    for points in (20, 200, 2000):
        what = f"a random walk of {points:,} points called a trend"
        yield what, "2,000 series", walks_called_a_trend(points), "at most 5%"
    yield from reading(folder, 20)
    yield from reading(folder, 1)
