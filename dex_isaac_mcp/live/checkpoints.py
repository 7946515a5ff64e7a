"""Moments on disk. Each is a folder that appears whole or not at all."""

import os
import shutil
import time
from itertools import count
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
    did_you_mean,
    join_names,
    short_repr,
)
from dex_isaac_mcp.live.changes import ChangeLog, TrainingSnapshot
from dex_isaac_mcp.live.learners.base import Learner, digest
from dex_isaac_mcp.live.tools.steering import Saved
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.tasks.added_rewards import described

_STATE = "learner.state"


def learner_of(course: ChangeLog) -> Learner:
    if not course.learner:
        raise UnsupportedError("this run has no checkpoints", "Its script must call env.attach_runner(runner).")
    return course.learner


def save(course: ChangeLog, name: str | None) -> Saved:
    """The library's own file leaves out schedulers and the like, so there is one of ours beside it."""
    import torch

    learner, top = learner_of(course), course.scribe.folder / mailbox.CHECKPOINTS
    if name and (top / name).exists():
        raise BadArgumentError(f"there is a checkpoint named {short_repr(name)} already", "Choose another name.")
    names = (f"iteration_{course.iteration}" + f"-{n}" * (n > 1) for n in count(1))
    name = name or next(each for each in names if not (top / each).exists())
    moment, staged = course.moment(), top / f".{os.urandom(4).hex()}.tmp"
    try:
        staged.mkdir(parents=True)
        torch.save(moment.learner, staged / _STATE)
        file, weights = (learner.save(staged) or staged / _STATE).name, digest(moment.learner or {})
        rest = {key: getattr(moment, key) for key in ("iteration", "age", "changed", "kept", "stage", "step")}
        mailbox.write(
            staged / mailbox.CHECKPOINT, {"time": time.time(), "file": file, "weights": weights, **dump(rest)}
        )
        staged.rename(top / name)
    except Exception as error:
        shutil.rmtree(staged, ignore_errors=True)
        raise unsaved(error) from None
    return Saved(name, course.iteration, weights, str(Path(name, file)), stage=course.stage)


def load(course: ChangeLog, name: str | None) -> tuple[TrainingSnapshot, Saved]:
    import torch

    learner_of(course)
    known = mailbox.checkpoints(course.scribe.folder)
    for folder in course.scribe.folder.glob(f"{mailbox.CHECKPOINTS}/[!.]*/"):
        if folder.name not in known and name in (None, folder.name):  # With no name, it may be the one that is meant.
            raise BadFileError(
                f"{folder / mailbox.CHECKPOINT} is damaged", "Nothing was changed. Name another checkpoint."
            )
    if not known:
        raise NotFoundError("the run has no live checkpoint", "Save one first.")
    if (name := name or list(known)[-1]) not in known:
        raise NotFoundError(
            f"there is no checkpoint {short_repr(name)}", f"{did_you_mean(name, known)}It has: {join_names(known)}."
        )
    record, path = known[name], course.scribe.folder / mailbox.CHECKPOINTS / name / _STATE
    try:
        state = torch.load(path, weights_only=False)  # A scheduler's state is more than tensors.
        is_whole = digest(state) == record["weights"]
    except Exception:
        is_whole = False
    if not is_whole:
        raise BadFileError(f"{path} is damaged", "Nothing was changed. Choose another checkpoint.")
    changed = {key: tuple(value) if isinstance(value, list) else value for key, value in record["changed"].items()}
    moment = TrainingSnapshot(
        record["iteration"], record["age"], changed, record["kept"], record["stage"], state, record["step"]
    )
    return moment, Saved(name, moment.iteration, record["weights"], str(Path(name, record["file"])), stage=moment.stage)


def unsaved(error: Exception) -> WorkbenchError:
    message = f"the checkpoint was not saved: {described(error)}"
    if isinstance(error, OSError | RuntimeError):  # The second is torch's own word for a full disk.
        return SystemFaultError(message, "Check the free space. Training goes on.")
    return JobFailedError(message, "The learner's `save` raised that. Training goes on; a signal ends it unsaved.")
