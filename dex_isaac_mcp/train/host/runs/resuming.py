"""Turns `resume=RUN` into the whole request that continues that run, with its live changes and its curriculum."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from dex_isaac_mcp.config.curriculum import TERRAIN
from dex_isaac_mcp.errors import BadArgumentError, BadFileError, WrongStateError, join_names
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.protocol.mailbox import Record
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.train.host.metrics.history import read_history
from dex_isaac_mcp.train.host.runs import layouts, rollbacks, state
from dex_isaac_mcp.train.host.runs.checkpoints import checkpoint_of
from dex_isaac_mcp.train.host.runs.lineage import undone_checkpoints
from dex_isaac_mcp.train.host.runs.saved_config import SavedConfig, read_saved_config
from dex_isaac_mcp.train.host.runs.store import RECORD, Run, Store
from dex_isaac_mcp.train.host.trainers.job_environment import recorded_environment
from dex_isaac_mcp.train.tools.runs import Resumed, Start

_INHERITED = ("num_envs", "seed", "runner", "processes", "nodes")
_ONLY_FOR_A_NEW_RUN = ("fine_tune", "robot", "replay", "curriculum")
_LEARNING_RATE = "agent.learning_rate"
_HAS_ADAPTIVE_RATE = "agent.adaptive_learning_rate"


class Resumption(NamedTuple):
    """How a new run continues an ended one.

    Attributes:
        request: With all that it left out filled in from the ended run.
        settings: Those that the ended run recorded.
        opening: The live changes and the curriculum that the new run's session is to begin with.
        steps_before: The steps that each env had taken by the checkpoint, in that run and in those that it resumed.
    """

    request: Start
    settings: Settings
    run: Run
    opening: Record
    steps_before: int
    warnings: list[str]

    def summary(self) -> Resumed:
        """Say what is taken over, for the result of train_start."""
        return Resumed(
            run_name=self.run.name,
            checkpoint=str(self.request.checkpoint),
            num_envs=self.request.num_envs,
            seed=self.request.seed,
            max_iterations=self.request.max_iterations,
            live_changes=_initial_knobs(self.opening.get("replay", ())),
            stage=self.opening.get("stage", {}).get("name"),
        )


class _SessionEnd(NamedTuple):
    """What an ended run's live session left behind.

    Attributes:
        opening: What the session began with.
        status: Its last status.
        save: The checkpoint.json of the live checkpoint that is resumed from. Empty for any other checkpoint.
    """

    folder: Path
    opening: Record
    status: Record
    save: Record


def prepare_resume(request: Start, store: Store) -> Resumption:
    """Fill in from the ended run all that the request leaves out. Refuse what would make it a different run."""
    run = _find_ended_run(str(request.resume), store)
    _require_same_run(request, run)
    checkpoint = _find_own_checkpoint(request, run, store)
    saved = read_saved_config(run.log_dir or checkpoint.parent)
    step = layouts.step_of(checkpoint)
    scale = run.trainer.step_scale(run, saved)
    done = scale.iterations_at(step) if scale and step is not None else None
    iterations = request.max_iterations
    warnings: list[str] = []
    if not iterations:
        iterations, warnings = _iterations_left(run, saved, done)
    opening, steering_warnings = carried_steering(run, checkpoint, request.extra_args)
    if not run.trainer.overrides_are_knobs and any("learning_rate" in word for word in request.extra_args):
        warnings.append(
            "The checkpoint brings its own learning rate, which may replace the one in your extra_args. "
            "Change it with live_set once the run has begun."
        )
    if run.session_folder() and checkpoint in undone_checkpoints(run, read_history(run, store.settings.cache)):
        warnings.append(
            f"A rollback undid the iterations that led to {checkpoint.name}. To resume from another checkpoint, give "
            "its name as `checkpoint`."
        )
    return Resumption(
        request=replace(_inherit(request, run, saved), checkpoint=str(checkpoint), max_iterations=iterations),
        settings=_recorded_settings(run, request.runner, store.settings),
        run=run,
        opening=opening,
        steps_before=run.record.get("env_steps", 0) + (done or 0) * (saved.rollouts or 0),
        warnings=warnings + steering_warnings,
    )


def carried_steering(run: Run, checkpoint: Path, extra_args: Sequence[str]) -> tuple[Record, list[str]]:
    """Give what the new run's live session is to begin with, and warnings of what that leaves out.

    The changes are those in force at the run's end; or, for a live checkpoint, when that was saved. An override in
    `extra_args` replaces the changes to the knob of its name.
    """
    assert run.folder
    opening = _read_intact(run.folder / mailbox.STEERING)
    session = run.session_folder()
    if not session:
        return {key: value for key, value in opening.items() if key != "version"}, []
    status = _read_intact(session / mailbox.STATUS)
    end = _SessionEnd(session, opening, status, save=_read_intact(checkpoint.with_name(mailbox.CHECKPOINT)))
    overridden = {word.partition("=")[0].strip() for word in extra_args}
    changes = _without_knobs([*_changes_in_force(end), *_changes_still_to_replay(end)], overridden)
    curriculum, warnings = _carried_curriculum(end)
    if extra_args and not run.trainer.overrides_are_knobs and (knobs := _initial_knobs(changes)):
        warnings.append(f"The live changes to {join_names(knobs)} are made after your extra_args, and win over them.")
    if not end.save and _has_unjudged_guard(status):
        warnings.append(
            f"A guard had not yet judged the last live change of {run.name}. The change is kept, without its guard."
        )
    replay = {"replay": changes} if changes else {}
    return {**replay, **curriculum}, warnings


def _find_ended_run(name: str, store: Store) -> Run:
    run = store.find(name)
    hint = f"Instead of `resume`, give its task and arguments, and checkpoint={run.name!r}."
    if not run.folder:
        raise WrongStateError(f"{run.name} was not started by train_start, so how it was started is not known", hint)
    if not all(key in run.record for key in ("task", "profile", "runner", "extra_args", "settings")):
        raise BadFileError(f"{run.folder / RECORD} is damaged, so how the run was started is not known", hint)
    if state.job_status(run.folder, store.settings).is_alive:
        hint = f"Stop it first. For a second run from its present weights, give a task and checkpoint={run.name!r}."
        raise WrongStateError(f"the run {run.name} has not ended", hint)
    return run


def _require_same_run(request: Start, run: Run) -> None:
    hint = f"For a new run from its weights, give checkpoint={run.name!r} in place of `resume`."
    if given := [f"`{name}`" for name in _ONLY_FOR_A_NEW_RUN if getattr(request, name)]:
        raise BadArgumentError(f"a run is resumed as it was, so {join_names(given)} cannot be given", hint)
    for name in ("task", "profile"):
        wanted = getattr(request, name)
        if wanted and wanted.casefold() != run.record[name].casefold():
            raise BadArgumentError(f"the {name} of the run {run.name} is {run.record[name]}, not {wanted}", hint)


def _find_own_checkpoint(request: Start, run: Run, store: Store) -> Path:
    wanted = request.checkpoint.removeprefix(f"{run.name}/") if request.checkpoint else None
    try:
        path = checkpoint_of(run, wanted, store)
    except BadFileError as error:
        error.hint += " Give the other checkpoint's name as `checkpoint`, together with `resume`."
        raise
    if not any(folder and path.resolve().is_relative_to(folder.resolve()) for folder in (run.folder, run.log_dir)):
        message = f"{path} is not a checkpoint of the run {run.name}"
        raise BadArgumentError(message, "Leave out `checkpoint` or `resume`.")
    return path


def _inherit(request: Start, run: Run, saved: SavedConfig) -> Start:
    """Fill in the arguments that the request leaves out. The device and sbatch_args belong to the run's own runner."""
    record = {**run.record, "num_envs": run.trainer.resumed_num_envs(run.record, saved)}
    names = list(_INHERITED)
    if request.runner in (None, record["runner"]):
        names.append("device")
        request = replace(request, sbatch_args=(*record.get("sbatch_args", ()), *request.sbatch_args))
    left_out: dict[str, Any] = {name: record.get(name) for name in names if getattr(request, name) is None}
    request = replace(request, **left_out)
    extra_args = (*record["extra_args"], *request.extra_args)
    return replace(request, task=record["task"], profile=record["profile"], extra_args=extra_args, resume=run.name)


def _recorded_settings(run: Run, runner: str | None, today: Settings) -> Settings:
    """Give the run's own Python, script and folders. Today's stand in for one that is gone, as on another machine."""
    settings = recorded_environment(run.record, runner, today).settings
    recorded = run.record["settings"]["train"]
    script = recorded["script"]
    if today.train.script and not all(map(os.path.isfile, run.record.get("files", ()))):
        script = today.train.script
    python = settings.python
    if python and not os.path.isfile(python):  # noqa: PTH113 (Path's raises where it may not look)
        python = today.python
    train = settings.train._replace(script=script, args=recorded["args"], run_name_arg=recorded["run_name_arg"])
    return replace(settings, python=python, train=train)


def _iterations_left(run: Run, saved: SavedConfig, done: int | None) -> tuple[int | None, list[str]]:
    """Give the iterations that the run had left; or else its full number, with a warning."""
    planned = saved.max_iterations or run.record.get("max_iterations")
    if planned is None or done is None:
        warning = (
            f"How many iterations {run.name} had left is not known, so this run does the full number again. "
            "Give max_iterations to change that."
        )
        return planned, [warning]
    if done >= planned:
        return planned, [f"{run.name} had done all its {planned} iterations, so this run does as many again."]
    return planned - done, []


def _changes_in_force(end: _SessionEnd) -> list[Record]:
    """List the changes that no rollback undid, to be made again before the first iteration."""
    if end.save:
        return [{**change, "iteration": 0} for change in end.save["kept"]]
    kept = _read_intact(end.folder / mailbox.INTERVENTIONS).get("interventions", [])
    if end.status.get("changed") and not kept:
        raise _unknown_changes(end.folder / mailbox.INTERVENTIONS, "missing")
    changes = [{**change, "iteration": 0} for change in kept]
    knobs = {row["name"]: row["value"] for row in mailbox.read(end.folder / mailbox.KNOBS).get("knobs", ())}
    if _LEARNING_RATE in end.status.get("changed", ()) and _HAS_ADAPTIVE_RATE in knobs:
        # A schedule has moved the learning rate on from the value that it was set to.
        why = "The resumed run had reached this rate."
        changes.append({"iteration": 0, "why": why, "knobs": {_LEARNING_RATE: knobs[_LEARNING_RATE]}})
    return changes


def _changes_still_to_replay(end: _SessionEnd) -> list[Record]:
    """List what was left of the run's own replay. Its times are in iterations that no rollback has undone."""
    replay = end.opening.get("replay")
    if not replay:
        return []
    if end.save:
        age = end.save["age"]
        waiting = [change for change in replay if change["iteration"] > age]
    else:
        spans = rollbacks.undone_spans(rollbacks.events_of(end.folder))
        age = end.status.get("iteration", 0) - sum(span.iterations[1] - span.iterations[0] for span in spans)
        waiting = replay[len(replay) - end.status.get("to_replay", 0) :]
    return [{**change, "iteration": max(0, change["iteration"] - age)} for change in waiting]


def _without_knobs(changes: list[Record], names: set[str]) -> list[Record]:
    kept = []
    for change in changes:
        if "knobs" not in change:
            kept.append(change)
        elif knobs := {name: value for name, value in change["knobs"].items() if name not in names}:
            kept.append({**change, "knobs": knobs})
    return kept


def _initial_knobs(changes: Sequence[Record]) -> Record:
    """Give the knobs that are changed before the first iteration, with the values that they end up with."""
    values: Record = {}
    for change in changes:
        if change["iteration"] != 0:
            continue
        if "function" in change:  # It adds a reward term, which is named after the function.
            values[f"reward.{change['function'].rpartition(':')[2]}.weight"] = change["weight"]
        else:
            values |= change.get("knobs", {})
    return {name: value for name, value in values.items() if value is not None}


def _carried_curriculum(end: _SessionEnd) -> tuple[Record, list[str]]:
    """Give the curriculum and its stage, as a session's opening holds them; or else a warning that it was not kept."""
    progress = end.status.get("curriculum")
    stage = (end.save or end.status).get("stage")
    if not (progress and stage):
        return {}, []
    curriculum: Any = _read_intact(end.folder / mailbox.CURRICULUM).get("plan") or end.opening.get("curriculum")
    names = progress["stages"]
    if curriculum == TERRAIN:
        was_in_use = all(name.startswith("level_") for name in names)
    else:
        was_in_use = bool(curriculum) and [entry["name"] for entry in curriculum["stages"]] == names
    if not (was_in_use and stage in names):
        warning = (
            "The resumed run did not keep the curriculum that was loaded into it. This run has the knobs of its stage "
            f"{stage}, but there is no promotion until live_curriculum loads it again and goes to that stage."
        )
        return {}, [warning]
    iterations = 0 if end.save else end.status["iteration"] - progress["since"]
    position = {"name": stage, "iterations": iterations, "automatic": progress["automatic"]}
    return {"curriculum": curriculum, "stage": position}, []


def _has_unjudged_guard(status: Record) -> bool:
    """Whether the last guard was still watching, could not decide, or was cut short by the run's end."""
    guard = status.get("guard", {})
    was_cut_short = guard.get("outcome") == "cancelled" and (guard.get("verdict") or "").startswith("The run ended")
    return was_cut_short or guard.get("outcome") in ("watching", "inconclusive")


def _read_intact(path: Path) -> Record:
    """Empty only where there is no such file. To go on without what a damaged one held would be a different run."""
    record = mailbox.read(path)
    if not record and path.exists():
        raise _unknown_changes(path, "damaged")
    mailbox.require_known(record, path)
    return record


def _unknown_changes(path: Path, fault: str) -> BadFileError:
    hint = "Give a task and `checkpoint` in place of `resume`, and make again the changes that live_events lists."
    return BadFileError(f"{path} is {fault}, so the run's live changes are not known", hint)
