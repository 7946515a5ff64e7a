"""From what a user calls a checkpoint to its file."""

import os
from pathlib import Path

from dex_isaac_mcp.errors import NotFoundError, WorkbenchError, did_you_mean, join_names, short_repr
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.train.host.metrics.history import History, read_history
from dex_isaac_mcp.train.host.runs import lineage
from dex_isaac_mcp.train.host.runs.integrity import require_intact
from dex_isaac_mcp.train.host.runs.rollbacks import session_of
from dex_isaac_mcp.train.host.runs.store import Run, Store

_FINAL = ("model", "final", "last", "latest")
_WHERE = "They are looked for as .pt, .pth, .ckpt and .safetensors files in its log_dir and in checkpoints/ there."


def checkpoint_of(run: Run, wanted: str | None, store: Store) -> Path:
    """By its name, its step, `best`, its name in live_checkpoint, or its path. By default the last.

    `last` and `best` pass over those that a rollback undid, unless there is no other.
    """
    rows = run.checkpoints()
    history = read_history(run, store.settings.cache) if session_of(run) else History()
    has_best = any(row.path.stem == lineage.SKRL_BEST for row in rows)
    if wanted == "best" and has_best and history.undone and (best := lineage.best_logged(rows, history, True)):
        return _usable(best)
    if wanted in (None, "last", "latest") and rows:
        undone = lineage.undone_checkpoints(run, history)
        rows = [row for row in rows if row.path not in undone] or rows
        if len({path.parent for path in run.metric_files()}) < len(run.metric_files()):
            # A restart in the same folder may count from 0 again, so that the highest step is an old one.
            newest = max(row.time for row in rows if row.step is not None or rows[-1].step is None)
            rows = [row for row in rows if row.time > newest - 2]
        return _usable(next((row.path for row in rows if row.path.stem in _FINAL), rows[-1].path))
    for row in rows:
        is_best = row.step is None and ("best" in row.path.stem or row.library == "rl_games")
        if wanted in (row.path.name, row.path.stem, str(row.step)) or (wanted == "best" and is_best):
            return _usable(row.path)
    for folder in run.session_folders():
        if saved := mailbox.checkpoints(folder).get(wanted or ""):
            return _usable(folder / mailbox.CHECKPOINTS / str(wanted) / saved["file"])
    if wanted and os.path.isfile(path := store.on_host(wanted)):  # noqa: PTH113 (Path's raises on a long name)
        return _usable(path)
    names = [row.path.name for row in reversed(rows)]
    if not names:
        raise NotFoundError(f"the run {run.name} has no checkpoint", _WHERE)
    hint = f"{did_you_mean(str(wanted), names)}It has: {join_names(names)}."
    if str(wanted).isdecimal() and rows[-1].library == "skrl":
        hint += " Those numbers count steps, and an iteration is agent.rollouts of them."
    raise NotFoundError(f"the run {run.name} has no checkpoint {short_repr(wanted)}", hint)


def find_checkpoint(wanted: str, store: Store) -> tuple[Path, Run | None]:
    """A file, a run's name, or RUN/NAME; and the run that it is from, where that is one of ours."""
    if os.path.isfile(path := store.on_host(wanted)):  # noqa: PTH113
        return _usable(path), next((run for run in store.all() if run.folder and run.log_dir in path.parents), None)
    run_name, _, name = wanted.rpartition("/")
    for address, inside in ((wanted, None), (run_name, name)):
        try:
            run = store.find(address)
        except WorkbenchError:
            continue
        if address and run.log_dir != store.logs:
            return checkpoint_of(run, inside, store), run if run.folder else None
    hint = "Give a file that train_checkpoints lists, or the name of a run."
    raise NotFoundError(f"the checkpoint {short_repr(wanted, 200)} does not exist", hint)


def _usable(path: Path) -> Path:
    require_intact(path)
    return path
