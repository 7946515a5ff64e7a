"""Where a verdict, or the claim that a goal is met, does not hold. Whatever shows either claim shows these too."""

from collections.abc import Iterator

from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.experiments.host.record import confirmation
from dex_isaac_mcp.experiments.host.record.differences import undeclared_differences
from dex_isaac_mcp.experiments.host.record.evidence import FEWEST_SEEDS
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.records import Experiment, ExperimentProgress
from dex_isaac_mcp.experiments.host.record.run_settings import training_settings
from dex_isaac_mcp.experiments.host.record.scores import score_goal
from dex_isaac_mcp.experiments.host.record.standing import EVALUATE_AGAIN

_TRAINED_LONGER = (
    "It also trained for longer than its parent, which alone may explain the gain. To tell, compare it with an "
    "experiment that continues from the same parent with no changes."
)


def of_experiment(state: GoalState, experiment: Experiment) -> list[str]:
    """The limits of both claims about an experiment."""
    return [*of_verdict(state, experiment), *of_meeting_goal(state, experiment)]


def of_verdict(state: GoalState, experiment: Experiment) -> Iterator[str]:
    """The limits of what an experiment shows about its change."""
    verdict, _, lead, _ = state.decision(experiment)
    progress = experiment.progress
    if not progress or verdict in (None, "interrupted"):
        return
    if few_seeds := _few_seeds(state, experiment, progress):
        yield few_seeds
    runs = progress.runs
    reference = state.reference(experiment)
    theirs = (
        [run for _, run in state.reference_runs(experiment, reference)]
        if reference and state.checks(experiment)
        else []
    )
    if any(len({run.weights or run.name for run in side}) < len(side) for side in (runs, theirs)):
        yield "Some seeds gave the same weights. If training ignores --seed, the luck of a seed was not measured."
    if progress.has_controls and 0 < len(theirs) < len(runs):
        yield (
            f"Its parent has only {len(theirs)} seeds, because further ones failed or could not be trained. Leaving "
            "out seeds that failed flatters the parent."
        )
    if theirs and (verdict != "inconclusive" or lead) and (undeclared := undeclared_differences(state, experiment)):
        yield f"The result may be due to differences that the proposal did not name: {join_names(undeclared, 3)}."
    if experiment.proposal.start in ("resume", "fine_tune"):
        if len(runs) > len(progress.checkpoints) > 0:
            yield "Some of its seeds continue from the same policy, so they agree more than new trainings would."
        if verdict == "validated" and training_settings(experiment.proposal.changes):
            yield _TRAINED_LONGER
    if verdict == "validated":
        for check in state.checks(experiment):
            if check.role != "goal" and not check.passes:
                yield f"{check.criterion} passes on average, but not with every seed."


def of_meeting_goal(state: GoalState, experiment: Experiment) -> Iterator[str]:
    """The limits of the claim that an experiment meets the goal. There are none if it does not."""
    standing, goal = state.standing, state.goal
    if not standing.meets_goal(experiment):
        return
    policy = standing.confirmed_policy(experiment)
    if not policy:
        yield (
            f"{experiment.id} met the goal before confirmation on fresh episodes was required, so that may be luck. "
            + EVALUATE_AGAIN
        )
        return
    for score in score_goal(goal, [policy.fresh]):
        if not score.sure:
            yield f"The policy passes {score.criterion} narrowly: its 95% interval includes values that would fail."
    first = policy.episodes[: goal.episodes]
    if policy.fresh[: len(first)] == first and len({str(episode) for episode in first}) > 2:
        yield "The fresh episodes repeat those of the evaluation. If that ignores --seed, they confirm nothing."
    policies = standing.policies(*standing.repeats(experiment))
    passing = sum(confirmation.passes(goal, each.episodes) for each in policies)
    if passing < len(policies):
        yield (
            f"The goal is met by the policy of {policy.run_name}. Only {passing} of the {len(policies)} trained in "
            "this way pass, so training again may fall short."
        )
    elif len(experiment.full_runs) == len(policies) == 1:
        yield f"The goal is met by the policy of {policy.run_name}. Another seed was not tried, and may fall short."


def of_goal(state: GoalState) -> list[str]:
    """The limits of the claim that the goal is met."""
    winner = state.standing.winner
    return list(of_meeting_goal(state, winner)) if winner else []


def _few_seeds(state: GoalState, experiment: Experiment, progress: ExperimentProgress) -> str | None:
    checks = state.checks(experiment)
    test = checks[0].against_parent if checks else None
    seeds = min(test.seeds) if test else len(progress.failed_seeds or progress.runs) or 1
    basis = "one seed" if seeds == 1 else f"{seeds} seeds"
    if experiment.is_version_1:
        return (
            f"This verdict rests on {basis}, and on a test that did not allow for the number of experiments. It may be "
            "luck. To check it, propose the same change again."
        )
    if seeds < FEWEST_SEEDS:
        return f"This rests on {basis}{' a side' if test else ''}, and another seed may give another result."
    return None
