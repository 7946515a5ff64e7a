"""The stages after Go: an experiment's seeds, more of them while its verdict is open, and its confirmation."""

import math
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

from dex_isaac_mcp.experiments.host.attempt import Attempt
from dex_isaac_mcp.experiments.host.record import confirmation
from dex_isaac_mcp.experiments.host.record.evidence import FEWEST_SEEDS, next_seeds
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.ledger import confirmation_name, digest_of
from dex_isaac_mcp.experiments.host.record.records import CONFIRMATION_SLOT, CONTROL_SLOT, Experiment, ExperimentRun
from dex_isaac_mcp.experiments.host.training_runs import ExperimentAborted, check_stop_if, follow_run
from dex_isaac_mcp.experiments.host.training_setup import TrainingSetup
from dex_isaac_mcp.limits import EPISODES
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.train.host.monitoring import RunSnapshot

T = TypeVar("T")


def train_until_decided(attempt: Attempt) -> None:
    """Train and evaluate the seeds of each look in turn, until the verdict is no longer open or the budget is spent."""

    def evaluate(run: ExperimentRun) -> None:
        attempt.record_run(attempt.evaluate(attempt.setup, run, attempt.goal.episodes))

    while True:
        _train_seeds(attempt)
        attempt.record(stage="evaluate")
        _side_by_side(attempt.setup, evaluate, (run for run in attempt.progress.runs if not run.digest))
        seeds, looks = attempt.progress.seeds, attempt.progress.looks
        if not attempt.progress.has_controls:
            return
        if not _train_controls(attempt, _state_once_ancestors_end(attempt)):
            return
        state = GoalState.if_ended(attempt.ledger, attempt.number)
        if len(seeds) >= looks[-1] or not state.decision(state.experiments[attempt.number]).is_open:
            return
        wanted = next(look for look in looks if look > len(seeds))
        attempt.record(seeds=(*seeds, *next_seeds(seeds, wanted - len(seeds))))


def confirm_best_policy(attempt: Attempt) -> None:
    """Play fresh episodes with one policy that passes the goal, until they confirm it or cannot."""
    attempt.record(confirmations=tuple(run for run in attempt.progress.confirmations if run.digest))
    while len(done := attempt.progress.confirmations) < len(confirmation.STAGES):
        state = GoalState.if_ended(attempt.ledger, attempt.number)
        experiment = state.experiments[attempt.number]
        runs = [run for run in experiment.full_runs if not done or run.name == done[0].name]
        policies = [(run, policy) for run in runs if (policy := state.standing.policy_of(experiment, run))]
        chosen = confirmation.candidate(state.goal, (policy for _, policy in policies))
        if not chosen:
            return
        run = next(run for run, policy in policies if policy is chosen)
        fresh = ExperimentRun.create(run.name, run.seed, attempt.number, CONFIRMATION_SLOT)
        fresh = replace(fresh, evaluation_seed=fresh.evaluation_seed + len(done) * EPISODES)
        attempt.record(stage="confirm", confirmations=(*done, fresh))
        wanted = confirmation.episodes_wanted(state.goal, chosen)
        fresh = attempt.evaluate(attempt.setup, fresh, wanted, stored_as=confirmation_name(len(done)))
        attempt.record(confirmations=(*done, fresh))


def _side_by_side(setup: TrainingSetup, work: Callable[[T], None], items: Iterable[T]) -> None:
    """Do the work for each item, as many at once as the runner has room for. After a failure, no more is begun."""
    failed = threading.Event()

    def work_unless_failed(item: T) -> None:
        try:
            if not failed.is_set():
                work(item)
        except Exception:
            failed.set()
            raise

    if items := list(items):
        with ThreadPoolExecutor(min(setup.side_by_side, len(items))) as pool:
            list(pool.map(work_unless_failed, items))


def _train_seeds(attempt: Attempt) -> None:
    """Train each seed that has no evaluation. Unless `stop_if` holds for all of them, all train in full."""
    attempt.record(stage="train")
    evaluated = {run.seed for run in attempt.progress.runs if run.digest}
    seeds = [seed for seed in attempt.progress.seeds if seed not in evaluated]
    finished = set(evaluated)
    failures: dict[int, ExperimentAborted] = {}

    def watch(snapshot: RunSnapshot) -> None:
        if not finished:
            check_stop_if(attempt.stop_if, snapshot)

    def train(seed: int) -> None:
        run = next((run for run in attempt.progress.runs if run.seed == seed), None)
        if not run or seed in failures:
            index = attempt.progress.seeds.index(seed)
            run = attempt.new_run(f"s{seed}", seed, 1 + index)
            attempt.record_run(run)
            attempt.setup.start(run.name, seed, index)
        try:
            follow_run(run.name, attempt.call, watch)
        except ExperimentAborted as aborted:
            if not aborted.is_about_training:
                raise
            failures[seed] = aborted
        else:
            finished.add(seed)
            failures.pop(seed, None)

    _side_by_side(attempt.setup, train, seeds)
    if finished and all(failure.cause == "falsifier" for failure in failures.values()):
        _side_by_side(attempt.setup, train, sorted(failures))
    if failures:
        raise ending_of(attempt, failures, len(attempt.progress.seeds))


def ending_of(attempt: Attempt, failures: dict[int, ExperimentAborted], seeds: int) -> ExperimentAborted:
    """Record which of so many seeds diverged or met `stop_if`, and give the ending that they make."""
    attempt.record(failed_seeds=tuple(sorted(failures)))
    first = min((failures[seed] for seed in sorted(failures)), key=lambda failure: failure.cause != "nan")
    share = f" Training failed with {len(failures)} of {seeds} seeds." if seeds > 1 else ""
    return ExperimentAborted(first.cause, first.why + share)


def _state_once_ancestors_end(attempt: Attempt) -> GoalState:
    """Wait for any running ancestor that the experiment will be compared with."""
    context = Context(attempt.call, math.inf)
    while True:
        state = GoalState.if_ended(attempt.ledger, attempt.number)
        if not state.awaited_ancestor(state.experiments[attempt.number]):
            return state
        if attempt.progress.stage != "compare":
            attempt.record(stage="compare")
        context.pause("", "local")


def _train_controls(attempt: Attempt, state: GoalState) -> bool:
    """Give this experiment's reference as many seeds as it has. False if more of its own would be of no use.

    A control run is named after the reference, so that its other children train it only once between them. Each
    evaluates it on episodes of its own.
    """
    reference = state.reference(state.experiments[attempt.number])
    control_of = reference.number if reference else None
    kept = [run for run in attempt.progress.controls if run.digest and attempt.progress.control_of == control_of]
    attempt.record(control_of=control_of, controls=tuple(kept))  # One that is still training is adopted again.
    if not reference:
        return False
    taken = [run.seed for run in reference.full_runs]
    seeds = next_seeds(taken, len(attempt.progress.seeds) - len(taken))
    missing = [seed for seed in seeds if all(run.seed != seed for run in kept)]
    source = state.trained_by(reference)
    setup = _control_setup(attempt, source) if missing else None
    if not setup:
        return not missing or len(taken) >= FEWEST_SEEDS
    attempt.record(stage="compare")
    stem = f"{source.id}-{digest_of([source.proposal.token, state.training_key(source)])[:4]}"

    def train(seed: int, may_replace: bool = True) -> None:
        name = setup.adopt_or_start(f"{stem}-c{seed}", seed)
        run = ExperimentRun.create(name, seed, attempt.number, CONTROL_SLOT + seeds.index(seed))
        attempt.record_control(seed, run)
        try:
            follow_run(name, attempt.call)
        except ExperimentAborted as aborted:
            if aborted.cause == "stopped" and may_replace:  # It is shared, and another experiment was stopped.
                train(seed, may_replace=False)
                return
            if aborted.cause in ("infrastructure", "stopped"):
                raise
            attempt.record_control(seed, None)
            attempt.warn(f"A further seed of {source.id} is left out of the comparison. {aborted.why}")
        else:
            attempt.record_control(seed, attempt.evaluate(setup, run, attempt.goal.episodes))

    _side_by_side(setup, train, missing)
    return True


def _control_setup(attempt: Attempt, source: Experiment) -> TrainingSetup | None:
    """None, with a warning, where a further seed could not be trained as the experiment's own were."""
    obstacle = None
    if source.proposal.start != "scratch":
        obstacle = "it continued from earlier policies"
    elif source.code and not (attempt.ledger.settings.logs / source.code.snapshot).is_dir():
        obstacle = "the snapshot of its code is gone"
    elif attempt.goal.code and not source.code:
        obstacle = "it has no snapshot of its code"
    if obstacle or not source.progress:
        attempt.warn(f"No seeds were added to {source.id} for the comparison, because {obstacle}.")
        return None
    return TrainingSetup(attempt.workspace_of(source), attempt.goal, source.progress.settings)
