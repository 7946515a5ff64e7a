"""How often the loop is fooled by luck, and how often it finds a gain: on simulated goals, and on real training."""

import random
from collections.abc import Iterator
from pathlib import Path
from statistics import mean

from benchmarks import simulated_goals
from benchmarks.learning import Trainings
from benchmarks.simulated_goals import SimulatedGoal, share_with
from benchmarks.timing import Row

_GOALS = 1000
# The first two cannot reach the weights. The rest give training other luck, and are too small to do anything else.
_INERT_CHANGES = (
    {"agent.checkpoint_every": 7},
    {"agent.checkpoint_every": 11},
    {"agent.learning_rate": 0.001001},
    {"agent.learning_rate": 0.000999},
    {"agent.discount_factor": 0.9501},
    {"agent.ratio_clip": 0.2001},
    {"agent.grad_norm_clip": 1.001},
    {"reward.near.weight": 1.001},
    {"reward.at_goal.weight": 0.5005},
    {"reward.distance.weight": -4.004},
)


def measure(folder: Path) -> Iterator[Row]:
    yield from _simulated()
    yield _real_inert_changes(Trainings(folder))


def _simulated() -> Iterator[Row]:
    draw = random.Random(0)
    inert = [simulated_goals.inert_goal(draw) for _ in range(_GOALS)]
    fooled = mean(share_with([goal], "validated", "falsified") > 0 for goal in inert)
    beside = f"{_seeds(inert)}; {fooled:.1%} of goals have one"
    yield (
        "inert changes with a decisive verdict",
        beside,
        f"{share_with(inert, 'validated', 'falsified'):.1%}",
        "under 5%",
    )

    met = mean(bool(simulated_goals.missed_goal(draw).confirmed) for _ in range(_GOALS))
    yield "goals missed by 3 points that are called met", "", f"{met:.1%}", "under 5%"

    gains = [simulated_goals.goal_with_gains(draw) for _ in range(_GOALS)]
    yield "gains of 2 SD of the seeds' scores that are validated", _seeds(gains), _found(gains), "80%"
    for episodes in (simulated_goals.EPISODES, 500):
        gains = [simulated_goals.goal_with_gains(draw, False, episodes) for _ in range(_GOALS // 5)]
        yield f"gains of 2 SD of their true rates, with {episodes} episodes", _seeds(gains), _found(gains), ""


def _seeds(goals: list[SimulatedGoal]) -> str:
    return f"{mean(len(change.rates) for goal in goals for change in goal.experiments[1:]):.1f} seeds each"


def _found(goals: list[SimulatedGoal]) -> str:
    return f"{share_with(goals, 'validated'):.1%}"


def _real_inert_changes(trainings: Trainings) -> Row:
    """Training is cut short while Reach is half learnt, where seeds differ most."""
    call = trainings.call
    settings = {"robot": "arm", "max_iterations": 25}
    call("exp_goal", name="inert", task="Reach", criteria=["success >= 0.9"], settings=settings)
    results = []
    for changes in ({}, *_INERT_CHANGES):
        proposed = call("exp_propose", goal="inert", hypothesis="It helps.", prediction="It does.", changes=changes)
        result = call("exp_run", id=proposed["id"], wait=3600)
        if result["smoke"] == "No-Go.":
            result = call("exp_run", id=proposed["id"], wait=3600, despite="The verdict is what is measured.")
        results.append(result)
    baseline, *changed = results
    decisive = sum(result["verdict"] != "inconclusive" for result in changed)
    seeds = ", ".join(str(len(result["runs"]) - 1) for result in changed)
    noise = f"baseline {baseline['scores'][0]['value']:.2f}, SD {baseline['noise']['deviation']:.2f}"
    beside = f"{noise}; seeds {seeds}; {sum('lead' in result for result in changed)} leads"
    return "real inert changes with a decisive verdict", beside, f"{decisive} of {len(changed)}", "at most 1"
