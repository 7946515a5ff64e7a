"""Where a checkpoint lies in a steered run: whether a rollback undid it, and which live changes it was trained with."""

from bisect import bisect_left
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.protocol.mailbox import Record
from dex_isaac_mcp.train.host.metrics.history import History
from dex_isaac_mcp.train.host.runs import rollbacks
from dex_isaac_mcp.train.host.runs.layouts import Checkpoint
from dex_isaac_mcp.train.host.runs.rollbacks import Stretch
from dex_isaac_mcp.train.host.runs.store import Run

SKRL_BEST = "best_agent"


class LiveChanges(NamedTuple):
    """`is_exact` is false where only those that the run ended with are known."""

    values: dict[str, Any]
    is_exact: bool


def undone_checkpoints(run: Run, history: History) -> set[Path]:
    """The files with weights that a rollback threw away, among the trainer's own and those of live_checkpoint."""
    if not history.undone or not (session := rollbacks.session_of(run)):
        return set()
    rows = run.checkpoints()
    undone = {row.path for row in rows if any(_lies_in(stretch, row, run) for stretch in history.undone)}
    if best_logged(rows, history) in undone:
        undone |= {row.path for row in rows if row.path.stem == SKRL_BEST}
    saved = mailbox.checkpoints(session)
    return undone | {session / mailbox.CHECKPOINTS / name / saved[name]["file"] for name in undone_saves(session)}


def undone_saves(session: Path) -> list[str]:
    """The names of those of live_checkpoint's that a rollback threw away."""
    stretches = rollbacks.undone(rollbacks.events_of(session))
    return [
        name
        for name, saved in mailbox.checkpoints(session).items()
        for each in stretches
        if each.iterations[0] < saved["iteration"] <= each.iterations[1] and saved["time"] < each.time
    ]


def best_logged(rows: Sequence[Checkpoint], history: History, only_kept: bool = False) -> Path | None:
    """By skrl's own rule: the numbered checkpoint at which the logged reward was highest."""
    if not (tag := history.reward_tag()):
        return None
    logged, rewards = history.logged(tag).finite(), {}
    counted = set((history.series(tag) if only_kept else logged).steps)
    for row in rows:
        place = len(logged) if row.step is None else bisect_left(logged.steps, row.step)
        if place < len(logged) and logged.steps[place] in counted:
            rewards[row.path] = logged.values[place]
    return max(rewards, key=rewards.__getitem__, default=None)


def live_changes(run: Run, checkpoint: Path) -> LiveChanges:
    """The knobs that had been set when that checkpoint was trained."""
    if saved := mailbox.read(checkpoint.with_name(mailbox.CHECKPOINT)):
        return LiveChanges(saved.get("changed", {}), True)
    row = next((row for row in run.checkpoints() if row.path == checkpoint), None)
    if not (row and (session := rollbacks.session_of(run))):
        return LiveChanges({}, True)
    changes = [event for event in rollbacks.events_of(session) if event["kind"] in mailbox.CHANGES]
    if row.step is None or not all("step" in event for event in changes):
        return LiveChanges(run.steering().get("changed", {}), False)
    earlier = [event for event in changes if _precedes(event, row, run)]
    return LiveChanges(earlier[-1]["changed"] if earlier else {}, True)


def _precedes(change: Record, row: Checkpoint, run: Run) -> bool:
    """Nothing has been trained with a change that is made at the checkpoint's own step."""
    if change["step"] == row.step:
        return change["kind"] == "rollback" and not _was_saved_before(change["time"], row, run)
    return bool(change["step"] < row.step)


def _lies_in(stretch: Stretch, row: Checkpoint, run: Run) -> bool:
    if not stretch.steps or row.step is None:
        return False
    after, until = stretch.steps
    return after < row.step < until or (row.step == until and _was_saved_before(stretch.time, row, run))


def _was_saved_before(time: float, row: Checkpoint, run: Run) -> bool:
    """Of a rollback at the checkpoint's own step. Only skrl's own trainer saves before the session has its turn."""
    return row.library == "skrl" and run.record.get("profile") != "builtin" and row.time < time
