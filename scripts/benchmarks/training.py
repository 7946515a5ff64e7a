"""What the built-in trainer reaches with its defaults, on all but the tasks with legs. `walking` has those."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.learning import SEEDS, Trainings, spread
from benchmarks.timing import Row

TASKS = {
    "CartPole-v1": ("CartPole-v1", "return", SEEDS[:1], "at least 475"),
    "Reach": ("Reach, Franka", "success", SEEDS[:1], "at least 0.9 in 10 min"),
    "CubeHold": ("CubeHold, Allegro", "success", SEEDS[:1], ""),
    "Lift": ("Lift, Franka", "success", SEEDS, "at least 0.9 in 10 min"),
    "CubeReorient": ("CubeReorient, Allegro", "success", SEEDS, "at least 0.95 in 5 min"),
}


def measure(folder: Path) -> Iterator[Row]:
    trainings = Trainings(folder)
    for task, (label, metric, seeds, target) in TASKS.items():
        runs = [trainings.train(task, seed) for seed in seeds]
        minutes = spread((run.seconds / 60 for run in runs), ".1f")
        scores = spread((trainings.means(run)[metric] for run in runs), ".3g")
        yield f"train {label}", f"{minutes} min", f"{metric} {scores}", target
