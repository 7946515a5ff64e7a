"""A goal's record as it is now, with the verdicts that follow from it."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile

from dex_isaac_mcp.errors import BadFileError, join_names
from dex_isaac_mcp.experiments.host.record import verdicts
from dex_isaac_mcp.experiments.host.record.changes import CODE, Values, unplaced
from dex_isaac_mcp.experiments.host.record.ledger import GOAL, Ledger, digest_of
from dex_isaac_mcp.experiments.host.record.records import Experiment, Revision
from dex_isaac_mcp.experiments.host.record.scores import Evaluations, in_words
from dex_isaac_mcp.experiments.tools.results import Score, Value, Verdict
from dex_isaac_mcp.train.host.overrides import is_env_override
from dex_isaac_mcp.train.host.runs.episodes import Episode

_CONFOUNDED = "It also trained for longer, which alone may be why: compare a sibling that only trains on."

_AGAIN = "A proposal with start=evaluate scores it again."
_ORPHANED = "The process that drove it is gone. Nothing is lost: exp_run goes on from where it was."
_TAMPERED = "Its episodes are missing, or are not those that the evaluation wrote. exp_run evaluates it again."


class GoalState:
    """It is for one call. A verdict is against the goal as it was at the run; `meets_goal` is against it as it is."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.name = ledger, ledger.name
        self.experiments = {number: ledger.experiment(number) for number in ledger.numbers()}
        self.notes, goal = ledger.notes(), ledger.goal()
        self.revisions = goal.revisions if goal else ()
        if any(each.progress and each.progress.revision > len(self.revisions) for each in self.experiments.values()):
            raise BadFileError(f"{ledger.folder / GOAL} lacks a revision that was run", "Restore it from git.")
        self.goal = self.revisions[-1]
        self._distances: dict[int, list[Score]] = {}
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

    def metrics(self) -> list[str]:
        """Those that an evaluation under this goal's test has given."""
        fit = [each for each in self.experiments.values() if is_same_test(self.goal_of(each), self.goal)]
        return list({key: 0 for each in fit for played in each.episodes.values() for row in played for key in row})

    def evaluations(self, experiment: Experiment, goal: Revision) -> Evaluations | None:
        """Only those of a run that ended well, and was put to this goal's test."""
        progress = experiment.progress
        if not (progress and progress.ending and progress.ending.cause == "evaluated" and progress.runs):
            return None
        is_whole = all(run.name in experiment.episodes for run in progress.runs)
        is_fit = is_whole and is_same_test(self.goal_of(experiment), goal)
        return [experiment.episodes[run.name] for run in progress.runs] if is_fit else None

    def reference(self, experiment: Experiment) -> Experiment | None:
        """Its nearest ancestor that was evaluated in the same way. Once it is concluded, no later one counts."""
        goal, concluded = self.goal_of(experiment), experiment.conclusion
        for each in self.ancestors(experiment):
            if self.evaluations(each, goal) and not (concluded and each.ending and each.ending.time > concluded.time):
                return each
        return None

    def awaited(self, experiment: Experiment) -> Experiment | None:
        """An ancestor that still runs, and that it is to be compared with."""
        if experiment.conclusion or not self.evaluations(experiment, self.goal_of(experiment)):
            return None
        reference = self.reference(experiment)
        nearer = takewhile(lambda each: each is not reference, self.ancestors(experiment))
        return next((each for each in nearer if each.is_running), None)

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
        if verdict := self.verdict(experiment)[0]:
            return verdict
        if awaited := self.awaited(experiment):
            return f"running: waits for {awaited.id}"
        return f"running: {experiment.progress.stage}" if experiment.progress else "proposed"

    def repeats(self, experiment: Experiment) -> list[Experiment]:
        """The evaluated experiments that trained the same thing, itself among them."""
        return self._alike.get(self._recipe(experiment), []) if self.evaluations(experiment, self.goal) else []

    def evidence(self, experiment: Experiment) -> Evaluations:
        """By seed, the episodes of all its repeats. Otherwise a goal could be met by trying until luck comes."""
        by_seed: dict[int, list[Episode]] = {}
        for each in self.repeats(experiment):
            for run in each.progress.runs if each.progress else ():
                by_seed.setdefault(run.seed, []).extend(each.episodes[run.name])
        return list(by_seed.values())

    def distance(self, experiment: Experiment) -> list[Score]:
        first = next(iter(self.repeats(experiment)), experiment).number  # Repeats share their evidence.
        if first not in self._distances:
            rows = verdicts.judge(self.goal, None, own, None) if (own := self.evidence(experiment)) else []
            self._distances[first] = [row.now for row in rows]
        return self._distances[first]

    def shortfall(self, experiment: Experiment) -> str | None:
        """Why it does not meet the goal; None where it does."""
        if not (experiment.progress and (own := self.evidence(experiment))):
            if self.evaluations(experiment, self.goal_of(experiment)):
                return (
                    f"{experiment.id} was evaluated before the goal's task, env or evaluation script changed. {_AGAIN}"
                )
            return f"{experiment.id} has no evaluation of a full run. {self.verdict(experiment)[1] or ''}".strip()
        if failed := [each for each in self.distance(experiment) if not each.passes]:
            told = "; ".join(f"the {each.role.replace('goal', 'criterion')} {in_words(each)}" for each in failed)
            others = [each.id for each in self.repeats(experiment) if each is not experiment]
            return f"{experiment.id}{f', taken with its repeat {join_names(others)},' if others else ''} fails {told}."
        if (fewest := min(map(len, own))) < self.goal.episodes:
            return f"{experiment.id} has {fewest} episodes, and the goal asks for {self.goal.episodes}. {_AGAIN}"
        if (robot := experiment.progress.settings.get("robot")) != self.goal.settings.get("robot"):
            return f"{experiment.id} ran on {robot or 'the default robot'}. It counts once the goal names that robot."
        return None

    def meets_goal(self, experiment: Experiment) -> bool:
        return not self.shortfall(experiment)

    @cached_property
    def winner(self) -> Experiment | None:
        return next(filter(self.meets_goal, reversed(self.experiments.values())), None)

    @cached_property
    def best(self) -> Experiment | None:
        """One that meets the goal; or the nearest to it of those that were validated; or the first to be evaluated."""
        evaluated = [each for each in self.experiments.values() if self.evaluations(each, self.goal)]
        validated = [each for each in reversed(evaluated) if self.verdict(each)[0] == "validated"]
        return self.winner or min(validated or evaluated[:1], key=self._remoteness, default=None)

    def _remoteness(self, experiment: Experiment) -> float:
        """The sum of its gaps, each as a share of what is asked."""
        rows = zip((*self.goal.criteria, *self.goal.guards), self.distance(experiment), strict=True)
        return sum(math.inf if row.value is None else (row.gap or 0) / (abs(each.target) or 1) for each, row in rows)

    def _recipe(self, experiment: Experiment) -> str:
        """All that decides what it trains, but the seed."""
        trained = next((e for e in (experiment, *self.ancestors(experiment)) if e.proposal.start != "evaluate"), None)
        if not (trained and (progress := trained.progress)):
            return experiment.id
        code = trained.code.digest if trained.code else trained.parameters
        return digest_of([unplaced(progress.settings), progress.checkpoint, trained.proposal.start, code])

    @cached_property
    def _alike(self) -> dict[str, list[Experiment]]:
        groups: dict[str, list[Experiment]] = {}
        for each in self.experiments.values():
            if self.evaluations(each, self.goal):
                groups.setdefault(self._recipe(each), []).append(each)
        return groups

    def _decided(self, experiment: Experiment) -> tuple[Verdict | None, str | None]:
        if not experiment.progress or experiment.is_running or self.awaited(experiment):
            return None, None
        if not (ending := experiment.ending):
            return "interrupted", _ORPHANED
        if ending.cause != "evaluated":
            return verdicts.BY_CAUSE[ending.cause], ending.why
        if not (rows := self.judged(experiment)):
            return "interrupted", _TAMPERED
        reference, proposal = self.reference(experiment), experiment.proposal
        is_parent = bool(reference and reference is self.parent_of(experiment))
        is_repeat = is_parent and proposal.start == "scratch" and not unplaced(proposal.changes)
        is_repeat |= proposal.start == "evaluate"
        verdict, why = verdicts.verdict(rows, is_repeat)
        if reference and not is_parent:
            why += f" Its parent has no evaluation, so this is against {reference.id}."
        if verdict == "validated" and proposal.start != "scratch" and unplaced(proposal.changes):
            why += f" {_CONFOUNDED}"
        if verdict != "validated" and all(row.now.passes for row in rows if row.now.role != "expect"):
            why += " Its scores pass the goal all the same."
        return verdict, why


def is_same_test(first: Revision, second: Revision) -> bool:
    def test(goal: Revision) -> object:
        env = {key: value for key, value in goal.settings.items() if is_env_override(key)}
        return goal.task, env, goal.eval_digest or goal.eval_script

    return test(first) == test(second)


def is_no_go(experiment: Experiment) -> bool:
    ending = experiment.ending
    return bool(ending and ending.stage == "smoke" and ending.cause not in ("infrastructure", "stopped"))
