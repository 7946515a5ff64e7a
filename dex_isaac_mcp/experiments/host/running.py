"""exp_run: begins, retries, waits for or stops the process that drives an experiment."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path

from dex_isaac_mcp.core.files import file_lock
from dex_isaac_mcp.errors import BadArgumentError, StartError, WrongStateError
from dex_isaac_mcp.experiments.host.monitor import stop_runs
from dex_isaac_mcp.experiments.host.proposals import require_unstopped
from dex_isaac_mcp.experiments.host.record import journal, next_step
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.ledger import DRIVER, STARTING, Ledger, now, write
from dex_isaac_mcp.experiments.host.record.outcomes import outcome_of
from dex_isaac_mcp.experiments.host.record.records import Ending, Experiment, Progress
from dex_isaac_mcp.experiments.host.record.verdicts import OVERRULABLE
from dex_isaac_mcp.experiments.host.retry import blank, next_try
from dex_isaac_mcp.experiments.tools.loop import Run
from dex_isaac_mcp.experiments.tools.results import Ran
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.runners.base import Job
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.runners.local import LocalRunner
from dex_isaac_mcp.settings import LAUNCH
from dex_isaac_mcp.train.host.runs import output

ORDERS = "orders.json"


def run(command: Run, call: Call) -> Ran:
    ledger, number = Ledger.of_experiment(call.settings, command.id)
    with turn(ledger, number) as board:
        experiment = board.experiments[number]
        if command.stop:
            stop(board, experiment, call, "It was stopped on request.")
        elif _is_to_run(command, board, experiment):
            _begin(board, experiment, next_try(command, board, experiment, call), call)
    context = Context(call, command.wait)
    _wait_for(ledger, experiment, context)
    while (awaited := (board := journal.refresh(ledger)).awaited(board.experiments[number])) and _wait_for(
        ledger, awaited, context
    ):
        pass
    return ran(board, number)


def is_driven(ledger: Ledger, experiment: Experiment) -> bool:
    """Also after its ending, while its clip is made."""
    return LocalRunner().is_running(ledger.work_of(experiment.number, experiment.proposal) / DRIVER)


def ran(board: GoalState, number: int) -> Ran:
    return Ran(outcome_of(board, board.experiments[number]), next_step.due(board))


def locked(ledger: Ledger, number: int) -> AbstractContextManager[object]:
    """One caller at a time begins, stops or concludes an experiment."""
    return file_lock(ledger.folder_of(number) / ".lock")


@contextmanager
def turn(ledger: Ledger, number: int) -> Iterator[GoalState]:
    with locked(ledger, number):
        yield GoalState(ledger)


def stop(board: GoalState, experiment: Experiment, call: Call, why: str) -> None:
    """The driver goes first, so that it starts nothing more. One that has ended stays as it is."""
    ledger, number = board.ledger, experiment.number
    if experiment.is_running:
        LocalRunner().stop(ledger.work_of(number, experiment.proposal) / DRIVER, 5)
    progress = ledger.experiment(number).progress or blank(board, experiment)
    stop_runs(progress.unevaluated, call)
    if not progress.ending:
        ledger.save(number, replace(progress, ending=Ending(now(), progress.stage, "stopped", why)))


def _wait_for(ledger: Ledger, experiment: Experiment, context: Context) -> bool:
    """False once the time is up."""
    while (progress := (current := ledger.experiment(experiment.number)).progress) and (
        current.is_running or is_driven(ledger, current)
    ):
        if not context.pause(f"{experiment.id}: {'filming' if progress.ending else progress.stage}", "local"):
            return False
    return True


def _is_to_run(command: Run, board: GoalState, experiment: Experiment) -> bool:
    """Whoever comes to wait is told how it ended. They must not set off a retry, and never see the failure."""
    progress, ending, verdict = experiment.progress, experiment.ending, board.verdict(experiment)[0]
    adds_seeds = bool(progress and set(command.seeds) - set(progress.seeds))
    if command.despite is not None:
        if not (command.despite.strip() and ending and ending.cause in OVERRULABLE and not experiment.conclusion):
            hint = "`despite` takes a reason. It is for a smoke run that was worse, or failed or lacked a metric."
            raise BadArgumentError(f"{experiment.id} has no No-Go that this can overrule", hint)
    elif progress and not adds_seeds and (not verdict or (command.wait and ending)):
        return False
    elif experiment.conclusion or (progress and verdict != "interrupted"):
        hint = f"To repeat it, as with other seeds, propose no changes with parent={experiment.id}."
        raise WrongStateError(f"{experiment.id} has been run, and is {board.state(experiment)}", hint)
    require_unstopped(board)
    return True


def _begin(board: GoalState, experiment: Experiment, progress: Progress, call: Call) -> None:
    ledger, number = board.ledger, experiment.number
    work = ledger.work_of(number, experiment.proposal)
    folder, runner = work / DRIVER, LocalRunner()
    with file_lock(work / STARTING):
        runner.stop(folder, 5)  # The last one may still be filming.
        write(work / ORDERS, {"settings": call.settings.recorded(), "goal": ledger.name, "number": number})
        ledger.save(number, progress)
        command = (sys.executable, str(LAUNCH), "experiments.host.driver", str(work / ORDERS))
        runner.start(Job(folder, command, Path.cwd(), {}), lambda _: None)
        if not runner.is_running(folder) and not (folder / supervisor.EXIT).exists():
            raise StartError(
                "the experiment could not be started", "Try again.", output.tail(folder / supervisor.LOG, 15)
            )
