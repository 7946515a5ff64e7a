"""Handles exp_run, which starts, retries, waits for or stops the process that drives an experiment."""

from dataclasses import replace
from functools import partial

from dex_isaac_mcp.errors import BadArgumentError, WrongStateError
from dex_isaac_mcp.experiments.host import detached
from dex_isaac_mcp.experiments.host.attempt_plan import blank_progress, next_attempt
from dex_isaac_mcp.experiments.host.proposals import require_not_stopped
from dex_isaac_mcp.experiments.host.record import journal
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.ledger import (
    Ledger,
    timestamp,
)
from dex_isaac_mcp.experiments.host.record.outcomes import result_of
from dex_isaac_mcp.experiments.host.record.records import Ending, Experiment
from dex_isaac_mcp.experiments.host.record.smoke import OVERRULABLE_CAUSES
from dex_isaac_mcp.experiments.host.training_runs import stop_runs
from dex_isaac_mcp.experiments.tools.loop import RunExperiment
from dex_isaac_mcp.experiments.tools.results import ExperimentResult
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.train.host.service import Runs


def run(command: RunExperiment, call: Call) -> ExperimentResult:
    """Start or stop an experiment if that is asked for. Then wait for it, and for the ancestor it is compared with."""
    ledger, number = Ledger.find_experiment(call.settings, command.id)
    with ledger.experiment_locked(number):
        state = GoalState(ledger)
        experiment = state.experiments[number]
        if command.stop:
            stop_experiment(state, experiment, call, "It was stopped on request.")
        elif _should_start(command, state, experiment):
            record_start = partial(ledger.save, number, next_attempt(command, state, experiment, call))
            work_folder = ledger.work_folder(number, experiment.proposal)
            detached.start_driver("experiments.host.driver", ledger, number, work_folder, record_start)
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
        detached.stop_driver(ledger.work_folder(experiment.number, experiment.proposal))
    progress = ledger.experiment(experiment.number).progress or blank_progress(state, experiment)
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
