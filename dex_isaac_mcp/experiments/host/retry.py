"""What an experiment's next try begins with: a new snapshot, or what is left of the last try."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, WrongStateError, join_names
from dex_isaac_mcp.experiments.host.monitor import stop_runs
from dex_isaac_mcp.experiments.host.record import snapshot
from dex_isaac_mcp.experiments.host.record.capture import capture
from dex_isaac_mcp.experiments.host.record.changes import unplaced
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState, is_same_test
from dex_isaac_mcp.experiments.host.record.ledger import DRIVER, MANIFEST, PARAMETERS, read, signed, write
from dex_isaac_mcp.experiments.host.record.records import Experiment, Progress, Training
from dex_isaac_mcp.experiments.host.workspace import Workspace
from dex_isaac_mcp.experiments.tools.loop import Run
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.train.host import follow, start
from dex_isaac_mcp.train.host.runs.checkpoints import checkpoint_of
from dex_isaac_mcp.train.host.runs.store import Store
from dex_isaac_mcp.train.host.trainers.profiles import BUILT_IN_SEED


def blank(board: GoalState, experiment: Experiment) -> Progress:
    """Under the goal as it is now."""
    settings = board.settings_from(board.parent_of(experiment), experiment.proposal.changes)
    return Progress(**signed(), revision=len(board.revisions), settings=settings, seeds=())


def next_try(command: Run, board: GoalState, experiment: Experiment, call: Call) -> Progress:
    """Seeds can be added, and never dropped: one may have done badly."""
    earlier, ending = experiment.progress or blank(board, experiment), experiment.ending
    seeds = tuple(dict.fromkeys(command.seeds)) or earlier.seeds or (BUILT_IN_SEED,)
    if dropped := [str(each.seed) for each in earlier.runs if each.seed not in seeds]:
        raise BadArgumentError(f"{experiment.id} has begun the seed {join_names(dropped)}", "Seeds can only be added.")
    setbacks = (*earlier.setbacks, *([ending] if ending and ending.why else ()))[-100:]
    new = replace(blank(board, experiment), seeds=seeds, setbacks=setbacks)
    if experiment.proposal.start == "evaluate":
        return _borrowed(command, board, experiment, new, call)
    if not _can_go_on(board, experiment, new, call):
        new = _prepared(board, experiment, new, call)
        stop_runs(earlier.unevaluated, call)
        return new
    then = board.goal_of(experiment)
    is_fit = is_same_test(then, board.goal) and then.episodes >= board.goal.episodes

    def kept(trainings: tuple[Training, ...]) -> tuple[Training, ...]:
        valid = [
            each if is_fit and each.name in experiment.episodes else replace(each, digest=None) for each in trainings
        ]
        return tuple(each for each in valid if _is_spared(each, call))

    smoke = earlier.smoke if earlier.go else next(iter(kept((earlier.smoke,) if earlier.smoke else ())), None)
    go = f"The No-Go was overruled: {command.despite}"[:1000] if command.despite else earlier.go
    return replace(new, checkpoint=earlier.checkpoint, audit=earlier.audit, smoke=smoke, go=go, runs=kept(earlier.runs))


def _borrowed(command: Run, board: GoalState, experiment: Experiment, new: Progress, call: Call) -> Progress:
    """The parent's runs and code, to be evaluated on this experiment's own episodes."""
    ledger, parent = board.ledger, board.parent_of(experiment)
    if command.seeds or not (parent and (theirs := parent.progress)):
        raise BadArgumentError(f"{experiment.id} only evaluates its parent's runs again", "Leave `seeds` out.")
    Workspace(ledger, board.goal, call).eval_script()
    for each in theirs.runs:
        checkpoint_of(Store(call.settings).find(each.name), None, Store(call.settings))
    if parent.code:
        ledger.save(experiment.number, replace(parent.code, edited=()))
    for name in (MANIFEST, PARAMETERS):
        if values := read(ledger.folder_of(parent.number) / name):
            write(ledger.folder_of(experiment.number) / name, values)
    runs = tuple(
        Training.of(each.name, each.seed, experiment.number, place) for place, each in enumerate(theirs.runs, 1)
    )
    return replace(new, settings=theirs.settings, seeds=theirs.seeds, runs=runs, go="Nothing is trained.")


def _can_go_on(board: GoalState, experiment: Experiment, new: Progress, call: Call) -> bool:
    """Not with other settings; nor after a crash, once the code has been mended."""
    ledger, earlier, ending, code = board.ledger, experiment.progress, experiment.ending, experiment.code
    then = board.goal_of(experiment)
    if not (earlier and (ledger.work_of(experiment.number, experiment.proposal) / DRIVER).exists()):
        return False
    if (then.task, then.code, unplaced(earlier.settings)) != (board.goal.task, board.goal.code, unplaced(new.settings)):
        return False
    if code and not (ledger.settings.logs / code.snapshot).is_dir():
        return False
    if not (ending and ending.cause in ("crash", "unmeasured")):
        return True
    if not (place := Workspace(ledger, board.goal, call)).folder:
        return ending.stage == "evaluate"
    edited = snapshot.edited(ledger.manifest(experiment.number), place.manifest())
    return {place.folder / name for name in edited} <= {Path(place.eval_script() or "")}


def _is_spared(training: Training, call: Call) -> bool:
    with suppress(NotFoundError):
        standing = None if training.digest else follow.look(training.name, Context(call))[2]
        return not standing or standing.is_alive or standing.has_finished
    return False


def _prepared(board: GoalState, experiment: Experiment, progress: Progress, call: Call) -> Progress:
    """Refuses what cannot start, and takes the snapshot now: the caller may edit the code once this returns."""
    checkpoint, place = _checkpoint(board, experiment, call), Workspace(board.ledger, board.goal, call)
    place.eval_script()
    start.check(place.start_of(progress.settings, checkpoint=checkpoint), place.call)
    if place.folder:
        capture(board, experiment, place.folder, place.files())
    return replace(progress, checkpoint=checkpoint)


def _checkpoint(board: GoalState, experiment: Experiment, call: Call) -> str | None:
    """The last of the parent's first seed."""
    parent, store = board.parent_of(experiment), Store(call.settings)
    if experiment.proposal.start == "scratch":
        return None
    if not (parent and parent.progress and parent.progress.runs) or parent.is_running:
        raise WrongStateError(f"the parent of {experiment.id} has no finished run to start from", "Wait for that one.")
    return str(checkpoint_of(store.find(parent.progress.runs[0].name), None, store))
