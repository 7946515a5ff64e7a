"""Tasks on Isaac Lab 3.0: how policies from the CPU do there, and how long it takes to learn there.

It needs DEX_TEST_ISAACLAB. Isaac Lab uses a GPU if there is one.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.learning import Trained, Trainings
from benchmarks.timing import Row

_EPISODES = 50
# For each: the task, the robot, the iterations on the CPU, and overrides.
_CARRIED = (
    ("Velocity", "go2", 200, ()),
    ("Velocity", "anymal_c_simple", 200, ()),
    ("Velocity", "g1_29dof_rev_1_0", 400, ()),
    ("Velocity", "go1", 300, ("env.terrain=rough",)),
    ("Reach", "franka", 150, ()),
    ("Lift", "franka", 150, ()),
    ("CubeHold", "allegro_hand", 100, ()),
    ("CubeReorient", "allegro_hand", 450, ()),
)
_FROM_SCRATCH = 200  # Iterations, with a checkpoint every 25.
_WALKS = 0.95


def measure(folder: Path) -> Iterator[Row]:
    if not (lab := os.environ.get("DEX_TEST_ISAACLAB")):
        return
    trainings = Trainings(folder, python=f"{lab}/python")
    for task, robot, iterations, overrides in _CARRIED:
        trained = trainings.train(task, 0, robot=robot, max_iterations=iterations, extra_args=overrides)
        # With no learning rate, the run on Isaac Lab keeps the policy. Its 16 steps hardly move the normaliser.
        unchanged = [*overrides, "agent.learning_rate=0"]
        there = trainings.train(
            task, 0, engine="isaac", checkpoint=trained.name, max_iterations=1, extra_args=unchanged
        )
        here, on_isaac = (_score(trainings, run) for run in (trained, there))
        yield " ".join([task, robot, *overrides, "on Isaac Lab"]), f"here: {here}", on_isaac, ""
    yield _time_to_walk(trainings)


def _score(trainings: Trainings, run: Trained) -> str:
    means = trainings.means(run, episodes=_EPISODES)
    return ", ".join(f"{name} {means[name]:.3g}" for name in ("success", "return", "duty") if name in means)


def _time_to_walk(trainings: Trainings) -> Row:
    """The time is the run's whole time, in proportion to the iterations until the first checkpoint that walks."""
    num_envs, device = (4096, "a GPU") if torch.cuda.is_available() else (256, "the CPU")
    run = trainings.train("Velocity", 0, robot="go2", engine="isaac", num_envs=num_envs, max_iterations=_FROM_SCRATCH)
    what = f"Go2 from scratch on Isaac Lab, with {num_envs} envs on {device}"
    for row in (row for row in run.checkpoints if "iteration" in row):
        if trainings.means(run, checkpoint=row["name"], episodes=20, engine="mujoco")["success"] >= _WALKS:
            there = trainings.means(run, checkpoint=row["name"], episodes=_EPISODES)["success"]
            minutes = run.seconds * row["iteration"] / _FROM_SCRATCH / 60
            return what, "", f"walks after {row['env_steps']:,} steps, {minutes:.1f} min; success there {there:.2f}", ""
    return what, "", f"does not walk after {_FROM_SCRATCH} iterations", ""
