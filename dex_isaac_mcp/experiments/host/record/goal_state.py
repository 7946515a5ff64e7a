"""A goal's record as it is now, with the verdicts that follow from it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from dex_isaac_mcp.errors import BadFileError
from dex_isaac_mcp.experiments.host.record.checks import CriterionCheck, check_criteria
from dex_isaac_mcp.experiments.host.record.decisions import decide
from dex_isaac_mcp.experiments.host.record.ledger import GOAL, Ledger, digest_of, timestamp
from dex_isaac_mcp.experiments.host.record.records import Ending, Experiment, ExperimentRun, Revision
from dex_isaac_mcp.experiments.host.record.run_settings import CODE, RunSettings, acting_settings, training_settings
from dex_isaac_mcp.experiments.host.record.scores import Evaluations
from dex_isaac_mcp.experiments.host.record.searches import Search, read_searches
from dex_isaac_mcp.experiments.host.record.standing import Standing
from dex_isaac_mcp.experiments.host.record.verdicts import Decision
from dex_isaac_mcp.experiments.tools.results import SettingValue
from dex_isaac_mcp.train.host.overrides import is_env_override


class GoalState:
    """Everything on record for one goal, read once. Make a new one for each call.

    A verdict is judged against the goal as it was when the experiment ran. `standing` judges against the goal as it
    is now.

    Attributes:
        goal: The latest revision.
        experiments: By number, oldest first.
    """

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.name = ledger.name
        self.experiments = {number: ledger.experiment(number) for number in ledger.numbers()}
        self.notes = ledger.notes()
        goal = ledger.goal()
        self.revisions = goal.revisions if goal else ()
        for experiment in self.experiments.values():
            if experiment.progress and experiment.progress.revision > len(self.revisions):
                message = f"{ledger.folder / GOAL} lacks the revision of the goal that {experiment.id} ran under"
                raise BadFileError(message, "Restore the file from git.")
        self.goal = self.revisions[-1]
        self._checks: dict[int, list[CriterionCheck]] = {}
        self._decisions: dict[int, Decision] = {}

    @classmethod
    def if_ended(cls, ledger: Ledger, number: int) -> "GoalState":
        """The state as it would be if a running experiment ended now, with the seeds that it has evaluated."""
        state = cls(ledger)
        experiment = state.experiments[number]
        assert experiment.progress
        controls = tuple(run for run in experiment.controls if run.name in experiment.episodes)
        ending = Ending(timestamp(), experiment.progress.stage, "evaluated", "")
        progress = replace(experiment.progress, controls=controls, ending=ending)
        state.experiments[number] = replace(experiment, progress=progress, is_running=False)
        return state

    @cached_property
    def standing(self) -> Standing:
        return Standing(self)

    @cached_property
    def searches(self) -> dict[int, Search]:
        """By number, oldest first."""
        return read_searches(self.ledger)

    def goal_of(self, experiment: Experiment) -> Revision:
        """The revision of the goal that an experiment ran under, or the latest if it has not run."""
        return self.revisions[experiment.progress.revision - 1] if experiment.progress else self.goal

    def parent_of(self, experiment: Experiment) -> Experiment | None:
        number = experiment.proposal.parent or 0
        return self.experiments.get(number) if number < experiment.number else None

    def ancestors(self, experiment: Experiment) -> Iterator[Experiment]:
        """An experiment's parent, that one's parent, and so on."""
        ancestor = self.parent_of(experiment)
        while ancestor:
            yield ancestor
            ancestor = self.parent_of(ancestor)

    def settings_from(self, parent: Experiment | None, changes: RunSettings) -> dict[str, SettingValue]:
        """The settings of a child of `parent`: the goal's, then each ancestor's changes, then `changes`."""
        settings = dict(self.goal.settings)
        if parent:
            for ancestor in reversed([parent, *self.ancestors(parent)]):
                settings.update(ancestor.proposal.changes)
        settings.update(changes)
        settings.pop(CODE, None)
        return settings

    def reported_metrics(self) -> list[str]:
        """The metrics that evaluations under the goal's present test have reported."""
        metrics: dict[str, float] = {}
        for experiment in self.experiments.values():
            if is_same_test(self.goal_of(experiment), self.goal):
                for episodes in experiment.episodes.values():
                    for episode in episodes:
                        metrics.update(episode)
        return list(metrics)

    def evaluations(self, experiment: Experiment, goal: Revision) -> Evaluations | None:
        """The episodes of an experiment's full runs, if all of them were evaluated under the same test as `goal`'s."""
        runs = experiment.full_runs
        if not (runs and experiment.ending and experiment.ending.cause == "evaluated"):
            return None
        has_episodes = all(run.name in experiment.episodes for run in (*runs, *experiment.controls))
        if not (has_episodes and is_same_test(self.goal_of(experiment), goal)):
            return None
        return [experiment.episodes[run.name] for run in runs]

    def reference(self, experiment: Experiment) -> Experiment | None:
        """What an experiment is compared with: its nearest ancestor that was evaluated under the same test.

        An ancestor that ended after the experiment was concluded does not count, so a concluded verdict stays.
        """
        goal = self.goal_of(experiment)
        for ancestor in self.ancestors(experiment):
            is_too_late = experiment.conclusion and ancestor.end_time > experiment.conclusion.time
            if self.evaluations(ancestor, goal) and not is_too_late:
                return ancestor
        return None

    def awaited_ancestor(self, experiment: Experiment) -> Experiment | None:
        """An ancestor that is still running, and that this evaluated experiment will be compared with."""
        if experiment.conclusion or not self.evaluations(experiment, self.goal_of(experiment)):
            return None
        reference = self.reference(experiment)
        for ancestor in self.ancestors(experiment):
            if ancestor is reference:
                break
            if ancestor.is_running:
                return ancestor
        return None

    def reference_runs(self, experiment: Experiment, reference: Experiment) -> list[tuple[Experiment, ExperimentRun]]:
        """The runs that an experiment is compared with, each with the experiment that has its episodes."""
        has_controls = experiment.progress and experiment.progress.control_of == reference.number
        controls = [(experiment, run) for run in experiment.controls] if has_controls else []
        return [(reference, run) for run in reference.full_runs] + controls

    def checks(self, experiment: Experiment) -> list[CriterionCheck]:
        """An experiment's scores beside its reference's. The list is empty if it has no evaluation."""
        goal = self.goal_of(experiment)
        own = self.evaluations(experiment, goal)
        if own and experiment.number not in self._checks:
            reference = self.reference(experiment)
            runs = self.reference_runs(experiment, reference) if reference else []
            theirs = [holder.episodes[run.name] for holder, run in runs]
            self._checks[experiment.number] = check_criteria(goal, experiment.proposal.expect, own, theirs)
        return self._checks.get(experiment.number, [])

    def decision(self, experiment: Experiment) -> Decision:
        if experiment.number not in self._decisions:
            self._decisions[experiment.number] = decide(self, experiment)
        return self._decisions[experiment.number]

    def status_word(self, experiment: Experiment) -> str:
        """`proposed`, `running` or the verdict."""
        return self.decision(experiment).verdict or ("running" if experiment.progress else "proposed")

    def status_of(self, experiment: Experiment) -> str:
        """`status_word`, followed by what a running experiment is doing."""
        word = self.status_word(experiment)
        if word != "running" or not experiment.progress:
            return word
        awaited = self.awaited_ancestor(experiment)
        if experiment.progress.stage == "compare":
            awaited = next((ancestor for ancestor in self.ancestors(experiment) if ancestor.is_running), None)
        return f"running: waits for {awaited.id}" if awaited else f"running: {experiment.progress.stage}"

    def trained_by(self, experiment: Experiment) -> Experiment:
        """The experiment that trained this one's runs. That is itself, unless it only evaluates."""
        lineage = (experiment, *self.ancestors(experiment))
        return next((member for member in lineage if member.proposal.start != "evaluate"), experiment)

    def training_key(self, experiment: Experiment) -> str:
        """A digest of all that decides what an experiment trains, except the seed."""
        trained = self.trained_by(experiment)
        if not trained.progress:
            return experiment.id
        code = trained.code.digest if trained.code else trained.parameters
        settings = training_settings(trained.progress.settings)
        return digest_of([settings, trained.progress.checkpoint, trained.proposal.start, code])

    def policy_key(self, experiment: Experiment, run: ExperimentRun) -> str:
        """What tells one policy from another: its weights, and the code and the settings with which it acts.

        Version 1 of the record has no digest of the weights, so there a policy is known by its training and its seed.
        """
        weights = run.weights or self._weights_by_run.get(run.name)
        if not (weights and experiment.progress):
            return f"{self.training_key(experiment)} {run.seed}"
        code = experiment.code.digest if experiment.code else None
        return digest_of([weights, code, acting_settings(experiment.progress.settings)])

    def has_same_weights(self, experiment: Experiment, reference: Experiment) -> bool:
        """Whether they have a seed in common, and each such seed gave both the same policy."""
        theirs = {run.seed: self.policy_key(reference, run) for run in reference.full_runs}
        shared = [run for run in experiment.full_runs if run.seed in theirs]
        return bool(shared) and all(self.policy_key(experiment, run) == theirs[run.seed] for run in shared)

    @cached_property
    def _weights_by_run(self) -> dict[str, str]:
        runs = (run for experiment in self.experiments.values() for run in experiment.full_runs)
        return {run.name: run.weights for run in runs if run.weights}


def is_same_test(first: Revision, second: Revision) -> bool:
    """Whether two revisions evaluate in the same way: with the same task, env settings and evaluation script."""

    def test_of(goal: Revision) -> object:
        env_settings = {key: value for key, value in goal.settings.items() if is_env_override(key)}
        return goal.task, env_settings, goal.eval_digest or goal.eval_script

    return test_of(first) == test_of(second)
