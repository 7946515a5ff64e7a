"""How near a goal's experiments and their policies are to the goal as it is now."""

from functools import cached_property
from typing import TYPE_CHECKING

from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.experiments.host.record import confirmation
from dex_isaac_mcp.experiments.host.record.confirmation import Policy
from dex_isaac_mcp.experiments.host.record.evidence import experiment_level
from dex_isaac_mcp.experiments.host.record.records import Experiment, ExperimentRun
from dex_isaac_mcp.experiments.host.record.scores import describe_score, describe_scores, margin, score_goal
from dex_isaac_mcp.experiments.tools.results import Score

if TYPE_CHECKING:
    from dex_isaac_mcp.experiments.host.record.goal_state import GoalState

EVALUATE_AGAIN = "To evaluate it again without training, call exp_propose with it as `parent` and start=evaluate."


class Standing:
    """Judges by all that is known of each policy, so that a goal cannot be met by evaluating until lucky."""

    def __init__(self, state: "GoalState") -> None:
        self._state = state
        self._goal = state.goal
        self._evaluated = [each for each in state.experiments.values() if state.evaluations(each, state.goal)]
        self._distances: dict[str, list[Score]] = {}
        self._shortfalls: dict[int, str | None] = {}

    def repeats(self, experiment: Experiment) -> list[Experiment]:
        """The evaluated experiments that trained the same thing as this one, itself among them."""
        if not self._state.evaluations(experiment, self._goal):
            return []
        return self._by_training_key[self._state.training_key(experiment)]

    def policies(self, *experiments: Experiment) -> list[Policy]:
        """The distinct policies of these experiments' full runs, where they were evaluated under the goal's test."""
        evaluated = [experiment for experiment in experiments if self._state.evaluations(experiment, self._goal)]
        keys = (self._state.policy_key(experiment, run) for experiment in evaluated for run in experiment.full_runs)
        return [self._policies[key] for key in dict.fromkeys(keys)]

    def policy_of(self, experiment: Experiment, run: ExperimentRun) -> Policy | None:
        """A run's policy, if its experiment was evaluated under the goal's test."""
        if not self._state.evaluations(experiment, self._goal):
            return None
        return self._policies[self._state.policy_key(experiment, run)]

    def confirmed_policy(self, experiment: Experiment) -> Policy | None:
        """The policy of an experiment that fresh episodes show to meet the goal."""
        return next((each for each in self.policies(experiment) if confirmation.is_confirmed(self._goal, each)), None)

    def distance(self, experiment: Experiment) -> list[Score]:
        """The scores of its policies and its repeats', on the goal's criteria and guards. Empty if it has none."""
        repeats = self.repeats(experiment)
        if not repeats:
            return []
        if repeats[0].id not in self._distances:
            pooled = [policy.episodes for policy in self.policies(*repeats)]
            self._distances[repeats[0].id] = score_goal(self._goal, pooled)
        return self._distances[repeats[0].id]

    def shortfall(self, experiment: Experiment) -> str | None:
        """Why an experiment does not meet the goal, in sentences, or None if it does."""
        if experiment.number not in self._shortfalls:
            self._shortfalls[experiment.number] = self._find_shortfall(experiment)
        return self._shortfalls[experiment.number]

    def meets_goal(self, experiment: Experiment) -> bool:
        return not self.shortfall(experiment)

    @cached_property
    def winner(self) -> Experiment | None:
        """Of those that meet the goal, the last that was validated, or else the first. Confirmed ones come first."""
        meeting = list(filter(self.meets_goal, self._evaluated))
        meeting = list(filter(self.confirmed_policy, meeting)) or meeting
        validated = [experiment for experiment in meeting if self._state.decision(experiment).verdict == "validated"]
        return next(iter(validated[-1:] or meeting), None)

    @cached_property
    def best(self) -> Experiment | None:
        """The winner; or else the nearest of those that helped or seemed to; or else the first evaluated."""
        decisions = [(experiment, self._state.decision(experiment)) for experiment in self._evaluated]
        helpful = [each for each, decision in decisions if decision.verdict == "validated" or decision.lead == "better"]
        candidates = helpful[::-1] or self._evaluated[:1]  # Of equals, the latest is taken.
        return self.winner or min(candidates, key=self._total_gap, default=None)

    def _total_gap(self, experiment: Experiment) -> float:
        scored = zip((*self._goal.criteria, *self._goal.guards), self.distance(experiment), strict=True)
        return sum(max(0, -margin(criterion, score.value)) for criterion, score in scored)

    def _find_shortfall(self, experiment: Experiment) -> str | None:
        state = self._state
        repeats = self.repeats(experiment)
        if not (experiment.progress and repeats):
            if state.evaluations(experiment, state.goal_of(experiment)):
                changed = "the goal's task, env or evaluation script changed"
                return f"{experiment.id} was evaluated before {changed}. {EVALUATE_AGAIN}"
            return f"{experiment.id} has no evaluation of a full run. {state.decision(experiment).why or ''}".strip()
        predates_confirmation = self._is_goal_of_version_1() and all(repeat.is_version_1 for repeat in repeats)
        if reason := self._failed_scores(experiment) if predates_confirmation else self._unconfirmed(experiment):
            return reason
        fewest = min(len(policy.episodes) for policy in self.policies(*repeats))
        if predates_confirmation and fewest < self._goal.episodes:
            return self._too_few_episodes(f"{experiment.id} was evaluated", fewest)
        robot = experiment.progress.settings.get("robot")
        if robot != self._goal.settings.get("robot"):
            return (
                f"{experiment.id} ran on {robot or 'the default robot'}, which is not the goal's robot. It counts only "
                "once the goal's `robot` setting is the same."
            )
        return None

    def _is_goal_of_version_1(self) -> bool:
        """Whether the criteria and guards are still those that version 1 of the record had last."""
        stored = [revision for revision in self._state.revisions if revision.seeds is None]
        return bool(stored) and (stored[-1].criteria, stored[-1].guards) == (self._goal.criteria, self._goal.guards)

    def _unconfirmed(self, experiment: Experiment) -> str | None:
        if self.confirmed_policy(experiment):
            return None
        goal = self._goal
        passing = [policy for policy in self.policies(experiment) if confirmation.passes(goal, policy.episodes)]
        if not passing:
            return self._failed_scores(experiment)
        policy = max(passing, key=lambda policy: len(policy.fresh))
        name = f"The policy of {policy.run_name}"
        if not policy.fresh:
            return f"{name} passes, but has not been confirmed on fresh episodes. {EVALUATE_AGAIN}"
        if len(policy.fresh) < goal.episodes and confirmation.passes(goal, policy.fresh):
            return self._too_few_episodes(f"{name} was confirmed", len(policy.fresh))
        reason = (
            f"{name} passed its evaluation, but {len(policy.fresh)} fresh episodes did not confirm it: "
            f"{describe_scores(score_goal(goal, [policy.fresh]))}."
        )
        if confirmation.candidate(goal, passing):
            return f"{reason} A policy of {experiment.id} might still be confirmed. {EVALUATE_AGAIN}"
        if confirmation.passes(goal, policy.fresh):
            return f"{reason} That is too near the goal to rule out a miss. Improve it, or raise the goal's `episodes`."
        return reason

    def _failed_scores(self, experiment: Experiment) -> str | None:
        failures = [
            f"the {'guard' if score.role == 'guard' else 'criterion'} {describe_score(score)}"
            for score in self.distance(experiment)
            if not score.passes
        ]
        name = experiment.id
        if others := [repeat.id for repeat in self.repeats(experiment) if repeat is not experiment]:
            name += f", counted together with its repeats ({join_names(others)}),"
        return f"{name} fails {'; '.join(failures)}." if failures else None

    def _too_few_episodes(self, subject: str, episodes: int) -> str:
        return f"{subject} on {episodes} episodes, and the goal asks for {self._goal.episodes}. {EVALUATE_AGAIN}"

    @cached_property
    def _by_training_key(self) -> dict[str, list[Experiment]]:
        groups: dict[str, list[Experiment]] = {}
        for experiment in self._evaluated:
            groups.setdefault(self._state.training_key(experiment), []).append(experiment)
        return groups

    @cached_property
    def _policies(self) -> dict[str, Policy]:
        """A policy is tested as strictly as the first experiment that had it."""
        policies: dict[str, Policy] = {}
        for experiment in self._evaluated:
            for run in experiment.full_runs:
                blank = Policy(run.name, run.weights, [], [], experiment_level(experiment.number))
                policy = policies.setdefault(self._state.policy_key(experiment, run), blank)
                policy.episodes.extend(experiment.episodes[run.name])
                policy.fresh.extend(experiment.fresh_episodes.get(run.name, ()))
        return policies
