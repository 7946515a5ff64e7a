"""A goal's record as it is now, with the verdicts that follow from it."""

from collections.abc import Iterator
from functools import cached_property

from dex_isaac_mcp.commands.exp.results import Score, Value, Verdict
from dex_isaac_mcp.errors import BadFileError
from dex_isaac_mcp.experiments import verdicts
from dex_isaac_mcp.experiments.changes import CODE, PLACE, Values, test_of
from dex_isaac_mcp.experiments.ledger import GOAL, Ledger
from dex_isaac_mcp.experiments.records import Experiment, Revision
from dex_isaac_mcp.experiments.scores import Evaluations, in_words

_ORPHANED = "The process that drove it is gone. Nothing is lost: exp_run goes on from where it was."
_TAMPERED = "Its episodes are missing, or are not those that the evaluation wrote. Restore them from git."


class Board:
    """It is for one call. A verdict is against the goal as it was at the run; `meets_goal` is against it as it is."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.name = ledger, ledger.name
        self.experiments = {number: ledger.experiment(number) for number in ledger.numbers()}
        self.notes, goal = ledger.notes(), ledger.goal()
        self.revisions = goal.revisions if goal else ()
        if any(each.progress and each.progress.revision > len(self.revisions) for each in self.experiments.values()):
            raise BadFileError(f"{ledger.folder / GOAL} lacks a revision that was run", "Restore it from git.")
        self.goal = self.revisions[-1]
        self._verdicts: dict[int, tuple[Verdict | None, str | None]] = {}

    def goal_of(self, experiment: Experiment) -> Revision:
        return self.revisions[experiment.progress.revision - 1] if experiment.progress else self.goal

    def parent_of(self, experiment: Experiment) -> Experiment | None:
        number = experiment.proposal.parent or 0
        return self.experiments.get(number) if number < experiment.number else None

    def ancestors(self, experiment: Experiment) -> Iterator[Experiment]:
        """The nearest first."""
        while parent := self.parent_of(experiment):
            yield (experiment := parent)

    def settings_from(self, parent: Experiment | None, changes: Values) -> dict[str, Value]:
        """The goal's, then each ancestor's changes, then these."""
        settings = dict(self.goal.settings)
        for each in reversed([parent, *self.ancestors(parent)] if parent else []):
            settings |= each.proposal.changes
        return {key: value for key, value in {**settings, **changes}.items() if key != CODE}

    def evaluations(self, experiment: Experiment, goal: Revision) -> Evaluations | None:
        """Only those of a run that ended well, and was put to this goal's test."""
        progress = experiment.progress
        if not (progress and progress.ending and progress.ending.cause == "evaluated" and progress.runs):
            return None
        is_whole = all(run.name in experiment.episodes for run in progress.runs)
        is_fit = is_whole and is_same_test(self.goal_of(experiment), goal)
        return [experiment.episodes[run.name] for run in progress.runs] if is_fit else None

    def reference(self, experiment: Experiment) -> Experiment | None:
        """What it is compared with: its nearest ancestor that was evaluated in the same way."""
        goal = self.goal_of(experiment)
        return next((each for each in self.ancestors(experiment) if self.evaluations(each, goal)), None)

    def judged(self, experiment: Experiment) -> list[verdicts.Judged]:
        goal, reference = self.goal_of(experiment), self.reference(experiment)
        if not (own := self.evaluations(experiment, goal)):
            return []
        return verdicts.judge(
            goal, experiment.proposal.expect, own, self.evaluations(reference, goal) if reference else None
        )

    def verdict(self, experiment: Experiment) -> tuple[Verdict | None, str | None]:
        if experiment.number not in self._verdicts:
            self._verdicts[experiment.number] = self._decided(experiment)
        return self._verdicts[experiment.number]

    def state(self, experiment: Experiment) -> str:
        return self.verdict(experiment)[0] or (
            f"running: {experiment.progress.stage}" if experiment.progress else "proposed"
        )

    def distance(self, experiment: Experiment) -> list[Score]:
        own = self.evaluations(experiment, self.goal)
        return [row.now for row in verdicts.judge(self.goal, None, own, None)] if own else []

    def shortfall(self, experiment: Experiment) -> str | None:
        """Why it does not meet the goal; None where it does."""
        if not (own := self.evaluations(experiment, self.goal)):
            if self.evaluations(experiment, self.goal_of(experiment)):
                return f"{experiment.id} was evaluated before the goal's task, env or evaluation script changed."
            return f"{experiment.id} has no evaluation of a full run. {self.verdict(experiment)[1] or ''}".strip()
        if failed := [each for each in self.distance(experiment) if not each.passes]:
            told = "; ".join(
                f"the {'guard' if each.role == 'guard' else 'criterion'} {in_words(each)}" for each in failed
            )
            return f"{experiment.id} fails {told}."
        if (fewest := min(map(len, own))) < self.goal.episodes:
            return f"{experiment.id} was evaluated on {fewest} episodes, and the goal asks for {self.goal.episodes}."
        return None

    def meets_goal(self, experiment: Experiment) -> bool:
        return not self.shortfall(experiment)

    @cached_property
    def winner(self) -> Experiment | None:
        return next(filter(self.meets_goal, reversed(self.experiments.values())), None)

    @cached_property
    def best(self) -> Experiment | None:
        """One that meets the goal; or the last that was validated; or the first that was evaluated."""
        evaluated = [each for each in self.experiments.values() if self.evaluations(each, self.goal)]
        validated = [each for each in reversed(evaluated) if self.verdict(each)[0] == "validated"]
        return self.winner or next(iter(validated + evaluated), None)

    def _decided(self, experiment: Experiment) -> tuple[Verdict | None, str | None]:
        if not experiment.progress or experiment.is_running:
            return None, None
        if not (ending := experiment.ending):
            return "interrupted", _ORPHANED
        if ending.cause != "evaluated":
            return verdicts.BY_CAUSE[ending.cause], ending.why
        if not (rows := self.judged(experiment)):
            return "interrupted", _TAMPERED
        reference, proposal = self.reference(experiment), experiment.proposal
        is_parent = bool(reference and reference is self.parent_of(experiment))
        is_repeat = is_parent and proposal.start == "scratch" and not set(proposal.changes) - set(PLACE)
        verdict, why = verdicts.verdict(rows, is_repeat)
        if reference and not is_parent:
            why += f" Its parent has no evaluation, so this is against {reference.id}."
        return verdict, why


def is_same_test(first: Revision, second: Revision) -> bool:
    def test(goal: Revision) -> object:
        return goal.task, test_of(goal.settings), goal.settings.get("robot"), goal.eval_digest

    return test(first) == test(second)


def is_no_go(experiment: Experiment) -> bool:
    ending = experiment.ending
    return bool(ending and ending.stage == "smoke" and ending.cause not in ("infrastructure", "stopped"))
