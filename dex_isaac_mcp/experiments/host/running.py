"""Handles exp_run, which starts, retries, waits for or stops the process that drives an experiment."""

import sys
from dataclasses import replace
from pathlib import Path

from dex_isaac_mcp.core.files import file_lock
from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, StartError, WrongStateError, join_names
from dex_isaac_mcp.experiments.host.proposals import require_not_stopped
from dex_isaac_mcp.experiments.host.record import journal, snapshot
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState, is_same_test
from dex_isaac_mcp.experiments.host.record.ledger import (
    MANIFEST,
    PARAMETERS,
    STARTING_LOCK,
    Ledger,
    read_versioned,
    signature,
    timestamp,
    write_versioned,
)
from dex_isaac_mcp.experiments.host.record.outcomes import result_of
from dex_isaac_mcp.experiments.host.record.records import Ending, Experiment, ExperimentProgress, ExperimentRun
from dex_isaac_mcp.experiments.host.record.run_settings import training_settings
from dex_isaac_mcp.experiments.host.record.verdicts import OVERRULABLE_CAUSES
from dex_isaac_mcp.experiments.host.training_runs import stop_runs
from dex_isaac_mcp.experiments.host.workspace import Workspace
from dex_isaac_mcp.experiments.tools.loop import RunExperiment
from dex_isaac_mcp.experiments.tools.results import ExperimentResult
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.runners.base import Job
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.runners.local import LocalRunner
from dex_isaac_mcp.settings import LAUNCH
from dex_isaac_mcp.train.host.runs import output
from dex_isaac_mcp.train.host.service import DEFAULT_SEED, Runs

_ORDERS_FILE = "orders.json"
_SECONDS_TO_STOP_DRIVER = 5
_MOST_SETBACKS = 100


def run(command: RunExperiment, call: Call) -> ExperimentResult:
    """Start or stop an experiment if that is asked for. Then wait for it, and for the ancestor it is compared with."""
    ledger, number = Ledger.find_experiment(call.settings, command.id)
    with ledger.experiment_locked(number):
        state = GoalState(ledger)
        experiment = state.experiments[number]
        if command.stop:
            stop_experiment(state, experiment, call, "It was stopped on request.")
        elif _should_start(command, state, experiment):
            _start_driver(ledger, experiment, _next_attempt(command, state, experiment, call), call)
    context = Context(call, command.wait)
    _wait_for(ledger, experiment, context)
    while True:
        state = journal.refresh(ledger)
        ancestor = state.awaited_ancestor(state.experiments[number])
        if not (ancestor and _wait_for(ledger, ancestor, context)):
            return result_of(state, number)


def stop_experiment(state: GoalState, experiment: Experiment, call: Call, why: str) -> None:
    """Stop an experiment's driver, first so that it starts nothing more, and then its runs.

    An experiment that has already ended keeps its ending. The caller holds the experiment's lock.
    """
    ledger = state.ledger
    if experiment.is_running:
        LocalRunner().stop(ledger.driver_folder(experiment), _SECONDS_TO_STOP_DRIVER)
    progress = ledger.experiment(experiment.number).progress or _blank_progress(state, experiment)
    stop_runs(progress.unevaluated, Runs(call))
    if not progress.ending:
        ledger.save(experiment.number, replace(progress, ending=Ending(timestamp(), progress.stage, "stopped", why)))


def _wait_for(ledger: Ledger, experiment: Experiment, context: Context) -> bool:
    """Wait for an experiment to end and for its clip to be made. False if the time ran out first."""
    while True:
        current = ledger.experiment(experiment.number)
        if not (current.progress and (current.is_running or ledger.is_driver_alive(current))):
            return True
        stage = "filming" if current.ending else current.progress.stage
        if not context.pause(f"{experiment.id}: {stage}", "local"):
            return False


def _should_start(command: RunExperiment, state: GoalState, experiment: Experiment) -> bool:
    """Whether this call starts the experiment, or only looks at it. Raises if it asks for a start that is not allowed.

    A caller who comes to wait is told how the experiment ended. If waiting set off a retry, they would never see the
    failure.
    """
    progress, ending = experiment.progress, experiment.ending
    verdict = state.decision(experiment).verdict
    adds_seeds = progress and not set(command.seeds) <= set(progress.seeds)
    only_looks = not verdict or (command.wait and ending)
    if command.despite is not None:
        is_overrulable = ending and ending.cause in OVERRULABLE_CAUSES and not experiment.conclusion
        if not (command.despite.strip() and is_overrulable):
            raise BadArgumentError(
                f"{experiment.id} has no No-Go that this can overrule",
                "Give a reason as `despite`, before you conclude the experiment. It applies only to a smoke run that "
                "was worse than its parent's, failed a guard or lacked a metric.",
            )
    elif progress and only_looks and not adds_seeds:
        return False
    elif experiment.conclusion or (progress and verdict != "interrupted"):
        raise WrongStateError(
            f"{experiment.id} has been run already, and is {state.status_of(experiment)}",
            f"To repeat it, for example with other seeds, call exp_propose with parent={experiment.id} and no changes.",
        )
    require_not_stopped(state)
    return True


def _start_driver(ledger: Ledger, experiment: Experiment, progress: ExperimentProgress, call: Call) -> None:
    work_folder = ledger.work_folder(experiment.number, experiment.proposal)
    job_folder = ledger.driver_folder(experiment)
    runner = LocalRunner()
    with file_lock(work_folder / STARTING_LOCK):
        runner.stop(job_folder, _SECONDS_TO_STOP_DRIVER)  # The previous driver may still be making its clip.
        orders = {"settings": call.settings.recorded(), "goal": ledger.name, "number": experiment.number}
        write_versioned(work_folder / _ORDERS_FILE, orders)
        ledger.save(experiment.number, progress)
        command = (sys.executable, str(LAUNCH), "experiments.host.driver", str(work_folder / _ORDERS_FILE))
        runner.start(Job(job_folder, command, Path.cwd(), {}), lambda _: None)
        if not runner.is_running(job_folder) and not (job_folder / supervisor.EXIT).exists():
            message = f"the background process for {experiment.id} did not start"
            raise StartError(message, "Call exp_run again.", output.tail(job_folder / supervisor.LOG, 15))


def _blank_progress(state: GoalState, experiment: Experiment) -> ExperimentProgress:
    """The progress of an attempt that has done nothing yet, under the goal as it is now."""
    settings = state.settings_from(state.parent_of(experiment), experiment.proposal.changes)
    return ExperimentProgress(**signature(), revision=len(state.revisions), settings=settings, seeds=())


def _next_attempt(command: RunExperiment, state: GoalState, experiment: Experiment, call: Call) -> ExperimentProgress:
    """What the next attempt starts with: a new snapshot, or what is left of the previous attempt."""
    blank = _blank_progress(state, experiment)
    previous = experiment.progress or blank
    seeds = tuple(dict.fromkeys(command.seeds)) or previous.seeds or (DEFAULT_SEED,)
    if dropped := [str(run.seed) for run in previous.runs if run.seed not in seeds]:
        raise BadArgumentError(
            f"`seeds` leaves out {join_names(dropped)}, which {experiment.id} has already started",
            "Include every seed that has been started. Seeds can be added but not dropped, because that could hide one "
            "that did badly.",
        )
    setbacks = previous.setbacks
    if experiment.ending and experiment.ending.why:
        setbacks += (experiment.ending,)
    attempt = replace(blank, seeds=seeds, setbacks=setbacks[-_MOST_SETBACKS:])

    if experiment.proposal.start == "evaluate":
        return _with_parents_runs(command, state, experiment, attempt, call)
    if _can_continue(state, experiment, attempt, call):
        return _with_surviving_runs(command, state, experiment, attempt, Runs(call))
    attempt = _prepare_fresh_start(state, experiment, attempt, call)
    stop_runs(previous.unevaluated, Runs(call))
    return attempt


def _with_parents_runs(
    command: RunExperiment, state: GoalState, experiment: Experiment, attempt: ExperimentProgress, call: Call
) -> ExperimentProgress:
    """For start=evaluate: take over the parent's runs and code, to evaluate them on this experiment's own episodes."""
    ledger = state.ledger
    parent = state.parent_of(experiment)
    if command.seeds or not (parent and parent.progress):
        raise BadArgumentError(f"{experiment.id} only evaluates its parent's runs again", "Leave out `seeds`.")
    Workspace(ledger, state.goal, call).verified_eval_script()
    runs = Runs(call)
    for parent_run in parent.full_runs:
        runs.checkpoint_file(runs.find(parent_run.name))  # Raises if the checkpoint is gone.
    if parent.code:
        ledger.save(experiment.number, replace(parent.code, edited=()))
    for file_name in (MANIFEST, PARAMETERS):
        if values := read_versioned(ledger.folder_of(parent.number) / file_name):
            write_versioned(ledger.folder_of(experiment.number) / file_name, values)
    borrowed = tuple(
        ExperimentRun.create(parent_run.name, parent_run.seed, experiment.number, index)
        for index, parent_run in enumerate(parent.full_runs, 1)
    )
    go = "It trains nothing, so it needs no smoke run."
    return replace(attempt, settings=parent.progress.settings, seeds=parent.progress.seeds, runs=borrowed, go=go)


def _can_continue(state: GoalState, experiment: Experiment, attempt: ExperimentProgress, call: Call) -> bool:
    """Whether the previous attempt's runs still count: not with other settings, nor if code was fixed after a crash."""
    ledger = state.ledger
    previous, ending = experiment.progress, experiment.ending
    if not (previous and ledger.driver_folder(experiment).exists()):
        return False
    previous_goal = state.goal_of(experiment)
    if previous_goal.task != state.goal.task or previous_goal.code != state.goal.code:
        return False
    if training_settings(previous.settings) != training_settings(attempt.settings):
        return False
    if experiment.code and not (ledger.settings.logs / experiment.code.snapshot).is_dir():
        return False
    if not (ending and ending.cause in ("crash", "unmeasured")):
        return True
    workspace = Workspace(ledger, state.goal, call)
    if not workspace.folder:  # Edits cannot be seen, so the training is kept only if it had finished.
        return ending.stage == "evaluate"
    edited = snapshot.edited_files(ledger.manifest(experiment.number), workspace.manifest())
    eval_script = Path(workspace.verified_eval_script() or "")
    return all(workspace.folder / name == eval_script for name in edited)


def _with_surviving_runs(
    command: RunExperiment, state: GoalState, experiment: Experiment, attempt: ExperimentProgress, runs: Runs
) -> ExperimentProgress:
    """Keep the previous attempt's runs that finished or are still training, and the evaluations that still count."""
    previous = experiment.progress
    assert previous
    previous_goal = state.goal_of(experiment)
    evaluations_count = is_same_test(previous_goal, state.goal) and previous_goal.episodes >= state.goal.episodes

    def surviving(run: ExperimentRun) -> ExperimentRun | None:
        if evaluations_count and run.name in experiment.episodes:
            return run
        try:
            job = runs.snapshot(run.name).job
        except NotFoundError:
            return None
        return replace(run, digest=None) if not job or job.is_alive or job.has_finished else None

    smoke = previous.smoke
    if smoke and not previous.go:
        smoke = surviving(smoke)
    go = f"The No-Go was overruled: {command.despite}"[:1000] if command.despite else previous.go
    full_runs = tuple(filter(None, map(surviving, previous.runs)))
    return replace(attempt, checkpoint=previous.checkpoint, audit=previous.audit, smoke=smoke, go=go, runs=full_runs)


def _prepare_fresh_start(
    state: GoalState, experiment: Experiment, attempt: ExperimentProgress, call: Call
) -> ExperimentProgress:
    """Refuse what cannot start, and take the snapshot now: the caller may edit the code once exp_run returns."""
    checkpoint = _parent_checkpoint(state, experiment, Runs(call))
    workspace = Workspace(state.ledger, state.goal, call)
    workspace.verified_eval_script()
    workspace.runs.check(workspace.start_request(attempt.settings, checkpoint=checkpoint))
    if workspace.folder:
        snapshot.capture(state, experiment, workspace.folder, workspace.files())
    return replace(attempt, checkpoint=checkpoint)


def _parent_checkpoint(state: GoalState, experiment: Experiment, runs: Runs) -> str | None:
    """The last checkpoint of the parent's first seed, for an experiment that continues from it."""
    if experiment.proposal.start == "scratch":
        return None
    parent = state.parent_of(experiment)
    if not (parent and parent.full_runs) or parent.is_running:
        message = f"the parent of {experiment.id} has no finished run to start from"
        raise WrongStateError(message, "Wait for the parent to end, then call exp_run again.")
    return str(runs.checkpoint_file(runs.find(parent.full_runs[0].name)))
