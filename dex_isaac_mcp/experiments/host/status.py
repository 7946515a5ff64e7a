"""Handles exp_status, which says where one goal stands, or lists all goals."""

from dex_isaac_mcp.errors import BadFileError
from dex_isaac_mcp.experiments.host.record import caveats, next_step, outcomes, search_outcomes, seed_noise
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.ledger import Ledger, goal_names
from dex_isaac_mcp.experiments.host.record.records import Experiment
from dex_isaac_mcp.experiments.tools.loop import GetGoalStatus
from dex_isaac_mcp.experiments.tools.results import GoalList, GoalStatus
from dex_isaac_mcp.runners.call import Call

_LATEST_EXPERIMENTS = 10
_LATEST_NOTES = 3
_EARLIER_FEEDBACK = 10


def status(command: GetGoalStatus, call: Call) -> GoalStatus | GoalList:
    """Read the record, and change nothing."""
    if not command.goal:
        steps = {name: _next_step_or_error(Ledger(call.settings, name)) for name in goal_names(call.settings)}
        return GoalList(steps, str(call.settings.experiments))
    ledger = Ledger.find(call.settings, command.goal)
    state = GoalState(ledger)
    goal, standing = state.goal, state.standing
    best = standing.best
    experiments = list(state.experiments.values())
    last = _last_experiment(experiments)
    audit = None if last else ledger.last_audit()
    searches = list(state.searches.values())[-_LATEST_EXPERIMENTS:]
    earlier_feedback = [note for note in state.notes[:-_LATEST_NOTES] if note.kind == "feedback"]
    notes = earlier_feedback[-_EARLIER_FEEDBACK:] + state.notes[-_LATEST_NOTES:]
    return GoalStatus(
        name=state.name,
        goal=outcomes.describe_goal(goal),
        met=bool(standing.winner),
        next_step=next_step.due(state),
        policy=outcomes.confirmed_policy(state, standing.winner) if standing.winner else None,
        caveats=caveats.of_goal(state),
        seeds=goal.first_seeds,
        max_seeds=goal.seed_budget,
        noise=seed_noise.measure(state),
        settings=goal.settings,
        code=goal.code and ledger.resolved_path(goal.code),
        eval_script=goal.eval_script and ledger.resolved_path(goal.eval_script),
        goal_changes=outcomes.goal_history(state),
        best=best.id if best else None,
        distance=standing.distance(best) if best else None,
        shortfall=outcomes.hidden_shortfall(state, best) if best else None,
        findings=audit.findings if audit else None,
        last=outcomes.outcome_of(state, last) if last else None,
        experiments=[outcomes.summary_of(state, experiment) for experiment in experiments[-_LATEST_EXPERIMENTS:]],
        searches=[search_outcomes.summary_of(state, search) for search in searches],
        unanswered=[note.text for note in next_step.unanswered_feedback(state)],
        notes=[f"{note.kind}: {note.text}" for note in notes],
        folder=str(ledger.folder),
    )


def _last_experiment(experiments: list[Experiment]) -> Experiment | None:
    """The one that ended last, or else the latest that is running. One whose driver was lost counts as just ended."""

    def recency(experiment: Experiment) -> tuple[bool, str, int]:
        is_lost = not experiment.ending and not experiment.is_running
        return is_lost, experiment.end_time, experiment.number

    return max((experiment for experiment in experiments if experiment.progress), key=recency, default=None)


def _next_step_or_error(ledger: Ledger) -> str:
    """One damaged record must not hide the other goals."""
    try:
        return next_step.due(GoalState(ledger)).next
    except BadFileError as error:
        return str(error)
