"""The detached process that runs a search's trials, and then tests the best on new seeds. Usage: driver ORDERS.json."""

import warnings
from dataclasses import replace
from typing import Any

import optuna

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import JobFailedError
from dex_isaac_mcp.experiments.host import detached, running
from dex_isaac_mcp.experiments.host.proposals import record_proposal
from dex_isaac_mcp.experiments.host.record import journal, search_outcomes, searches
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.ledger import Ledger, digest_of
from dex_isaac_mcp.experiments.host.record.records import Experiment
from dex_isaac_mcp.experiments.host.record.run_settings import training_settings
from dex_isaac_mcp.experiments.host.record.searches import Trial
from dex_isaac_mcp.experiments.host.training_runs import ExperimentAborted, storable
from dex_isaac_mcp.experiments.host.workspace import Workspace
from dex_isaac_mcp.experiments.search.study import Study
from dex_isaac_mcp.experiments.search.trials import TrialRunner
from dex_isaac_mcp.experiments.tools.loop import RunExperiment
from dex_isaac_mcp.runners.call import Call

_CODE_EDITED = "The code was edited during the search. Its trials ran the earlier code, and its experiment the later."
_NOTHING_LOGGED = "No trial could be stopped early, because training does not log the metric of the first criterion."


class SearchDriver:
    """Does what is left of one search."""

    def __init__(self, ledger: Ledger, number: int) -> None:
        state = GoalState(ledger)
        self._ledger = ledger
        self._search = state.searches[number]
        self._goal = search_outcomes.goal_of(state, self._search)
        self._call = Call(ledger.settings)

    def drive(self) -> None:
        """Any fault leaves the search interrupted, with its reason."""
        try:
            best = self._run_trials()
            if best:
                self._record(state="confirming")
                self._confirm(best)
            self._record(state="done", why=None if best else "There is no winner: no trial could be evaluated.")
        except Exception as caught:
            self._record(state="interrupted", why=storable(ExperimentAborted.of(caught).why))
        journal.refresh(self._ledger)

    def _run_trials(self) -> Trial | None:
        search = self._search
        study = Study(search, self._goal)
        workspace = Workspace(self._ledger, self._goal, self._call, search.snapshot)
        if not search_outcomes.confirming_experiment(GoalState(self._ledger), search):
            TrialRunner(
                search, self._goal, workspace, study, lambda: self._record(importances=study.importances())
            ).run_all()
        best = searches.best_trial(self._goal, study.recorded())
        if best and search.plan.early_stopping and not best.is_logged:
            self._warn(_NOTHING_LOGGED)
        return best

    def _confirm(self, best: Trial) -> None:
        """Run the best trial's settings as an experiment, after a baseline if none is of the present code."""
        search, plan = self._search, self._search.plan
        state = GoalState(self._ledger)
        experiment = search_outcomes.confirming_experiment(state, search)
        if not experiment:
            code_digest = (
                digest_of(Workspace(self._ledger, state.goal, self._call).manifest()) if state.goal.code else None
            )
            parent = self._baseline(state, code_digest)
            self._run(parent)
            if plan.code_digest != code_digest:
                self._warn(_CODE_EDITED)
            experiment = self._propose(
                hypothesis=f"The settings of trial {best.number}, the best of {search.id}, hold up on new seeds.",
                prediction="It does better than its parent.",
                changes=best.settings,
                parent=parent.number,
                why_several="The search tried them together." if len(best.settings) > 1 else None,
            )
        self._run(experiment)

    def _baseline(self, state: GoalState, code_digest: str | None) -> Experiment:
        """The search's parent, if it was trained as it would be now. Otherwise the comparison would test more."""
        parent = state.experiments.get(self._search.plan.parent or 0)
        if parent and parent.progress and state.evaluations(parent, state.goal):
            trained = state.trained_by(parent)
            has_same_code = code_digest == (parent.code.digest if parent.code else None)
            has_same_settings = training_settings(parent.progress.settings) == training_settings(
                state.settings_from(parent, {})
            )
            if has_same_code and has_same_settings and trained.proposal.start == "scratch":
                return parent
        proposed = (each for each in state.experiments.values() if each.proposal.search == self._search.number)
        return next(proposed, None) or self._propose(
            hypothesis=f"The present code and settings are what {self._search.id} must improve on.",
            prediction="This is a baseline.",
            changes={},
            parent=parent.number if parent else None,
        )

    def _propose(self, **fields: Any) -> Experiment:
        return self._ledger.experiment(
            record_proposal(self._ledger, start="scratch", search=self._search.number, **fields)
        )

    def _run(self, experiment: Experiment) -> None:
        """Run one of the search's own experiments to its verdict, unless it has one."""
        if experiment.proposal.search != self._search.number or experiment.conclusion:
            return
        if GoalState(self._ledger).decision(experiment).verdict in (None, "interrupted"):
            running.run(RunExperiment(id=experiment.id), self._call)
        wait = RunExperiment(id=experiment.id, wait=limits.WAIT_SECONDS)
        while not (outcome := running.run(wait, self._call).outcome).verdict:
            pass
        if outcome.verdict == "interrupted":
            hint = f"Call exp_search to try it again, or give {experiment.id} up with exp_conclude first."
            raise JobFailedError(f"{experiment.id} was interrupted. {outcome.why}", hint)

    def _record(self, **fields: Any) -> None:
        self._search.save_progress(replace(self._search.progress, **fields))

    def _warn(self, warning: str) -> None:
        self._record(warnings=tuple(dict.fromkeys((*self._search.progress.warnings, warning))))


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    SearchDriver(*detached.read_orders()).drive()
