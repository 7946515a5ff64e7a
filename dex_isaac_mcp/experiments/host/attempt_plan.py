"""Plans the next attempt at an experiment: its seeds, its snapshot, and what it keeps of an earlier attempt."""

from dataclasses import replace
from pathlib import Path

from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, WrongStateError, join_names
from dex_isaac_mcp.experiments.host.record import snapshot
from dex_isaac_mcp.experiments.host.record.evidence import next_seeds, plan_looks
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState, is_same_test
from dex_isaac_mcp.experiments.host.record.ledger import (
    MANIFEST,
    PARAMETERS,
    read_versioned,
    signature,
    write_versioned,
)
from dex_isaac_mcp.experiments.host.record.records import Experiment, ExperimentProgress, ExperimentRun
from dex_isaac_mcp.experiments.host.record.run_settings import training_settings
from dex_isaac_mcp.experiments.host.training_runs import stop_runs
from dex_isaac_mcp.experiments.host.workspace import Workspace
from dex_isaac_mcp.experiments.tools.loop import RunExperiment
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.train.host.service import Runs

_MOST_SETBACKS = 100


def blank_progress(state: GoalState, experiment: Experiment) -> ExperimentProgress:
    """The progress of an attempt that has done nothing yet, under the goal as it is now."""
    settings = state.settings_from(state.parent_of(experiment), experiment.proposal.changes)
    return ExperimentProgress(**signature(), revision=len(state.revisions), settings=settings, seeds=())


def next_attempt(command: RunExperiment, state: GoalState, experiment: Experiment, call: Call) -> ExperimentProgress:
    """What the next attempt starts with: a new snapshot, or what is left of the previous attempt."""
    blank = blank_progress(state, experiment)
    previous = experiment.progress or blank
    planned = _with_seeds(command, state, experiment, blank)
    seeds = planned.seeds
    if dropped := [str(run.seed) for run in previous.runs if run.seed not in seeds]:
        raise BadArgumentError(
            f"`seeds` leaves out {join_names(dropped)}, which {experiment.id} has already started",
            "Include every seed that has been started. Seeds can be added but not dropped, because that could hide one "
            "that did badly.",
        )
    setbacks = previous.setbacks
    if experiment.ending and experiment.ending.why:
        setbacks += (experiment.ending,)
    attempt = replace(planned, setbacks=setbacks[-_MOST_SETBACKS:])

    if experiment.proposal.start == "evaluate":
        return _with_parents_runs(command, state, experiment, attempt, call)
    if _can_continue(state, experiment, attempt, call):
        return _with_surviving_runs(command, state, experiment, attempt, Runs(call))
    attempt = _prepare_fresh_start(state, experiment, attempt, call)
    stop_runs(previous.unevaluated, Runs(call))
    return attempt


def _with_seeds(
    command: RunExperiment, state: GoalState, experiment: Experiment, blank: ExperimentProgress
) -> ExperimentProgress:
    """Choose the seeds to begin with, and whether more may follow. They may only where there is a change to judge."""
    previous, proposal, goal = experiment.progress or blank, experiment.proposal, state.goal
    parent = state.parent_of(experiment)
    given = tuple(dict.fromkeys(command.seeds))
    if previous.seeds and previous.looks and given in ((), previous.seeds):
        return replace(blank, seeds=previous.seeds, looks=previous.looks, has_controls=previous.has_controls)
    if given:
        seeds = given
    elif parent and parent.full_runs and proposal.start != "scratch":
        seeds = previous.seeds or tuple(run.seed for run in parent.full_runs[: goal.seed_budget])
    else:
        taken = list(previous.seeds)
        is_repeat = parent and not training_settings(proposal.changes)
        if parent and is_repeat:  # The same seeds would give the same weights again.
            taken += [run.seed for repeat in state.standing.repeats(parent) for run in repeat.full_runs]
            taken += parent.progress.seeds if parent.progress else ()
        seeds = (*previous.seeds, *next_seeds(taken, goal.first_seeds - len(previous.seeds)))
        if parent and not is_repeat:
            return replace(blank, seeds=seeds, looks=plan_looks(len(seeds), goal.seed_budget), has_controls=True)
    return replace(blank, seeds=seeds, looks=(len(seeds),))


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
    seeds = tuple(run.seed for run in borrowed)
    return replace(attempt, settings=parent.progress.settings, seeds=seeds, looks=(len(seeds),), runs=borrowed, go=go)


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
        return ending.stage in ("evaluate", "compare", "confirm")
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
    controls = tuple(run for run in previous.controls if evaluations_count and run.name in experiment.episodes)
    return replace(
        attempt,
        checkpoint=previous.checkpoint,
        checkpoints=previous.checkpoints,
        audit=previous.audit,
        smoke=smoke,
        go=go,
        runs=full_runs,
        controls=controls,
        control_of=previous.control_of,
        confirmations=previous.confirmations if full_runs == previous.runs else (),
    )


def _prepare_fresh_start(
    state: GoalState, experiment: Experiment, attempt: ExperimentProgress, call: Call
) -> ExperimentProgress:
    """Refuse what cannot start, and take the snapshot now: the caller may edit the code once exp_run returns."""
    checkpoints = _parent_checkpoints(state, experiment, Runs(call))
    checkpoint = checkpoints[0] if checkpoints else None
    workspace = Workspace(state.ledger, state.goal, call)
    workspace.verified_eval_script()
    workspace.runs.check(workspace.start_request(attempt.settings, checkpoint=checkpoint))
    if workspace.folder:
        snapshot.capture(state, experiment, workspace.folder, workspace.files())
    return replace(attempt, checkpoint=checkpoint, checkpoints=checkpoints)


def _parent_checkpoints(state: GoalState, experiment: Experiment, runs: Runs) -> tuple[str, ...]:
    """The last checkpoint of each of the parent's seeds, for an experiment that continues from them."""
    if experiment.proposal.start == "scratch":
        return ()
    parent = state.parent_of(experiment)
    if not (parent and parent.full_runs) or parent.is_running:
        message = f"the parent of {experiment.id} has no finished run to start from"
        raise WrongStateError(message, "Wait for the parent to end, then call exp_run again.")
    return tuple(str(runs.checkpoint_file(runs.find(run.name))) for run in parent.full_runs)
