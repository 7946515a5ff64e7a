"""Handles exp_search, which starts, continues, waits for or stops the process that runs a search."""

import os
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from importlib.util import find_spec
from itertools import takewhile

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.files import file_lock
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import (
    BadArgumentError,
    BadFileError,
    DependencyMissingError,
    LimitError,
    NotFoundError,
    choices_hint,
    join_names,
    short_repr,
)
from dex_isaac_mcp.experiments.host import detached, search_space
from dex_isaac_mcp.experiments.host.goals import check_metrics
from dex_isaac_mcp.experiments.host.proposals import named_parent, require_not_stopped
from dex_isaac_mcp.experiments.host.record import journal, next_step, search_outcomes, snapshot
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.ledger import Ledger, digest_of, signature
from dex_isaac_mcp.experiments.host.record.records import Experiment
from dex_isaac_mcp.experiments.host.record.searches import Search, SearchPlan, SearchProgress
from dex_isaac_mcp.experiments.host.running import stop_experiment
from dex_isaac_mcp.experiments.host.training_runs import run_names, stop_runs
from dex_isaac_mcp.experiments.host.workspace import Workspace
from dex_isaac_mcp.experiments.tools.results import SearchResult
from dex_isaac_mcp.experiments.tools.search import RunSearch, SamplerName
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.train.host.service import Runs

_DEFAULT_TRIALS = 20
_MOST_PARALLEL_BY_DEFAULT = 4  # TPE learns only from trials that have ended.
_NOT_OF_THE_PLAN = ("goal", "id", "wait", "stop")


def search(command: RunSearch, call: Call) -> SearchResult:
    """Start, continue or stop a search, and then wait for it."""
    ledger = Ledger.find(call.settings, command.goal)
    with searches_locked(ledger):
        state = GoalState(ledger)
        found = _find(command, state, call)
        if command.stop:
            if not found:
                raise NotFoundError(f"{ledger.name} has no search with these arguments", "Give only `id` and `stop`.")
            stop_search(state, found, call, "It was stopped on request.")
        elif not found or _should_continue(command, found):
            require_not_stopped(state)
            if not find_spec("optuna"):
                raise DependencyMissingError.of("a search", "search")
            found = found or _create(command, state, call)
            _start_driver(ledger, found)
    context = Context(call, command.wait)
    while Search(ledger, found.number, found.plan).is_driver_alive and context.pause(found.id, "local"):
        pass
    state = journal.refresh(ledger)
    return SearchResult(search_outcomes.summary_of(state, state.searches[found.number]), next_step.due(state))


def searches_locked(ledger: Ledger) -> AbstractContextManager[object]:
    """Lock a goal's searches, so that one caller at a time starts or stops one."""
    return file_lock(ledger.folder / ".searches.lock")


def stop_search(state: GoalState, stopped: Search, call: Call, why: str) -> None:
    """Stop a search's driver, first so that it starts nothing more, and then its runs. The caller holds the lock."""
    if stopped.state == "done":
        return
    ledger = state.ledger
    detached.stop_driver(stopped.work_folder)
    stopped = Search(ledger, stopped.number, stopped.plan)
    if stopped.state != "done":
        stopped.save_progress(replace(stopped.progress, state="stopped", why=why))
    runs = Runs(call)
    trials = []
    with suppress(BadFileError):  # The result tells of a damaged journal.
        trials = stopped.trials
    for trial in trials:
        if trial.state == "running":  # Its latest run may have begun before the journal was told.
            stop_runs(list(takewhile(runs.is_name_taken, run_names(stopped.run_stem(trial.number)))), runs)
    for number, experiment in GoalState(ledger).experiments.items():
        if experiment.proposal.search == stopped.number and experiment.is_running:
            with ledger.experiment_locked(number):
                stop_experiment(state, experiment, call, why)


def _find(command: RunSearch, state: GoalState, call: Call) -> Search | None:
    """The search that a call is about, or None if it asks for a new one."""
    latest_first = list(reversed(state.searches.values()))
    if command.space:
        if command.id:
            raise BadArgumentError("`space` and `id` cannot be given together", "A search's space cannot be changed.")
        return next((each for each in latest_first if _is_same_search(command, each, state, call)), None)
    defaults = _plan_arguments(RunSearch(goal=command.goal))
    if given := [name for name, value in _plan_arguments(command).items() if value != defaults[name]]:
        hint = "Give `space` too, to start a new search. An earlier one keeps the arguments that it was started with."
        raise BadArgumentError(f"{join_names(given)} cannot be given without `space`", hint)
    if not latest_first:
        raise NotFoundError(f"the goal {state.name} has no search", "Give `space` to start one.")
    by_id = {each.id.casefold(): each for each in latest_first}
    if command.id and command.id.casefold() not in by_id:
        raise NotFoundError(f"there is no search {short_repr(command.id)}", choices_hint(command.id, by_id, "searches"))
    return by_id[command.id.casefold()] if command.id else latest_first[0]


def _is_same_search(command: RunSearch, earlier: Search, state: GoalState, call: Call) -> bool:
    """The same call joins a search that is running. One that is not must also have the goal and the code of now."""
    plan = earlier.plan
    if plan.request != digest_of(_plan_arguments(command)):
        return False
    if earlier.is_running or command.stop:
        return True
    workspace = Workspace(state.ledger, state.goal, call)
    return plan.revision == len(state.revisions) and plan.code_digest in (None, digest_of(workspace.manifest()))


def _plan_arguments(command: RunSearch) -> dict[str, object]:
    return {name: dump(value) for name, value in vars(command).items() if name not in _NOT_OF_THE_PLAN}


def _should_continue(command: RunSearch, found: Search) -> bool:
    """A caller who comes to wait is told of a fault or a stop. Waiting continues only a search that was killed."""
    was_killed = found.state == "interrupted" and found.progress.state != "interrupted"
    return was_killed or (found.state in ("interrupted", "stopped") and not command.wait)


def _create(command: RunSearch, state: GoalState, call: Call) -> Search:
    """Check a new search, take the snapshot of the code, and put it on record."""
    ledger, goal = state.ledger, state.goal
    number = max(state.searches, default=0) + 1
    if number > limits.EXPERIMENTS:
        message = f"a goal can hold at most {limits.EXPERIMENTS} searches"
        raise LimitError(message, "Create a new goal with exp_goal, and continue there.")
    parent = named_parent(command.parent, state) if command.parent else state.standing.best
    settings = state.settings_from(parent, {})
    workspace = Workspace(ledger, goal, call)
    workspace.verified_eval_script()
    check_metrics((*goal.criteria, *goal.guards), goal, None, state.reported_metrics())
    space = search_space.checked_space(command.space, settings, goal, ledger, workspace)
    sampler, trials = _sampler_and_trials(command)
    room = workspace.runs.check(workspace.start_request(settings)).environment.side_by_side
    misleading = [key for key in space if search_space.misleads_early_stopping(key)]
    plan = SearchPlan(
        **signature(),
        token=os.urandom(4).hex(),
        request=digest_of(_plan_arguments(command)),
        revision=len(state.revisions),
        settings=settings,
        space=space,
        sampler=sampler,
        trials=trials,
        parallel=min(command.parallel or min(room, _MOST_PARALLEL_BY_DEFAULT), trials),
        early_stopping=command.early_stopping and not misleading,
        until_met=command.until_met,
        seed=command.seed,
        seconds=command.seconds,
        parent=parent.number if parent else None,
        code_digest=digest_of(workspace.manifest()) if workspace.folder else None,
    )
    created = Search(ledger, number, plan)
    if workspace.folder and created.snapshot:
        snapshot.copy_files(workspace.folder, workspace.files(), created.snapshot)
    warnings = _warnings(command, misleading, parent)
    created.save_progress(SearchProgress(warnings=tuple(warnings)))
    return created


def _sampler_and_trials(command: RunSearch) -> tuple[SamplerName, int]:
    size = search_space.grid_size(command.space)
    if command.sampler == "grid" and not size:
        raise BadArgumentError("a grid needs `choices` for every key", "Replace each range, or leave out `sampler`.")
    if size and (command.sampler == "grid" or (not command.sampler and size <= (command.trials or limits.TRIALS))):
        if size > limits.TRIALS:
            message = f"the grid has {size:,} points, and the limit is {limits.TRIALS:,}"
            raise LimitError(message, "Give fewer choices, or sampler=tpe.")
        return "grid", min(size, command.trials or size)
    return command.sampler or "tpe", command.trials or (limits.TRIALS if command.seconds else _DEFAULT_TRIALS)


def _warnings(command: RunSearch, misleading: list[str], parent: Experiment | None) -> list[str]:
    warnings = []
    if misleading and command.early_stopping:
        warnings.append(
            f"No trial is stopped early, because {join_names(misleading)} may make training easier or longer, so that "
            "the start of its log says little."
        )
    if parent and parent.proposal.start in ("resume", "fine_tune"):
        warnings.append(f"Trials train from scratch, though {parent.id} continued from earlier policies.")
    return warnings


def _start_driver(ledger: Ledger, started: Search) -> None:
    if started.snapshot and not started.snapshot.is_dir():
        message = f"the snapshot of the code that {started.id} ran is gone"
        raise NotFoundError(message, "Stop it with stop=true. To start it anew, give its space with another `seed`.")

    def record_start() -> None:
        started.save_progress(replace(started.progress, state="running", why=None))
        started.save_plan()

    detached.start_driver("experiments.search.driver", ledger, started.number, started.work_folder, record_start)
