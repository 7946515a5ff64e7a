"""Finds a checkpoint's file from what a user calls it."""

import os
from pathlib import Path

from dex_isaac_mcp.errors import NotFoundError, WorkbenchError, choices_hint, short_repr
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.train.host.metrics.history import History, read_history
from dex_isaac_mcp.train.host.runs import lineage
from dex_isaac_mcp.train.host.runs.integrity import require_intact
from dex_isaac_mcp.train.host.runs.layouts import Checkpoint
from dex_isaac_mcp.train.host.runs.store import Run, Store
from dex_isaac_mcp.train.host.trainers.libraries import SKRL

MEANS_LAST = (None, "last", "latest")

_FINAL_STEMS = ("model", "final", "last", "latest")
_SAME_TIME_SECONDS = 2


def checkpoint_of(run: Run, wanted: str | None, store: Store) -> Path:
    """Find a checkpoint of a run, and refuse it if the file is damaged.

    Args:
        wanted: Its file name, its step, its name in live_checkpoint, its path, `best`, or `last`, which None means too.
            `last` and `best` skip the checkpoints that a rollback undid, unless there is no other.
    """
    path = _locate(run, wanted, store)
    require_intact(path)
    return path


def find_checkpoint(wanted: str, store: Store) -> tuple[Path, Run | None]:
    """Find a checkpoint given as a file, a run's name or RUN/NAME; and its run, if train_start began that."""
    path = store.on_host(wanted)
    if os.path.isfile(path):  # noqa: PTH113 (Path's raises on a long name)
        require_intact(path)
        return path, next((run for run in store.all() if run.folder and run.log_dir in path.parents), None)
    parent, _, last_part = wanted.rpartition("/")
    for run_name, checkpoint_name in ((wanted, None), (parent, last_part)):
        try:
            run = store.find(run_name)
        except WorkbenchError:
            continue
        if run_name and run.log_dir != store.logs:
            return checkpoint_of(run, checkpoint_name, store), run if run.folder else None
    hint = "Give a file that train_checkpoints lists, or the name of a run."
    raise NotFoundError(f"the checkpoint {short_repr(wanted, 200)} does not exist", hint)


def _locate(run: Run, wanted: str | None, store: Store) -> Path:
    checkpoints = run.checkpoints()
    history = read_history(run, store.settings.cache) if run.session_folder() else History()
    if wanted in MEANS_LAST and checkpoints:
        return _last(run, checkpoints, history)
    # skrl's own best checkpoint may be from iterations that were undone, so its rule is applied again without them.
    has_skrl_best = any(checkpoint.path.stem == SKRL.best_stem for checkpoint in checkpoints)
    if wanted == "best" and has_skrl_best and history.undone:
        best = lineage.best_by_reward(checkpoints, history, skip_undone=True)
        if best:
            return best
    for checkpoint in checkpoints:
        names = (checkpoint.path.name, checkpoint.path.stem, str(checkpoint.step))
        if wanted in names or (wanted == "best" and _is_best(checkpoint)):
            return checkpoint.path
    if wanted:
        for session in run.session_folders():
            if saved := mailbox.checkpoints(session).get(wanted):
                return session / mailbox.CHECKPOINTS / wanted / str(saved["file"])
        if os.path.isfile(store.on_host(wanted)):  # noqa: PTH113 (Path's raises on a long name)
            return store.on_host(wanted)
    raise _no_such_checkpoint(run, str(wanted), checkpoints)


def _last(run: Run, checkpoints: list[Checkpoint], history: History) -> Path:
    undone = lineage.undone_checkpoints(run, history)
    candidates = [checkpoint for checkpoint in checkpoints if checkpoint.path not in undone] or checkpoints
    metric_files = run.metric_files()
    if len({path.parent for path in metric_files}) < len(metric_files):
        # A restart in the same folder may count from 0 again, so that the highest step is an old one.
        has_steps = candidates[-1].step is not None
        newest = max(checkpoint.time for checkpoint in candidates if checkpoint.step is not None or not has_steps)
        candidates = [checkpoint for checkpoint in candidates if checkpoint.time > newest - _SAME_TIME_SECONDS]
    finals = [checkpoint for checkpoint in candidates if checkpoint.path.stem in _FINAL_STEMS]
    return finals[0].path if finals else candidates[-1].path


def _is_best(checkpoint: Checkpoint) -> bool:
    if checkpoint.step is not None:
        return False
    return checkpoint.library.is_best(checkpoint.path) if checkpoint.library else "best" in checkpoint.path.stem


def _no_such_checkpoint(run: Run, wanted: str, checkpoints: list[Checkpoint]) -> NotFoundError:
    if not checkpoints:
        hint = "Checkpoints are looked for as .pt, .pth, .ckpt and .safetensors files, in its log_dir and in "
        return NotFoundError(f"the run {run.name} has no checkpoint", hint + "log_dir/checkpoints.")
    hint = choices_hint(wanted, [checkpoint.path.name for checkpoint in reversed(checkpoints)], "run's checkpoints")
    library = checkpoints[-1].library
    if wanted.isdecimal() and library and library.step_advice:
        hint += f" {library.step_advice}"
    return NotFoundError(f"the run {run.name} has no checkpoint {short_repr(wanted)}", hint)
