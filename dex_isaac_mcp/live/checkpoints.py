"""Saves a run's snapshots to disk, and loads them. Each checkpoint is a folder that appears whole or not at all."""

import os
import shutil
import time
from pathlib import Path

from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import (
    BadArgumentError,
    BadFileError,
    JobFailedError,
    NotFoundError,
    SystemFaultError,
    UnsupportedError,
    WorkbenchError,
    not_found,
    short_repr,
)
from dex_isaac_mcp.live.learners.base import Learner, LearnerState, digest
from dex_isaac_mcp.live.steered_run import SteeredRun, TrainingSnapshot
from dex_isaac_mcp.live.tools.steering import LiveCheckpoint
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.protocol.mailbox import Record
from dex_isaac_mcp.tasks.added_rewards import describe_error

_STATE_FILE = "learner.state"
_DAMAGED_HINT = "Nothing was changed. Give the name of another checkpoint."


def require_learner(run: SteeredRun) -> Learner:
    """Return the run's learner, without which there are no checkpoints."""
    if not run.learner:
        hint = "Its training script must call env.attach_runner(runner)."
        raise UnsupportedError("this run has no checkpoints, because no runner is attached", hint)
    return run.learner


def save(run: SteeredRun, name: str | None) -> LiveCheckpoint:
    """Save the run as it is now. Its `file` is relative to the session's checkpoint folder.

    The library's own file leaves out schedulers and the like, so the full state is saved in a second file beside it.
    """
    import torch

    learner = require_learner(run)
    parent = run.writer.folder / mailbox.CHECKPOINTS
    if name and (parent / name).exists():
        raise BadArgumentError(f"there is already a checkpoint named {short_repr(name)}", "Choose another name.")
    name = name or _unused_name(parent, f"iteration_{run.iteration}")
    snapshot = run.take_snapshot()
    staging = parent / f".{os.urandom(4).hex()}.tmp"
    try:
        staging.mkdir(parents=True)
        torch.save(snapshot.learner_state, staging / _STATE_FILE)
        record = {
            "file": (learner.save(staging) or staging / _STATE_FILE).name,
            "weights": digest(snapshot.learner_state or {}),
            **run.progress(),
            "age": snapshot.surviving_iterations,
            "changed": snapshot.changed,
            "kept": snapshot.interventions,
            "stage": snapshot.stage,
            "step": snapshot.logged_step,
        }
        mailbox.write(staging / mailbox.CHECKPOINT, {"time": time.time(), **dump(record)})
        staging.rename(parent / name)
    except Exception as error:
        shutil.rmtree(staging, ignore_errors=True)
        raise _not_saved_error(error) from None
    return _describe(name, record)


def save_final(run: SteeredRun) -> Path:
    """Save among the trainer's own checkpoints; or in the session's folder, if the trainer keeps none."""
    learner = require_learner(run)
    try:
        path = learner.save(None)
    except Exception as error:
        raise _not_saved_error(error) from None
    return path or run.writer.folder / mailbox.CHECKPOINTS / save(run, None).file


def load(run: SteeredRun, name: str | None) -> tuple[TrainingSnapshot, LiveCheckpoint]:
    """Read the checkpoint of that name, or else the latest, without restoring it."""
    require_learner(run)
    records = mailbox.checkpoints(run.writer.folder)
    for folder in run.writer.folder.glob(f"{mailbox.CHECKPOINTS}/[!.]*/"):
        if folder.name not in records and name in (None, folder.name):  # With no name, this one may be the latest.
            raise BadFileError(f"{folder / mailbox.CHECKPOINT} is damaged", _DAMAGED_HINT)
    if not records:
        raise NotFoundError("the run has no live checkpoint", "Save one first, with the action `save`.")
    name = name or list(records)[-1]
    if name not in records:
        raise not_found("checkpoint", name, records)
    record = records[name]
    state = _read_state(run.writer.folder / mailbox.CHECKPOINTS / name / _STATE_FILE, record)
    snapshot = TrainingSnapshot(
        iteration=record["iteration"],
        surviving_iterations=record["age"],
        changed={knob: tuple(value) if isinstance(value, list) else value for knob, value in record["changed"].items()},
        interventions=record["kept"],
        stage=record["stage"],
        learner_state=state,
        logged_step=record["step"],
    )
    return snapshot, _describe(name, record)


def _read_state(path: Path, record: Record) -> LearnerState:
    import torch

    try:
        state: LearnerState = torch.load(path, weights_only=False)  # A scheduler's state is more than tensors.
        is_intact = digest(state) == record["weights"]
    except Exception:
        is_intact = False
    if not is_intact:
        raise BadFileError(f"{path} is damaged", _DAMAGED_HINT)
    return state


def _describe(name: str, record: Record) -> LiveCheckpoint:
    return LiveCheckpoint(
        name=name,
        iteration=record["iteration"],
        env_steps=record.get("env_steps"),
        weights=record["weights"],
        file=str(Path(name, record["file"])),
        stage=record["stage"],
    )


def _unused_name(parent: Path, stem: str) -> str:
    name, number = stem, 1
    while (parent / name).exists():
        number += 1
        name = f"{stem}-{number}"
    return name


def _not_saved_error(error: Exception) -> WorkbenchError:
    message = f"the checkpoint was not saved: {describe_error(error)}"
    if isinstance(error, OSError | RuntimeError):  # torch reports a full disk as a RuntimeError.
        return SystemFaultError(message, "Check the free space on the run's disk. Training continues.")
    hint = "The learner's `save` method raised this error. Training continues; a signal ends it without saving."
    return JobFailedError(message, hint)
