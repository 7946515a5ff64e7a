"""The live changes and the curriculum that a resumed run takes over."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dex_isaac_mcp.config.curriculum import TERRAIN
from dex_isaac_mcp.errors import BadFileError, join_names
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.protocol.mailbox import Record
from dex_isaac_mcp.train.host.runs import rollbacks
from dex_isaac_mcp.train.host.runs.store import Run

_RATE, _IS_ADAPTIVE = "agent.learning_rate", "agent.adaptive_learning_rate"


def carried_steering(run: Run, checkpoint: Path, extra_args: Sequence[str]) -> tuple[Record, list[str]]:
    """What the new run's session begins by, and warnings of what that leaves out.

    The changes are those that stood at the run's end; or, for a live checkpoint, when that was saved. An override in
    `extra_args` replaces the changes to the knob of its name.
    """
    assert run.folder
    opening = _read(run.folder / mailbox.OPENING)
    if not (session := rollbacks.session_of(run)):
        return {key: value for key, value in opening.items() if key != "version"}, []
    status, moment = _read(session / mailbox.STATUS), _read(checkpoint.with_name(mailbox.CHECKPOINT))
    steps = moment["kept"] if moment else _read(session / mailbox.KEPT).get("interventions", [])
    if status.get("changed") and not (steps or moment):
        raise _unknown_changes(session / mailbox.KEPT, "missing")
    steps = [{**step, "iteration": 0} for step in steps]
    if not moment:
        steps += _adapted_rate(session, status)
    steps += _still_to_replay(opening, session, status, moment)
    overridden = {word.partition("=")[0].strip() for word in extra_args}
    steps = [kept for step in steps if (kept := _without(step, overridden))]
    curriculum, warnings = _curriculum(opening, session, status, moment)
    if extra_args and run.record["profile"] != "builtin" and (names := knobs_of(steps)):
        warnings.append(f"The live changes to {join_names(names)} are made after your extra_args, and win over them.")
    if not moment and _was_guarded(status):
        warnings.append(f"A guard had not yet judged the last live change of {run.name}. It is kept, with no guard.")
    return {**({"replay": steps} if steps else {}), **curriculum}, warnings


def knobs_of(steps: Sequence[Record]) -> Record:
    """The knobs that are changed before the first iteration, with the values that they end up with."""
    values: Record = {}
    for step in steps:
        if step["iteration"] == 0:
            values |= {_term_knob(step): step["weight"]} if "function" in step else step.get("knobs", {})
    return {name: value for name, value in values.items() if value is not None}


def _term_knob(step: Record) -> str:
    return f"reward.{step['function'].rpartition(':')[2]}.weight"


def _without(step: Record, names: set[str]) -> Record | None:
    if "knobs" not in step:
        return step
    knobs = {name: value for name, value in step["knobs"].items() if name not in names}
    return {**step, "knobs": knobs} if knobs else None


def _adapted_rate(session: Path, status: Record) -> list[Record]:
    """A schedule has moved the learning rate on from what it was set to."""
    values = {row["name"]: row["value"] for row in mailbox.read(session / mailbox.KNOBS).get("knobs", ())}
    if _RATE not in status.get("changed", ()) or _IS_ADAPTIVE not in values:
        return []
    return [{"iteration": 0, "why": "The resumed run had reached this rate.", "knobs": {_RATE: values[_RATE]}}]


def _still_to_replay(opening: Record, session: Path, status: Record, moment: Record) -> list[Record]:
    """A replay's times are in iterations that no rollback has undone."""
    if not opening.get("replay"):
        return []
    undone = sum(
        until - after for after, until in (each.iterations for each in rollbacks.undone(rollbacks.events_of(session)))
    )
    age = moment["age"] if moment else status.get("iteration", 0) - undone
    steps = opening["replay"]
    waiting = (
        [step for step in steps if step["iteration"] > age]
        if moment
        else steps[len(steps) - status.get("to_replay", 0) :]
    )
    return [{**step, "iteration": max(0, step["iteration"] - age)} for step in waiting]


def _curriculum(opening: Record, session: Path, status: Record, moment: Record) -> tuple[Record, list[str]]:
    if not ((ladder := status.get("curriculum")) and (stage := (moment or status).get("stage"))):
        return {}, []
    plan: Any = _read(session / mailbox.PLAN).get("plan") or opening.get("curriculum")
    names = ladder["stages"]
    if plan == TERRAIN:
        is_that_plan = all(name.startswith("level_") for name in names)
    else:
        is_that_plan = bool(plan) and [each["name"] for each in plan["stages"]] == names
    if not (is_that_plan and stage in names):
        return {}, [
            f"The run did not keep the curriculum that was loaded into it. The knobs are those of its stage {stage}, "
            "but there is no promotion until live_curriculum loads it again and goes to that stage."
        ]
    spent = 0 if moment else status["iteration"] - ladder["since"]
    return {"curriculum": plan, "stage": {"name": stage, "iterations": spent, "automatic": ladder["automatic"]}}, []


def _was_guarded(status: Record) -> bool:
    guard = status.get("guard", {})
    return bool(guard.get("outcome") == "watching" or "unjudged" in (guard.get("verdict") or ""))


def _read(path: Path) -> Record:
    """Empty only where there is no such file: going on without what a damaged one held would be another run."""
    if not (record := mailbox.read(path)) and path.exists():
        raise _unknown_changes(path, "damaged")
    mailbox.require_known(record, path)
    return record


def _unknown_changes(path: Path, fault: str) -> BadFileError:
    hint = "Give a task and `checkpoint` in place of `resume`, and make again the changes that live_events lists."
    return BadFileError(f"{path} is {fault}, so the run's live changes are not known", hint)
