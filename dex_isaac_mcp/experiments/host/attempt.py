"""The attempt at an experiment that a driver is making, with the progress that it puts on record."""

import threading
from dataclasses import replace
from functools import cached_property
from typing import Any

from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.ledger import Ledger
from dex_isaac_mcp.experiments.host.record.records import Experiment, ExperimentRun
from dex_isaac_mcp.experiments.host.training_runs import run_names, storable
from dex_isaac_mcp.experiments.host.training_setup import TrainingSetup
from dex_isaac_mcp.experiments.host.workspace import Workspace
from dex_isaac_mcp.experiments.tools.conditions import StopCondition
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.train.host.service import Runs

_MOST_WARNINGS = 20


class Attempt:
    """What the stages of an experiment share. Its seeds are followed on threads, which take turns to record.

    Attributes:
        experiment: As it was when the driver began. `progress` is kept up to date.
        goal: The revision that it runs under.
    """

    def __init__(self, ledger: Ledger, number: int) -> None:
        state = GoalState(ledger)
        self.ledger = ledger
        self.number = number
        self.experiment = experiment = state.experiments[number]
        assert experiment.progress
        self.progress = experiment.progress
        self.goal = state.goal_of(experiment)
        self.stop_if = StopCondition.from_text(experiment.proposal.stop_if) if experiment.proposal.stop_if else None
        self.call = Call(ledger.settings)
        self.runs = Runs(self.call)
        self._lock = threading.RLock()

    @cached_property
    def setup(self) -> TrainingSetup:
        """Made on first use, so that a failure to make it is recorded as the ending."""
        progress, fine_tune = self.progress, self.experiment.proposal.start == "fine_tune"
        checkpoints = progress.checkpoints or ((progress.checkpoint,) if progress.checkpoint else ())
        return TrainingSetup(self.workspace_of(self.experiment), self.goal, progress.settings, checkpoints, fine_tune)

    def workspace_of(self, experiment: Experiment) -> Workspace:
        """The code as an experiment ran it."""
        snapshot = self.ledger.settings.logs / experiment.code.snapshot if experiment.code and self.goal.code else None
        return Workspace(self.ledger, self.goal, self.call, snapshot)

    def new_run(self, kind: str, seed: int, slot: int) -> ExperimentRun:
        """Name a run as reach-002-s42 or, if an earlier one took that name, as reach-002-s42.2."""
        name = next(name for name in run_names(f"{self.experiment.id}-{kind}") if not self.runs.is_name_taken(name))
        return ExperimentRun.create(name, seed, self.number, slot)

    def evaluate(self, setup: TrainingSetup, run: ExperimentRun, episodes: int, stored_as: str = "") -> ExperimentRun:
        """Evaluate a run and store its episodes. Give the run with their digest, and that of its weights."""
        evaluation = setup.evaluator.evaluate(run, episodes)
        if self.progress.go:  # The warnings of a smoke run's evaluation are left out.
            for warning in evaluation.warnings or ():
                self.warn(warning)
        digest = self.ledger.save_episodes(self.number, stored_as or run.name, self.runs.episodes(evaluation))
        return replace(run, digest=digest, weights=self.runs.weights_digest(evaluation))

    def record(self, **fields: Any) -> None:
        with self._lock:
            self.progress = replace(self.progress, **fields)
            self.ledger.save(self.number, self.progress)

    def record_run(self, run: ExperimentRun) -> None:
        """Record a full run, in place of any other of its seed."""
        with self._lock:
            by_seed = {each.seed: each for each in (*self.progress.runs, run)}
            self.record(runs=tuple(by_seed[seed] for seed in self.progress.seeds if seed in by_seed))

    def record_control(self, seed: int, run: ExperimentRun | None) -> None:
        """Record the control run of a seed or, with None, that it has none."""
        with self._lock:
            controls = [each for each in self.progress.controls if each.seed != seed] + ([run] if run else [])
            self.record(controls=tuple(sorted(controls, key=lambda each: each.seed)))

    def warn(self, warning: str) -> None:
        with self._lock:
            distinct = tuple(dict.fromkeys((*self.progress.warnings, storable(warning))))
            self.record(warnings=distinct[-_MOST_WARNINGS:])
