"""The detached process that takes one experiment from its audit to its confirmation. Usage: driver ORDERS.json.

Each step is recorded before it is taken, so that if this process is killed, another can go on from the record.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.errors import JobFailedError, NotFoundError, UnsupportedError, to_workbench_error
from dex_isaac_mcp.experiments.host import detached, full_runs
from dex_isaac_mcp.experiments.host.analysis import analyse
from dex_isaac_mcp.experiments.host.attempt import Attempt
from dex_isaac_mcp.experiments.host.auditing import run_audit
from dex_isaac_mcp.experiments.host.record import journal, run_settings
from dex_isaac_mcp.experiments.host.record.differences import comparable_parameters
from dex_isaac_mcp.experiments.host.record.evidence import FEWEST_SEEDS
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState, is_same_test
from dex_isaac_mcp.experiments.host.record.ledger import CLIP, PARAMETERS, timestamp, write_versioned
from dex_isaac_mcp.experiments.host.record.records import Cause, Ending, ExperimentRun
from dex_isaac_mcp.experiments.host.record.scores import Evaluations
from dex_isaac_mcp.experiments.host.record.smoke import SMOKE_EPISODES, smoke_decision
from dex_isaac_mcp.experiments.host.training_runs import ExperimentAborted, check_stop_if, follow_run, storable
from dex_isaac_mcp.live.host.record import all_events
from dex_isaac_mcp.train.host.metrics.history import History
from dex_isaac_mcp.train.host.runs import sessions

_FILMED_CAUSES = ("evaluated", "worse", "guard", "falsifier")


def drive(attempt: Attempt) -> None:
    """Run the stages that are not done yet, record the experiment's ending, and then make its clip."""
    cause, why = _run_stages(attempt)
    progress = attempt.progress
    main_run = next(iter((*progress.confirmations, *progress.runs)), progress.smoke)
    if main_run:
        with _failure_as_warning(attempt, "analysis of its training"):
            _analyse(attempt, main_run)
    attempt.record(ending=Ending(timestamp(), progress.stage, cause, storable(why)))
    journal.refresh(attempt.ledger)
    if main_run and cause in _FILMED_CAUSES:
        clip = attempt.ledger.folder_of(attempt.number) / CLIP
        with _failure_as_warning(attempt, "clip"), atomic_write(clip) as partial_file:
            partial_file.write_bytes(attempt.setup.evaluator.film(main_run).read_bytes())


def _run_stages(attempt: Attempt) -> tuple[Cause, str]:
    try:
        if not attempt.progress.go:
            _audit(attempt)
            _smoke_stage(attempt)
        full_runs.train_until_decided(attempt)
        full_runs.confirm_best_policy(attempt)
    except Exception as caught:
        aborted = ExperimentAborted.of(caught)
        return aborted.cause, aborted.why
    return "evaluated", ""


def _audit(attempt: Attempt) -> None:
    """The audit only informs, and stops nothing: a baseline may be meant to show the reward's flaw."""
    progress, code = attempt.progress, attempt.experiment.code
    if progress.audit or progress.smoke:
        return
    workspace, code_digest = attempt.setup.workspace, code.digest if code else None
    try:
        audit = run_audit(attempt.ledger, attempt.goal, workspace, progress.settings, code_digest, math.inf)
    except JobFailedError as error:
        attempt.warn(error.message)
    else:
        attempt.record(audit=audit)


def _smoke_stage(attempt: Attempt) -> None:
    goal = attempt.goal
    iterations = run_settings.smoke_iterations(goal.settings, attempt.progress.settings)
    smoke = attempt.progress.smoke
    if not (smoke and smoke.digest):
        smoke = _train_smoke_run(attempt, iterations)
        _save_parameters(attempt, smoke.name)
        _check_stop_tag(attempt, attempt.runs.history(attempt.runs.find(smoke.name)), is_final=False)
        attempt.record(smoke=attempt.evaluate(attempt.setup, smoke, min(goal.episodes, SMOKE_EPISODES)))
    state = GoalState(attempt.ledger)
    own = [state.experiments[attempt.number].episodes[smoke.name]]
    reference = _smoke_reference(attempt, state, iterations)
    cause, why = smoke_decision(goal, attempt.experiment.proposal.expect, own, reference)
    if cause:
        raise ExperimentAborted(cause, why)
    attempt.record(go=storable(why))


def _train_smoke_run(attempt: Attempt, iterations: int) -> ExperimentRun:
    """Give a smoke run that finished. One that diverges or meets `stop_if` may be unlucky, so more seeds are tried."""
    seeds = attempt.progress.seeds[:FEWEST_SEEDS]
    failures = {}
    for index, seed in enumerate(seeds):
        smoke = attempt.progress.smoke
        attempt.record(stage="smoke")
        if not (smoke and smoke.seed == seed):
            smoke = attempt.new_run("smoke", seed, slot=0)
            attempt.record(smoke=smoke)
            attempt.setup.start(smoke.name, seed, index, max_iterations=iterations)
        try:
            follow_run(smoke.name, attempt.call, partial(check_stop_if, attempt.stop_if))
        except ExperimentAborted as aborted:
            if not aborted.is_about_training:
                raise
            failures[seed] = aborted
        else:
            return smoke
    raise full_runs.ending_of(attempt, failures, len(seeds))


def _smoke_reference(attempt: Attempt, state: GoalState, iterations: int) -> Evaluations | None:
    """What a smoke run is compared with: the policy that it starts from, or else the parent's own smoke run.

    A repeat is compared with nothing, because it is there to find out whether a run can do worse. Nor is a search's
    best trial, which has done well at full length already.
    """
    proposal = attempt.experiment.proposal
    parent = state.parent_of(attempt.experiment)
    if not (parent and parent.progress) or proposal.search:
        return None
    if proposal.start != "scratch":
        return (state.evaluations(parent, attempt.goal) or [])[:1]
    if not run_settings.training_settings(proposal.changes):
        return None
    parent_goal = state.goal_of(parent)
    parent_smoke = parent.progress.smoke
    is_comparable = (
        parent.proposal.start == "scratch"
        and is_same_test(parent_goal, attempt.goal)
        and run_settings.smoke_iterations(parent_goal.settings, parent.progress.settings) == iterations
    )
    if is_comparable and parent_smoke and parent_smoke.name in parent.episodes:
        return [parent.episodes[parent_smoke.name]]
    return None


def _save_parameters(attempt: Attempt, run_name: str) -> None:
    saved = attempt.runs.saved_parameters(attempt.runs.find(run_name))
    parameters = {key: attempt.setup.workspace.as_in_code_folder(value) for key, value in saved.items()}
    path = attempt.ledger.folder_of(attempt.number) / PARAMETERS
    write_versioned(path, {"parameters": comparable_parameters(parameters)})


def _analyse(attempt: Attempt, main_run: ExperimentRun) -> None:
    runs = attempt.runs
    history = runs.history(runs.find(main_run.name))
    events = []
    for run in attempt.progress.runs or [main_run]:
        events += all_events(sessions.of_run(runs.find(run.name), attempt.call.settings))
    episodes = attempt.ledger.experiment(attempt.number).episodes.get(main_run.name, [])
    attempt.record(analysis=analyse(main_run.name, history, episodes, events))
    _check_stop_tag(attempt, history, is_final=True)


def _check_stop_tag(attempt: Attempt, history: History, is_final: bool) -> None:
    """Warn if `stop_if` names a tag that the log lacks. Before the end it may yet come, unless it is misspelt."""
    if not attempt.stop_if:
        return
    tag = attempt.stop_if.test.metric
    try:
        history.tag(tag)
    except NotFoundError as error:
        if is_final or history.has_misspelt(tag):
            attempt.warn(f"`stop_if` could not be checked: {error}")


@contextmanager
def _failure_as_warning(attempt: Attempt, product: str) -> Iterator[None]:
    """For what the verdict does not depend on. What this run has no data or support for gets no warning."""
    try:
        yield
    except (NotFoundError, UnsupportedError):
        pass
    except Exception as error:
        attempt.warn(f"The experiment has no {product}: {to_workbench_error(error).message}")


if __name__ == "__main__":
    drive(Attempt(*detached.read_orders()))
