"""Places a checkpoint in a steered run: whether a rollback undid it, and which live changes it was trained with."""

from bisect import bisect_left
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.protocol.mailbox import Record
from dex_isaac_mcp.train.host.metrics.history import History
from dex_isaac_mcp.train.host.runs import rollbacks
from dex_isaac_mcp.train.host.runs.layouts import Checkpoint
from dex_isaac_mcp.train.host.runs.rollbacks import UndoneSpan
from dex_isaac_mcp.train.host.runs.store import Run
from dex_isaac_mcp.train.host.trainers.libraries import SKRL


class LiveChanges(NamedTuple):
    """The values of knobs that were changed. `is_exact` is false where only those at the run's end are known."""

    values: dict[str, Any]
    is_exact: bool


def undone_checkpoints(run: Run, history: History) -> set[Path]:
    """Find the files whose weights a rollback threw away, among the trainer's own and those of live_checkpoint."""
    session = run.session_folder() if history.undone else None
    if not session:
        return set()
    checkpoints = run.checkpoints()
    undone = set()
    for checkpoint in checkpoints:
        if any(_lies_in(span, checkpoint, run) for span in history.undone):
            undone.add(checkpoint.path)
    if best_by_reward(checkpoints, history) in undone:
        undone |= {checkpoint.path for checkpoint in checkpoints if checkpoint.path.stem == SKRL.best_stem}
    saved = mailbox.checkpoints(session)
    return undone | {session / mailbox.CHECKPOINTS / name / saved[name]["file"] for name in undone_saves(session)}


def undone_saves(session: Path) -> list[str]:
    """Name the checkpoints of live_checkpoint that a rollback threw away."""
    spans = rollbacks.undone_spans(rollbacks.events_of(session))
    names = []
    for name, saved in mailbox.checkpoints(session).items():
        for span in spans:
            after, until = span.iterations
            if after < saved["iteration"] <= until and saved["time"] < span.time:
                names.append(name)
    return names


def best_by_reward(checkpoints: Sequence[Checkpoint], history: History, skip_undone: bool = False) -> Path | None:
    """Find the numbered checkpoint at which the logged reward was highest, which is skrl's own rule for its best."""
    tag = history.reward_tag()
    if not tag:
        return None
    logged = history.logged(tag).finite()
    counted_steps = set(history.series(tag).steps if skip_undone else logged.steps)
    rewards = {}
    for checkpoint in checkpoints:
        if checkpoint.step is None:
            continue
        index = bisect_left(logged.steps, checkpoint.step)
        if index < len(logged) and logged.steps[index] in counted_steps:
            rewards[checkpoint.path] = logged.values[index]
    return max(rewards, key=lambda path: rewards[path], default=None)


def live_changes(run: Run, path: Path) -> LiveChanges:
    """Find the knobs that had been changed when the checkpoint at `path` was trained."""
    if saved := mailbox.read(path.with_name(mailbox.CHECKPOINT)):
        return LiveChanges(saved.get("changed", {}), is_exact=True)
    checkpoint = next((checkpoint for checkpoint in run.checkpoints() if checkpoint.path == path), None)
    session = run.session_folder()
    if not (checkpoint and session):
        return LiveChanges({}, is_exact=True)
    changes = [event for event in rollbacks.events_of(session) if event["kind"] in mailbox.CHANGES]
    if checkpoint.step is None or not all("step" in event for event in changes):
        return LiveChanges(run.steering().get("changed", {}), is_exact=False)
    earlier = [event for event in changes if _precedes(event, checkpoint, run)]
    return LiveChanges(earlier[-1]["changed"] if earlier else {}, is_exact=True)


def _precedes(change: Record, checkpoint: Checkpoint, run: Run) -> bool:
    """Nothing has been trained with a change made at the checkpoint's own step, but a rollback replaces the weights."""
    if change["step"] == checkpoint.step:
        return change["kind"] == "rollback" and not _was_saved_before(change["time"], checkpoint, run)
    return bool(change["step"] < checkpoint.step)


def _lies_in(span: UndoneSpan, checkpoint: Checkpoint, run: Run) -> bool:
    if not span.steps or checkpoint.step is None:
        return False
    after, until = span.steps
    if checkpoint.step == until:
        return _was_saved_before(span.time, checkpoint, run)
    return after < checkpoint.step < until


def _was_saved_before(rollback_time: float, checkpoint: Checkpoint, run: Run) -> bool:
    """Whether a checkpoint was saved before a rollback at its own step."""
    library = checkpoint.library
    saves_first = library is not None and library.saves_before_session and run.trainer.uses_library_loop
    return saves_first and checkpoint.time < rollback_time
