"""Describes goals and experiments for a reader: what each one was, and how it went."""

from itertools import pairwise

from dex_isaac_mcp.experiments.host.record import caveats, confirmation, next_step, seed_noise
from dex_isaac_mcp.experiments.host.record.differences import changed_values, undeclared_differences
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.records import Experiment, ExperimentProgress, Revision, id_of
from dex_isaac_mcp.experiments.host.record.run_settings import (
    describe_settings,
)
from dex_isaac_mcp.experiments.host.record.scores import score_goal
from dex_isaac_mcp.experiments.tools.results import (
    ConfirmedPolicy,
    ExperimentOutcome,
    ExperimentResult,
    ExperimentSummary,
)
from dex_isaac_mcp.train.host.overrides import override_text

_START_WORDS = {"fine_tune": "fine-tuned", "resume": "resumed", "evaluate": "evaluated again"}


def describe_goal(goal: Revision) -> str:
    """A goal's task, criteria, guards and number of episodes, in one sentence."""
    guards = f", guarded by {', '.join(map(str, goal.guards))}" if goal.guards else ""
    return f"On {goal.task}: {', '.join(map(str, goal.criteria))}{guards}, over {goal.episodes} episodes."


def revision_changes(before: Revision, after: Revision) -> list[str]:
    """What differs between two revisions of a goal, with one line for each difference."""
    return [
        f"{change.key}: {change.before or 'not set'} → {change.after or 'not set'}"
        for change in changed_values(_goal_values(before), _goal_values(after))
    ]


def goal_history(state: GoalState) -> list[str]:
    """One line for each time that the goal was revised."""
    lines = []
    for number, (before, after) in enumerate(pairwise(state.revisions), 2):
        changes = "; ".join(revision_changes(before, after))
        lines.append(f"Revision {number}, {after.time[:10]}: {changes}. Why: {after.why or 'not given'}")
    return lines


def describe_parent(state: GoalState, experiment: Experiment) -> str | None:
    """The parent's id, and how its policy was used, if it was."""
    parent = state.parent_of(experiment)
    if not parent:
        return None
    start = _START_WORDS.get(experiment.proposal.start)
    return f"{parent.id}, {start}" if start else parent.id


def describe_change(experiment: Experiment) -> str:
    """What an experiment's proposal changes, as one line."""
    parts = [describe_settings(experiment.proposal.changes), _START_WORDS.get(experiment.proposal.start)]
    return ", ".join(filter(None, parts)) or "no change"


def summary_of(state: GoalState, experiment: Experiment) -> ExperimentSummary:
    """An experiment's line in the table of exp_status."""
    checks = state.checks(experiment)
    return ExperimentSummary(
        id=experiment.id,
        parent=id_of(state.parent_of(experiment)),
        change=describe_change(experiment),
        state=state.status_of(experiment),
        score=checks[0].score.value if checks else None,
        lead=state.decision(experiment).lead,
        caveats=caveats.of_experiment(state, experiment),
        hypothesis=None if experiment.conclusion else experiment.proposal.hypothesis,
        conclusion=experiment.conclusion_text,
    )


def outcome_of(state: GoalState, experiment: Experiment) -> ExperimentOutcome:
    """All that is known of how an experiment went."""
    verdict, why, lead, _ = state.decision(experiment)
    progress = experiment.progress
    if not progress:
        return ExperimentOutcome(experiment.id, state.status_of(experiment), verdict)
    smoke = progress.go and f"Go. {progress.go}"
    return ExperimentOutcome(
        id=experiment.id,
        state=state.status_of(experiment),
        verdict=verdict,
        why=why,
        lead=lead,
        meets_goal=state.standing.meets_goal(experiment) if verdict else None,
        policy=confirmed_policy(state, experiment),
        caveats=caveats.of_experiment(state, experiment),
        smoke="No-Go." if experiment.is_no_go else smoke,
        scores=[check.score for check in state.checks(experiment)],
        runs=[run.name for run in progress.own_runs],
        controls=[run.name for run in progress.controls],
        noise=seed_noise.measure(state) if experiment is seed_noise.baseline(state) else None,
        undeclared=undeclared_differences(state, experiment),
        findings=list(progress.audit.findings) if progress.audit else None,
        analysis=progress.analysis,
        warnings=_warnings(state, experiment, progress),
    )


def result_of(state: GoalState, number: int) -> ExperimentResult:
    """An experiment's outcome, with the step that is due."""
    return ExperimentResult(outcome_of(state, state.experiments[number]), next_step.due(state))


def confirmed_policy(state: GoalState, experiment: Experiment) -> ConfirmedPolicy | None:
    """The policy by which an experiment meets the goal."""
    policy = state.standing.confirmed_policy(experiment)
    if not (policy and state.standing.meets_goal(experiment)):
        return None
    return ConfirmedPolicy(policy.run_name, policy.weights, len(policy.fresh), score_goal(state.goal, [policy.fresh]))


def hidden_shortfall(state: GoalState, experiment: Experiment) -> str | None:
    """Why an experiment does not meet the goal, where its scores do not show that: one of its policies passes."""
    evaluations = state.evaluations(experiment, state.goal_of(experiment)) or ()
    if any(confirmation.passes(state.goal, episodes) for episodes in evaluations):
        return state.standing.shortfall(experiment)
    return None


def _warnings(state: GoalState, experiment: Experiment, progress: ExperimentProgress) -> list[str]:
    warnings = list(progress.warnings)
    if shortfall := hidden_shortfall(state, experiment):
        warnings.append(shortfall)
    for ending in progress.setbacks[-3:]:
        warnings.append(f"An earlier attempt ended in its {ending.stage} stage: {ending.why}")
    return warnings


def _goal_values(goal: Revision) -> dict[str, str]:
    values = {
        "task": goal.task,
        "episodes": goal.episodes,
        "seeds": goal.first_seeds,
        "max_seeds": goal.seed_budget,
        "code": goal.code,
        "eval_script": goal.eval_script,
        "criteria": ", ".join(map(str, goal.criteria)),
        "guards": ", ".join(map(str, goal.guards)),
        "eval_script's content": goal.eval_digest,
        **goal.settings,
    }
    return {key: override_text(value) for key, value in values.items() if value not in (None, "")}
