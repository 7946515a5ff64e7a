"""Describes a search for a reader: how far it is, its best trial, and whether new seeds bore that out."""

from collections import Counter

from dex_isaac_mcp.errors import BadFileError
from dex_isaac_mcp.experiments.host.record import caveats, searches
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.records import Experiment, Revision, id_of
from dex_isaac_mcp.experiments.host.record.searches import Search, Trial
from dex_isaac_mcp.experiments.tools.results import SearchSummary, TrialSummary

_DRIVER_GONE = "The background process that was running this search is gone. No trial is lost."
_NOT_YET = "The best trial had one seed and was picked from many, so its scores flatter it."


def goal_of(state: GoalState, search: Search) -> Revision:
    """The revision of the goal by which a search's trials are scored."""
    return state.revisions[min(search.plan.revision, len(state.revisions)) - 1]


def confirming_experiment(state: GoalState, search: Search) -> Experiment | None:
    """The experiment that trains a search's best settings on new seeds."""
    own = (each for each in state.experiments.values() if each.proposal.search == search.number)
    return next((experiment for experiment in own if experiment.proposal.changes), None)


def summary_of(state: GoalState, search: Search) -> SearchSummary:
    """A search as exp_status shows it. It reads the journal alone, and none of the runs."""
    goal, trials, warnings = goal_of(state, search), [], list(search.progress.warnings)
    try:
        trials = search.trials
    except BadFileError as error:  # One damaged journal must not hide the rest of the goal.
        warnings.append(str(error))
    best = searches.best_trial(goal, trials)
    experiment = confirming_experiment(state, search)
    is_winner = bool(experiment and _is_borne_out(state, experiment))
    env_steps = [trial.env_steps for trial in trials if trial.env_steps is not None]
    failures = [trial for trial in trials if trial.state == "failed"]
    limits = [_NOT_YET] if best and not is_winner else []
    limits += caveats.of_experiment(state, experiment) if experiment else []
    return SearchSummary(
        id=search.id,
        state=search.state,
        why=_why(state, search, trials, experiment),
        space={key: str(dimension) for key, dimension in search.plan.space.items()},
        trials=dict(Counter(trial.state for trial in trials)),
        best=trial_summary(goal, best) if best else None,
        winner=is_winner,
        experiment=id_of(experiment),
        caveats=limits,
        env_steps=sum(env_steps) if env_steps else None,
        importances=search.progress.importances,
        last_failure=failures[-1].why if failures else None,
        warnings=warnings,
    )


def trial_summary(goal: Revision, trial: Trial) -> TrialSummary:
    scores = dict(zip(map(str, (*goal.criteria, *goal.guards)), trial.values, strict=False))
    return TrialSummary(trial.number, trial.run_name, trial.settings, scores, searches.passes_goal(goal, trial))


def _is_borne_out(state: GoalState, experiment: Experiment) -> bool:
    """Short of a verdict, the settings must look better, meet the goal, and pass it on average over the new seeds."""
    decision = state.decision(experiment)
    passes = state.standing.meets_goal(experiment) and all(check.mean_passes for check in state.checks(experiment))
    return decision.verdict == "validated" or (decision.lead == "better" and passes)


def _why(state: GoalState, search: Search, trials: list[Trial], experiment: Experiment | None) -> str:
    if search.state == "interrupted":
        return search.progress.why or _DRIVER_GONE
    if search.state == "stopped":
        return f"{search.progress.why} To continue it, call exp_search without `wait`."
    if search.state == "running":
        return f"{sum(trial.state != 'running' for trial in trials)} trials have ended. {_budget(search)}"
    if not experiment:
        return search.progress.why or "Its trials have ended."
    verdict, why, *_ = state.decision(experiment)
    if not verdict:
        return f"Its trials have ended, and {experiment.id} is to train the best one's settings on new seeds."
    if _is_borne_out(state, experiment):
        opening = "The best trial's settings are the winner, because they beat the parent's on new seeds."
    else:
        opening = "There is no winner, because new seeds do not show that the best trial's settings beat the parent's."
    standing = "has a policy that meets the goal" if state.standing.meets_goal(experiment) else "does not meet the goal"
    return f"{opening} Their experiment, {experiment.id}, is {verdict}, and {standing}. {why}"


def _budget(search: Search) -> str:
    plan = search.plan
    return f"The budget is {plan.trials:,} trials{f' or {plan.seconds:g} s' if plan.seconds else ''}."
