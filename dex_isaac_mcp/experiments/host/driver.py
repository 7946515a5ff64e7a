"""The detached process that takes one experiment from its audit to its evaluation. Usage: driver ORDERS.json.

Each step is recorded before it is taken, so that if this process is killed, another can go on from the record.
"""

import math
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.errors import JobFailedError, NotFoundError, UnsupportedError, to_workbench_error
from dex_isaac_mcp.experiments.host.analysis import analyse
from dex_isaac_mcp.experiments.host.auditing import run_audit
from dex_isaac_mcp.experiments.host.record import journal, run_settings, verdicts
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState, is_same_test
from dex_isaac_mcp.experiments.host.record.ledger import (
    CLIP,
    PARAMETERS,
    Ledger,
    read_versioned,
    timestamp,
    write_versioned,
)
from dex_isaac_mcp.experiments.host.record.outcomes import comparable_parameters
from dex_isaac_mcp.experiments.host.record.records import Cause, Ending, ExperimentRun
from dex_isaac_mcp.experiments.host.record.scores import Evaluations
from dex_isaac_mcp.experiments.host.training_runs import Evaluator, ExperimentAborted, wait_for_runs
from dex_isaac_mcp.experiments.host.workspace import MACHINE_LACKS, Workspace
from dex_isaac_mcp.experiments.tools.conditions import StopCondition
from dex_isaac_mcp.live.host.record import all_events
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.train.host.metrics.history import History
from dex_isaac_mcp.train.host.runs import sessions
from dex_isaac_mcp.train.host.service import Runs

_INFRASTRUCTURE_CODES = (*MACHINE_LACKS, "os_error", "internal")
_FILMED_CAUSES = ("evaluated", "worse", "guard", "falsifier")
_MOST_WARNINGS = 20
_LONGEST_STORED_TEXT = 2000


class Driver:
    """Runs the stages of one experiment that are not done yet, and records its progress as it goes."""

    def __init__(self, settings: Settings, goal_name: str, number: int) -> None:
        self._ledger = Ledger.find(settings, goal_name)
        self._number = number
        state = GoalState(self._ledger)
        self._experiment = experiment = state.experiments[number]
        assert experiment.progress
        self._progress = experiment.progress
        self._proposal = experiment.proposal
        self._goal = state.goal_of(experiment)
        self._snapshot = settings.logs / experiment.code.snapshot if experiment.code and self._goal.code else None
        self._stop_if = StopCondition.from_text(self._proposal.stop_if) if self._proposal.stop_if else None
        self._call = Call(settings)
        self._runs = Runs(self._call)

    def drive(self) -> None:
        """Run the experiment, record its ending, and then make its clip."""
        cause, why = self._run_stages()
        main_run = self._progress.runs[0] if self._progress.runs else self._progress.smoke
        if main_run:
            with self._failure_as_warning("analysis of its training"):
                self._analyse(main_run)
        self._record(ending=Ending(timestamp(), self._progress.stage, cause, _storable(why)))
        journal.refresh(self._ledger)
        if main_run and cause in _FILMED_CAUSES:
            with self._failure_as_warning("clip"), atomic_write(self._ledger.folder_of(self._number) / CLIP) as partial:
                partial.write_bytes(self._evaluator.film(main_run).read_bytes())

    @cached_property
    def _workspace(self) -> Workspace:
        """Made on first use, inside `_run_stages`, so that a failure to make it is recorded as the ending."""
        return Workspace(self._ledger, self._goal, self._call, self._snapshot)

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self._goal, self._progress.settings, self._workspace)

    def _run_stages(self) -> tuple[Cause, str]:
        try:
            self._runs = self._workspace.runs
            if not self._progress.go:
                self._audit()
                self._smoke_run()
            self._full_runs()
        except ExperimentAborted as aborted:
            return aborted.cause, aborted.why
        except Exception as caught:
            traceback.print_exc()
            error = to_workbench_error(caught)
            return ("infrastructure" if error.code in _INFRASTRUCTURE_CODES else "crash"), str(error)
        return "evaluated", ""

    def _audit(self) -> None:
        """The audit only informs, and stops nothing: a baseline may be meant to show the reward's flaw."""
        if self._progress.audit or self._progress.smoke:
            return
        code_digest = self._experiment.code.digest if self._experiment.code else None
        try:
            audit = run_audit(self._ledger, self._goal, self._workspace, self._progress.settings, code_digest, math.inf)
        except JobFailedError as error:
            self._warn(error.message)
        else:
            self._record(audit=audit)

    def _smoke_run(self) -> None:
        iterations = run_settings.smoke_iterations(self._goal.settings, self._progress.settings)
        smoke = self._progress.smoke
        if not smoke:
            smoke = self._new_run("smoke", self._progress.seeds[0], index=0)
            self._record(stage="smoke", smoke=smoke)
            self._start(smoke, max_iterations=iterations)
        if not smoke.digest:
            self._record(stage="smoke")
            wait_for_runs([smoke.name], self._stop_if, self._workspace.call)
            self._save_parameters(smoke.name)
            self._check_stop_tag(self._runs.history(self._runs.find(smoke.name)), is_final=False)
            self._record(smoke=self._evaluate(smoke, min(self._goal.episodes, verdicts.SMOKE_EPISODES)))
        state = GoalState(self._ledger)
        own = [state.experiments[self._number].episodes[smoke.name]]
        reference = self._smoke_reference(state, iterations)
        cause, why = verdicts.smoke_decision(self._goal, self._proposal.expect, own, reference)
        if cause:
            raise ExperimentAborted(cause, why)
        self._record(go=_storable(why))

    def _smoke_reference(self, state: GoalState, iterations: int) -> Evaluations | None:
        """What a smoke run is compared with: the policy that it starts from, or else the parent's own smoke run.

        A repeat is compared with nothing, because it is there to find out whether a run can do worse.
        """
        parent = state.parent_of(self._experiment)
        if not (parent and parent.progress):
            return None
        if self._proposal.start != "scratch":
            return state.evaluations(parent, self._goal)
        if not run_settings.training_settings(self._proposal.changes):
            return None
        parent_goal = state.goal_of(parent)
        parent_smoke = parent.progress.smoke
        is_comparable = (
            parent.proposal.start == "scratch"
            and is_same_test(parent_goal, self._goal)
            and run_settings.smoke_iterations(parent_goal.settings, parent.progress.settings) == iterations
        )
        if is_comparable and parent_smoke and parent_smoke.name in parent.episodes:
            return [parent.episodes[parent_smoke.name]]
        return None

    def _full_runs(self) -> None:
        self._record(stage="train")
        for index, seed in enumerate(self._progress.seeds, 1):
            if all(run.seed != seed for run in self._progress.runs):
                new_run = self._new_run(f"s{seed}", seed, index)
                self._record(runs=(*self._progress.runs, new_run))
                self._start(new_run)
        unevaluated = [run for run in self._progress.runs if not run.digest]
        wait_for_runs([run.name for run in unevaluated], self._stop_if, self._workspace.call)
        self._record(stage="evaluate")
        for pending in unevaluated:
            evaluated = self._evaluate(pending, self._goal.episodes)
            self._record(runs=tuple(evaluated if run == pending else run for run in self._progress.runs))

    def _new_run(self, kind: str, seed: int, index: int) -> ExperimentRun:
        """Name a run as reach-002-s42 or, if an earlier attempt took that name, as reach-002-s42.2."""
        name = stem = f"{self._experiment.id}-{kind}"
        attempt = 1
        while self._runs.is_name_taken(name):
            attempt += 1
            name = f"{stem}.{attempt}"
        return ExperimentRun.create(name, seed, self._number, index)

    def _start(self, run: ExperimentRun, **arguments: Any) -> None:
        request = self._workspace.start_request(
            self._progress.settings,
            run_name=run.name,
            seed=run.seed,
            checkpoint=self._progress.checkpoint,
            fine_tune=self._proposal.start == "fine_tune",
            **arguments,
        )
        self._runs.start(request)

    def _evaluate(self, run: ExperimentRun, episode_count: int) -> ExperimentRun:
        """Evaluate a run and store its episodes. Give the run with their digest."""
        evaluation = self._evaluator.evaluate(run, episode_count)
        if self._progress.go:  # The warnings of a smoke run's evaluation are left out.
            for warning in evaluation.warnings or ():
                self._warn(warning)
        digest = self._ledger.save_episodes(self._number, run.name, self._runs.episodes(evaluation))
        return replace(run, digest=digest)

    def _save_parameters(self, run_name: str) -> None:
        saved = self._runs.saved_parameters(self._runs.find(run_name))
        if self._snapshot:  # Otherwise each path in the snapshot would differ from the parent's.
            saved = {
                key: value.replace(str(self._snapshot), str(self._workspace.folder)) for key, value in saved.items()
            }
        write_versioned(self._ledger.folder_of(self._number) / PARAMETERS, {"parameters": comparable_parameters(saved)})

    def _analyse(self, main_run: ExperimentRun) -> None:
        history = self._runs.history(self._runs.find(main_run.name))
        events = []
        for run in self._progress.runs or [main_run]:
            events += all_events(sessions.of_run(self._runs.find(run.name), self._call.settings))
        episodes = self._ledger.experiment(self._number).episodes.get(main_run.name, [])
        self._record(analysis=analyse(main_run.name, history, episodes, events))
        self._check_stop_tag(history, is_final=True)

    def _check_stop_tag(self, history: History, is_final: bool) -> None:
        """Warn if `stop_if` names a tag that the log lacks. Before the end it may yet come, unless it is misspelt."""
        if not self._stop_if:
            return
        tag = self._stop_if.test.metric
        try:
            history.tag(tag)
        except NotFoundError as error:
            if is_final or history.has_misspelt(tag):
                self._warn(f"`stop_if` could not be checked: {error}")

    @contextmanager
    def _failure_as_warning(self, product: str) -> Iterator[None]:
        """For what the verdict does not depend on. What this run has no data or support for gets no warning."""
        try:
            yield
        except (NotFoundError, UnsupportedError):
            pass
        except Exception as error:
            self._warn(f"The experiment has no {product}: {to_workbench_error(error).message}")

    def _record(self, **fields: Any) -> None:
        self._progress = replace(self._progress, **fields)
        self._ledger.save(self._number, self._progress)

    def _warn(self, warning: str) -> None:
        distinct = tuple(dict.fromkeys((*self._progress.warnings, _storable(warning))))
        self._record(warnings=distinct[-_MOST_WARNINGS:])


def _storable(text: str) -> str:
    """The record takes no NUL, no lone surrogate and no long text."""
    return text.replace("\0", "").encode(errors="replace").decode()[:_LONGEST_STORED_TEXT]


if __name__ == "__main__":
    orders = read_versioned(Path(sys.argv[1]))
    Driver(Settings.restored(orders["settings"]), orders["goal"], orders["number"]).drive()
