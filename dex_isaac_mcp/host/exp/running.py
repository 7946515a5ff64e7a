"""exp_run: begins, retries, waits for or stops the process that drives an experiment."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from dex_isaac_mcp import limits
from dex_isaac_mcp.commands.exp.loop import Run
from dex_isaac_mcp.commands.exp.results import Ran
from dex_isaac_mcp.commands.train.runs import Stop
from dex_isaac_mcp.errors import BadArgumentError, LimitError, NotFoundError, StartError, WrongStateError
from dex_isaac_mcp.experiments import agenda, journal
from dex_isaac_mcp.experiments.board import Board
from dex_isaac_mcp.experiments.capture import capture
from dex_isaac_mcp.experiments.ledger import (
    DRIVER,
    STARTING,
    Ledger,
    holding,
    now,
    signed,
    write,
)
from dex_isaac_mcp.experiments.outcomes import outcome_of
from dex_isaac_mcp.experiments.records import Ending, Experiment, Progress, Training
from dex_isaac_mcp.experiments.verdicts import BY_CAUSE
from dex_isaac_mcp.host.call import Call
from dex_isaac_mcp.host.context import Context
from dex_isaac_mcp.host.exp.proposals import require_unstopped
from dex_isaac_mcp.host.exp.workplace import Workplace
from dex_isaac_mcp.host.train import follow, start
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.runners.base import Job, wait_until
from dex_isaac_mcp.runners.local import LocalRunner
from dex_isaac_mcp.settings import LAUNCH
from dex_isaac_mcp.training import output
from dex_isaac_mcp.training.checkpoints import checkpoint_of
from dex_isaac_mcp.training.profiles import BUILT_IN_SEED
from dex_isaac_mcp.training.store import Store

ORDERS = "orders.json"

_OVERRULABLE = ("worse", "guard")


def run(command: Run, call: Call) -> Ran:
    ledger, number = Ledger.of_experiment(call.settings, command.id)
    with turn(ledger, number) as board:
        experiment = board.experiments[number]
        if command.stop:
            stop(board, experiment, call, "It was stopped on request.")
        elif not experiment.is_running and _is_to_run(command, board, experiment):
            _begin(board, experiment, _next_try(command, board, experiment, call), call)
    context = Context(call, command.wait)
    while (experiment := ledger.experiment(number)).is_running and experiment.progress:
        if not context.pause(f"{experiment.id}: {experiment.progress.stage}", "local"):
            break
    return ran(journal.refresh(ledger), number)


def ran(board: Board, number: int) -> Ran:
    return Ran(outcome_of(board, board.experiments[number]), agenda.due(board))


@contextmanager
def turn(ledger: Ledger, number: int) -> Iterator[Board]:
    """One caller at a time begins, stops or concludes an experiment."""
    with holding(ledger.folder_of(number) / ".lock"):
        yield Board(ledger)


def stop(board: Board, experiment: Experiment, call: Call, why: str) -> None:
    """The driver goes first, so that it starts nothing more. One that has ended stays as it is."""
    ledger, number = board.ledger, experiment.number
    if experiment.is_running:
        LocalRunner().stop(ledger.work_of(number, experiment.proposal) / DRIVER, 5)
    progress = ledger.experiment(number).progress or _fresh(board, experiment, ())
    for training in filter(None, (progress.smoke, *progress.runs)):
        with suppress(NotFoundError):
            if not training.digest:
                follow.stop(Stop(run_name=training.name), call)
    if not progress.ending:
        ledger.save(number, replace(progress, ending=Ending(now(), progress.stage, "stopped", why)))


def _is_to_run(command: Run, board: Board, experiment: Experiment) -> bool:
    """One that has its verdict is refused, unless the caller only came to wait for it."""
    ending, verdict = experiment.ending, board.verdict(experiment)[0]
    if command.despite is not None:
        if not (command.despite.strip() and ending and ending.cause in _OVERRULABLE and not experiment.conclusion):
            hint = "`despite` takes a reason, after a smoke run that was worse or tripped a guard, and is unconcluded."
            raise BadArgumentError(f"{experiment.id} has no No-Go that this can overrule", hint)
    elif experiment.conclusion or (ending and BY_CAUSE.get(ending.cause) != "interrupted"):
        if command.wait and experiment.progress and set(command.seeds) <= set(experiment.progress.seeds):
            return False
        hint = f"exp_status has its result. To repeat it, propose no changes with parent={experiment.id}."
        raise WrongStateError(f"{experiment.id} has been run, and is {verdict}", hint)
    require_unstopped(board)
    return True


def _next_try(command: Run, board: Board, experiment: Experiment, call: Call) -> Progress:
    """What a fault of the machine has spared is kept. After a crash nothing is, since the code may have been mended."""
    earlier, ending = experiment.progress, experiment.ending
    setbacks = (*(earlier.setbacks if earlier else ()), *([ending] if ending else ()))[-100:]
    seeds = tuple(dict.fromkeys((*(earlier.seeds if earlier else ()), *command.seeds)))
    if len(seeds) > limits.SEEDS:
        raise LimitError(f"with its earlier ones, {experiment.id} would have over {limits.SEEDS} seeds", "Give fewer.")
    work = board.ledger.work_of(experiment.number, experiment.proposal)
    if not (earlier and (work / DRIVER).exists()) or (ending and ending.cause == "crash"):
        return _prepared(board, experiment, replace(_fresh(board, experiment, seeds), setbacks=setbacks), call)
    return replace(
        earlier,
        seeds=seeds,
        go=f"The No-Go was overruled: {command.despite}"[:1000] if command.despite else earlier.go,
        smoke=earlier.smoke if earlier.smoke and _is_spared(earlier.smoke, call) else None,
        runs=tuple(each for each in earlier.runs if _is_spared(each, call)),
        setbacks=setbacks,
        ending=None,
    )


def _fresh(board: Board, experiment: Experiment, seeds: tuple[int, ...]) -> Progress:
    settings = board.settings_from(board.parent_of(experiment), experiment.proposal.changes)
    seeds = tuple(dict.fromkeys(seeds)) or (BUILT_IN_SEED,)
    return Progress(**signed(), revision=len(board.revisions), settings=settings, seeds=seeds)


def _is_spared(training: Training, call: Call) -> bool:
    with suppress(NotFoundError):
        standing = None if training.digest else follow.look(training.name, Context(call))[2]
        return not standing or standing.is_alive or standing.has_finished
    return False


def _prepared(board: Board, experiment: Experiment, progress: Progress, call: Call) -> Progress:
    """Refuses what cannot start, and takes the snapshot now: the caller may edit the code once this returns."""
    checkpoint, place = _checkpoint(board, experiment, call), Workplace(board.ledger, board.goal, call)
    place.eval_script()
    start.check(place.start_of(progress.settings, checkpoint=checkpoint), place.call)
    if place.folder:
        capture(board, experiment, place.folder, place.files())
    return replace(progress, checkpoint=checkpoint)


def _begin(board: Board, experiment: Experiment, progress: Progress, call: Call) -> None:
    ledger, number = board.ledger, experiment.number
    work = ledger.work_of(number, experiment.proposal)
    folder, runner = work / DRIVER, LocalRunner()
    with holding(work / STARTING):
        wait_until(lambda: not runner.is_running(folder), 30)  # The last one wrote its ending just before it left.
        write(work / ORDERS, {"settings": call.settings.recorded(), "goal": ledger.name, "number": number})
        ledger.save(number, progress)
        command = (sys.executable, str(LAUNCH), "host.exp.driver", str(work / ORDERS))
        runner.start(Job(folder, command, Path.cwd(), {}), lambda _: None)
        if not runner.is_running(folder) and not (folder / supervisor.EXIT).exists():
            raise StartError(
                "the experiment could not be started", "Try again.", output.tail(folder / supervisor.LOG, 15)
            )


def _checkpoint(board: Board, experiment: Experiment, call: Call) -> str | None:
    """The last of the parent's first seed."""
    parent, store = board.parent_of(experiment), Store(call.settings)
    if experiment.proposal.start == "scratch":
        return None
    if not (parent and parent.progress and parent.progress.runs) or parent.is_running:
        raise WrongStateError(f"the parent of {experiment.id} has no finished run to start from", "Wait for that one.")
    return str(checkpoint_of(store.find(parent.progress.runs[0].name), None, store))
