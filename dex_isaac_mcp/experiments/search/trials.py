"""Runs a search's trials, several at once, until its budget is spent."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.metric_names import find_metric
from dex_isaac_mcp.errors import JobFailedError, WrongStateError, choices_hint, join_names
from dex_isaac_mcp.experiments.host.record import searches
from dex_isaac_mcp.experiments.host.record.records import ExperimentRun, Revision
from dex_isaac_mcp.experiments.host.record.scores import score_goal
from dex_isaac_mcp.experiments.host.record.searches import Search, Trial
from dex_isaac_mcp.experiments.host.training_runs import ExperimentAborted, follow_run, stop_runs, storable
from dex_isaac_mcp.experiments.host.training_setup import TrainingSetup
from dex_isaac_mcp.experiments.host.workspace import Workspace
from dex_isaac_mcp.experiments.search import early_stopping
from dex_isaac_mcp.experiments.search.study import Study
from dex_isaac_mcp.train.host.monitoring import RunSnapshot
from dex_isaac_mcp.train.host.runs.progress import planned_steps

_FIRST_SEED = 100_000  # Far from the seeds of experiments, so that a confirmation has new ones.
_RUNS_OF_A_TRIAL = 2  # A run that the machine ends is tried once more: the cause may be the trial's own appetite.
_FAILURES_TO_PAUSE = 8


class _LogPasses(ExperimentAborted):
    """A trial's run is stopped, so that its last checkpoint is evaluated now."""

    def __init__(self) -> None:
        super().__init__("evaluated", "")


class TrialRunner:
    """Each trial is one ordinary run and its evaluation, followed by a thread of its own.

    Args:
        on_trial_end: It is called after each trial, by one thread at a time.
    """

    def __init__(
        self, search: Search, goal: Revision, workspace: Workspace, study: Study, on_trial_end: Callable[[], None]
    ) -> None:
        self._search = search
        self._plan = search.plan
        self._goal = goal
        self._workspace = workspace
        self._runs = workspace.runs
        self._study = study
        self._on_trial_end = on_trial_end
        self._lock = threading.Lock()
        self._unfinished = study.unfinished()
        self._earlier_trials = len(study.trials)
        earlier_seconds = sum(trial.seconds for trial in study.recorded()) / self._plan.parallel
        self._began = time.monotonic() - earlier_seconds
        self._is_halted = False

    def run_all(self) -> None:
        """Take up the trials that were under way, and then draw new ones."""
        with ThreadPoolExecutor(self._plan.parallel) as pool:
            for worker in [pool.submit(self._work) for _ in range(self._plan.parallel)]:
                worker.result()

    def _work(self) -> None:
        try:
            while trial := self._next_trial():
                if trial.state == "running":
                    self._run(trial)
                ended = self._study.trials[trial.number]
                if ended.state == "stopped_early" and ended.run_name:  # A kill may have come before its run's stop.
                    stop_runs([ended.run_name], self._runs)
                self._study.close(ended)
                with self._lock:
                    self._on_trial_end()
        except Exception:
            self._is_halted = True
            raise

    def _next_trial(self) -> Trial | None:
        with self._lock:
            if self._is_halted:
                return None
            if self._unfinished:
                return self._unfinished.pop(0)
            plan, trials = self._plan, self._study.recorded()
            is_out_of_time = plan.seconds and time.monotonic() - self._began > plan.seconds
            is_met = plan.until_met and any(searches.passes_goal(self._goal, trial) for trial in trials)
            if len(trials) >= plan.trials or is_met:
                return None
            if is_out_of_time:
                return self._study.draw_if_only_scouts()
            ended = [trial for trial in trials if trial.state != "running"]
            has_tried_enough = len(ended) >= self._earlier_trials + _FAILURES_TO_PAUSE
            if has_tried_enough and all(trial.state == "failed" for trial in ended):
                hint = "Fix the cause and start a new search, or call exp_search to go on with this one regardless."
                raise JobFailedError(f"all {len(ended)} trials so far have failed. {ended[-1].why}", hint)
            return self._study.draw()

    def _run(self, trial: Trial) -> None:
        """Record how a trial ends. An unreachable Slurm or an edited evaluation script leaves it open instead."""
        began = time.monotonic()
        setup = TrainingSetup(self._workspace, self._goal, {**self._plan.settings, **trial.settings})
        for runs_left in reversed(range(_RUNS_OF_A_TRIAL)):
            try:
                self._train_and_evaluate(trial.number, setup)
            except Exception as caught:
                aborted = ExperimentAborted.of(caught)
                if isinstance(caught, WrongStateError) or (aborted.cause == "infrastructure" and aborted is not caught):
                    raise
                if aborted.cause == "infrastructure" and runs_left:
                    continue
                if self._study.trials[trial.number].state == "running":
                    self._update(trial.number, state="failed", why=storable(aborted.why))
            break
        run_name = self._study.trials[trial.number].run_name
        env_steps = self._runs.status(run_name).env_steps if run_name else None
        self._update(trial.number, env_steps=env_steps, seconds=round(time.monotonic() - began, 1))

    def _train_and_evaluate(self, number: int, setup: TrainingSetup) -> None:
        """All trials play the same episodes, which makes them easier to rank. No experiment plays those."""
        plan = self._plan
        seed = _FIRST_SEED + (plan.seed * limits.TRIALS + number) % (limits.EVALUATION_SEED - _FIRST_SEED)
        trial = self._study.trials[number]
        if trial.is_cut_short and trial.run_name:  # An earlier driver got this far.
            name = trial.run_name
            stop_runs([name], self._runs)
        else:
            name = setup.adopt_or_start(self._search.run_stem(number), seed)
            self._update(number, run_name=name)
            with suppress(_LogPasses):
                follow_run(name, self._workspace.call, lambda snapshot: self._end_early_if_due(number, snapshot))
        last_step = early_stopping.last_step(self._goal, self._runs.snapshot(name).history)
        self._update(number, is_logged=bool(last_step))
        self._study.full_length(last_step)

        evaluation = setup.evaluator.evaluate(ExperimentRun.create(name, seed, 0, slot=1), self._goal.episodes)
        episodes = self._runs.episodes(evaluation)
        for test in (*self._goal.criteria, *self._goal.guards):
            if not any(find_metric(test.metric, episode) for episode in episodes) and not self._has_evaluated():
                hint = f"{choices_hint(test.metric, episodes[0], 'metrics')} Revise the goal, and start a new search."
                raise WrongStateError(f"the evaluation of {name} has no metric {test.metric!r}", hint)
        scores = score_goal(self._goal, [episodes])
        if missing := [score.criterion for score in scores if score.value is None]:
            raise ExperimentAborted("unmeasured", f"The evaluation of {name} cannot score {join_names(missing)}.")
        self._update(number, state="evaluated", values=tuple(score.value for score in scores))

    def _has_evaluated(self) -> bool:
        return any(trial.state == "evaluated" for trial in self._study.recorded())

    def _end_early_if_due(self, number: int, snapshot: RunSnapshot) -> None:
        if not (self._plan.early_stopping and snapshot.job and snapshot.job.is_alive):
            return
        full_length = self._study.full_length(planned_steps(snapshot.run))
        if not full_length:
            return
        for report in early_stopping.rung_reports(self._goal, snapshot.history, full_length):
            if self._study.should_stop(number, report):
                self._update(number, state="stopped_early", logged_gap=report.gap)
                raise ExperimentAborted("worse", "")
        saved_step = next((row.step for row in reversed(snapshot.status.checkpoints)), None)
        if (
            saved_step
            and self._may_cut_short()
            and early_stopping.log_passes(self._goal, snapshot.history, saved_step, full_length)
        ):
            self._update(number, is_cut_short=True)
            raise _LogPasses

    def _may_cut_short(self) -> bool:
        """A search that wants only one pass need not train on after it, unless the log has misled it before."""
        cut_short = (trial for trial in self._study.recorded() if trial.is_cut_short and trial.state == "evaluated")
        return self._plan.until_met and all(searches.passes_goal(self._goal, trial) for trial in cut_short)

    def _update(self, number: int, **fields: Any) -> None:
        self._study.save(replace(self._study.trials[number], **fields))
