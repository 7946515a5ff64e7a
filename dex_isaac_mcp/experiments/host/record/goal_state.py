"""A goal's record as it is now, with the verdicts that follow from it."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from dex_isaac_mcp.errors import BadFileError, join_names
from dex_isaac_mcp.experiments.host.record import verdicts
from dex_isaac_mcp.experiments.host.record.ledger import GOAL, Ledger, digest_of
from dex_isaac_mcp.experiments.host.record.records import Experiment, Revision
from dex_isaac_mcp.experiments.host.record.run_settings import CODE, RunSettings, training_settings
from dex_isaac_mcp.experiments.host.record.scores import Evaluations, describe_score
from dex_isaac_mcp.experiments.tools.results import Score, SettingValue, Verdict
from dex_isaac_mcp.train.host.overrides import is_env_override
from dex_isaac_mcp.train.host.runs.episodes import Episode

_EVALUATE_AGAIN = "To evaluate it again without training, call exp_propose with it as `parent` and start=evaluate."
_DRIVER_GONE = (
    "The background process that was running this experiment is gone. Nothing is lost: exp_run continues from where "
    "it stopped."
)
_EPISODES_CHANGED = (
    "Its stored episodes are missing, or differ from those that the evaluation wrote. exp_run evaluates it again."
)
_TRAINED_LONGER = (
    "It also trained for longer than its parent, which alone may explain the gain. To tell, compare it with an "
    "experiment that continues from the same parent with no changes."
)


class Decision(NamedTuple):
    """An experiment's verdict and the reason for it. Both are None until it has ended."""

    verdict: Verdict | None
    why: str | None


class GoalState:
    """Everything on record for one goal, read once. Make a new one for each call.

    A verdict is judged against the goal as it was when the experiment ran. `meets_goal`, `distance` and `shortfall` are
    judged against the goal as it is now.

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
        self._distances: dict[int, list[Score]] = {}
        self._decisions: dict[int, Decision] = {}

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
        if not all(run.name in experiment.episodes for run in runs) or not is_same_test(self.goal_of(experiment), goal):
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

    def checks(self, experiment: Experiment) -> list[verdicts.CriterionCheck]:
        """An experiment's scores beside its reference's. The list is empty if it has no evaluation."""
        goal = self.goal_of(experiment)
        own = self.evaluations(experiment, goal)
        if not own:
            return []
        reference = self.reference(experiment)
        theirs = self.evaluations(reference, goal) if reference else None
        return verdicts.check_criteria(goal, experiment.proposal.expect, own, theirs)

    def decision(self, experiment: Experiment) -> Decision:
        if experiment.number not in self._decisions:
            self._decisions[experiment.number] = self._decide(experiment)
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
        return f"running: waits for {awaited.id}" if awaited else f"running: {experiment.progress.stage}"

    def repeats(self, experiment: Experiment) -> list[Experiment]:
        """The evaluated experiments that trained the same thing as this one, itself among them."""
        if not self.evaluations(experiment, self.goal):
            return []
        return self._by_training_key.get(self._training_key(experiment), [])

    def pooled_evaluations(self, experiment: Experiment) -> Evaluations:
        """The episodes of all its repeats, by seed. Without pooling, a goal could be met by retrying until lucky."""
        by_seed: dict[int, list[Episode]] = {}
        for repeat in self.repeats(experiment):
            for run in repeat.full_runs:
                by_seed.setdefault(run.seed, []).extend(repeat.episodes[run.name])
        return list(by_seed.values())

    def distance(self, experiment: Experiment) -> list[Score]:
        """Its pooled scores on the goal's present criteria and guards. The list is empty if it has none."""
        key = next(iter(self.repeats(experiment)), experiment).number  # Repeats share their scores.
        if key not in self._distances:
            pooled = self.pooled_evaluations(experiment)
            checks = verdicts.check_criteria(self.goal, None, pooled, None) if pooled else []
            self._distances[key] = [check.score for check in checks]
        return self._distances[key]

    def shortfall(self, experiment: Experiment) -> str | None:
        """Why an experiment does not meet the goal, in sentences, or None if it does."""
        name = experiment.id
        pooled = self.pooled_evaluations(experiment)
        if not (experiment.progress and pooled):
            if self.evaluations(experiment, self.goal_of(experiment)):
                return (
                    f"{name} was evaluated before the goal's task, env or evaluation script changed. {_EVALUATE_AGAIN}"
                )
            return f"{name} has no evaluation of a full run. {self.decision(experiment).why or ''}".strip()
        if failing := [score for score in self.distance(experiment) if not score.passes]:
            if others := [repeat.id for repeat in self.repeats(experiment) if repeat is not experiment]:
                name += f", counted together with its repeats ({join_names(others)}),"
            failures = [
                f"the {'guard' if score.role == 'guard' else 'criterion'} {describe_score(score)}" for score in failing
            ]
            return f"{name} fails {'; '.join(failures)}."
        fewest = min(map(len, pooled))
        if fewest < self.goal.episodes:
            return (
                f"{name} was evaluated on {fewest} episodes, and the goal asks for {self.goal.episodes}. "
                + _EVALUATE_AGAIN
            )
        robot = experiment.progress.settings.get("robot")
        if robot != self.goal.settings.get("robot"):
            return (
                f"{name} ran on {robot or 'the default robot'}, which is not the goal's robot. It counts only once the "
                "goal's `robot` setting is the same."
            )
        return None

    def meets_goal(self, experiment: Experiment) -> bool:
        return not self.shortfall(experiment)

    @cached_property
    def winner(self) -> Experiment | None:
        """The latest experiment that meets the goal."""
        return next(filter(self.meets_goal, reversed(self.experiments.values())), None)

    @cached_property
    def best(self) -> Experiment | None:
        """The winner; or else the validated experiment that is nearest to the goal; or else the first one evaluated."""
        evaluated = [experiment for experiment in self.experiments.values() if self.evaluations(experiment, self.goal)]
        validated = [experiment for experiment in evaluated if self.decision(experiment).verdict == "validated"]
        candidates = validated[::-1] or evaluated[:1]  # Of equals, the latest is taken.
        return self.winner or min(candidates, key=self._total_gap, default=None)

    def _total_gap(self, experiment: Experiment) -> float:
        """The sum of an experiment's gaps to the goal, each as a share of its target."""
        scored = zip((*self.goal.criteria, *self.goal.guards), self.distance(experiment), strict=True)
        return sum(
            math.inf if score.value is None else (score.gap or 0) / (abs(criterion.target) or 1)
            for criterion, score in scored
        )

    def _training_key(self, experiment: Experiment) -> str:
        """A digest of all that decides what an experiment trains, except the seed."""
        lineage = (experiment, *self.ancestors(experiment))
        trained = next((member for member in lineage if member.proposal.start != "evaluate"), None)
        if not (trained and trained.progress):
            return experiment.id
        code = trained.code.digest if trained.code else trained.parameters
        settings = training_settings(trained.progress.settings)
        return digest_of([settings, trained.progress.checkpoint, trained.proposal.start, code])

    @cached_property
    def _by_training_key(self) -> dict[str, list[Experiment]]:
        groups: dict[str, list[Experiment]] = {}
        for experiment in self.experiments.values():
            if self.evaluations(experiment, self.goal):
                groups.setdefault(self._training_key(experiment), []).append(experiment)
        return groups

    def _decide(self, experiment: Experiment) -> Decision:
        if not experiment.progress or experiment.is_running or self.awaited_ancestor(experiment):
            return Decision(None, None)
        ending = experiment.ending
        if not ending:
            return Decision("interrupted", _DRIVER_GONE)
        if ending.cause != "evaluated":
            return Decision(verdicts.VERDICT_BY_CAUSE[ending.cause], ending.why)
        checks = self.checks(experiment)
        if not checks:
            return Decision("interrupted", _EPISODES_CHANGED)

        start = experiment.proposal.start
        changes_training = bool(training_settings(experiment.proposal.changes))
        reference = self.reference(experiment)
        is_against_parent = reference is not None and reference is self.parent_of(experiment)
        is_repeat = start == "evaluate" or (is_against_parent and start == "scratch" and not changes_training)
        verdict, why = verdicts.verdict(checks, is_repeat)
        if reference and not is_against_parent:
            why += f" Its parent has no comparable evaluation, so it is compared with its ancestor {reference.id}."
        if verdict == "validated" and start != "scratch" and changes_training:
            why += f" {_TRAINED_LONGER}"
        if verdict != "validated" and all(check.passes for check in checks if check.role != "expect"):
            why += " Even so, its scores pass every criterion and guard of the goal."
        return Decision(verdict, why)


def is_same_test(first: Revision, second: Revision) -> bool:
    """Whether two revisions evaluate in the same way: with the same task, env settings and evaluation script."""

    def test_of(goal: Revision) -> object:
        env_settings = {key: value for key, value in goal.settings.items() if is_env_override(key)}
        return goal.task, env_settings, goal.eval_digest or goal.eval_script

    return test_of(first) == test_of(second)
