"""How many env steps a search needs to reach a goal, and how the status of a search scales with its trials."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median

import optuna

from benchmarks.learning import Trainings, spread
from benchmarks.timing import Row
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.ledger import Ledger
from dex_isaac_mcp.experiments.search.early_stopping import RungReport
from dex_isaac_mcp.experiments.search.study import Study

_POOR = {"robot": "franka", "agent.learning_rate": 1e-6, "reward.joint_speed.weight": -5000}
_SPACE = {"agent.learning_rate": "log:1e-6..1e-1", "reward.joint_speed.weight": "log:-1e4..-1e-2"}
_REPEATS = 5
_MOST_TRIALS = 60


def measure(folder: Path) -> Iterator[Row]:
    trainings = Trainings(folder)
    yield _status_time(trainings)
    ours = [_steps_to_goal(trainings, f"tpe{seed}", seed=seed) for seed in range(_REPEATS)]
    plain = [
        _steps_to_goal(trainings, f"random{seed}", seed=seed, sampler="random", early_stopping=False)
        for seed in range(_REPEATS)
    ]
    beside = f"random: {spread(plain, '.0f')}; ours: {spread(ours, '.0f')}"
    yield (
        "thousands of env steps until a trial passes Reach's goal",
        beside,
        f"{median(ours) / median(plain):.2f}",
        "at most 0.5",
    )


def _set_goal(trainings: Trainings, name: str) -> None:
    trainings.call("exp_goal", name=name, task="Reach", criteria=["success >= 0.9"], episodes=100, settings=_POOR)


def _steps_to_goal(trainings: Trainings, goal: str, **arguments: object) -> float:
    """The confirmation would cost both kinds of search the same, so it is not waited for."""
    _set_goal(trainings, goal)
    result = trainings.call(
        "exp_search", goal=goal, space=_SPACE, trials=_MOST_TRIALS, until_met=True, parallel=1, **arguments
    )
    while result["state"] == "running":
        result = trainings.call("exp_search", goal=goal, wait=1)
    trainings.call("exp_note", goal=goal, kind="stop", text="It has been measured.")
    return float(result["env_steps"]) / 1000 if result["best"]["passes"] else float("inf")


def _status_time(trainings: Trainings) -> Row:
    """The trials are drawn and recorded as a search does it, with made-up scores in place of training."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sizes = (50, 500)
    for size in sizes:
        _set_goal(trainings, f"of{size}")
        trainings.call("exp_search", goal=f"of{size}", space=_SPACE, trials=size, sampler="random")
        trainings.call("exp_search", goal=f"of{size}", stop=True)
        state = GoalState(Ledger(trainings.settings, f"of{size}"))
        study = Study(state.searches[1], state.goal)
        for number in range(size - len(study.unfinished())):
            trial = study.save(replace(study.draw(), run_name=f"run-{number}"))
            for rung in (1, 3):
                study.should_stop(trial.number, RungReport(rung, number / size, True))
            study.close(study.save(replace(trial, state="evaluated", values=(number / size,), env_steps=1000)))
    seconds: dict[int, list[float]] = {size: [] for size in sizes}
    for size in sizes * 15:
        began = time.perf_counter()
        trainings.call("exp_status", goal=f"of{size}")
        seconds[size].append(time.perf_counter() - began)
    few, many = (median(seconds[size]) for size in sizes)
    return "exp_status with 500 trials", f"50 trials: {1000 * few:.1f} ms", f"{many / few:.1f} times", "at most 12"
