"""Turns `resume=RUN` into the whole request that goes on with that run."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from dex_isaac_mcp.errors import BadArgumentError, BadFileError, WrongStateError, join_names
from dex_isaac_mcp.protocol.mailbox import Record
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.train.host.metrics.history import read_history
from dex_isaac_mcp.train.host.runs import layouts, output, state
from dex_isaac_mcp.train.host.runs.carried import carried_steering
from dex_isaac_mcp.train.host.runs.checkpoints import checkpoint_of
from dex_isaac_mcp.train.host.runs.lineage import undone_checkpoints
from dex_isaac_mcp.train.host.runs.rollbacks import session_of
from dex_isaac_mcp.train.host.runs.saved_config import SavedConfig, saved_config
from dex_isaac_mcp.train.host.runs.store import RECORD, Run, Store
from dex_isaac_mcp.train.host.trainers.replay import site_of
from dex_isaac_mcp.train.tools.runs import Start

_INHERITED = ("num_envs", "seed", "runner", "processes", "nodes")
_OF_A_NEW_RUN = ("fine_tune", "robot", "replay", "curriculum")
_COUNTED_FROM = re.compile(r"(?m)^Loaded .*; counting from step (\d+)$")


class Resumption(NamedTuple):
    """How a run goes on.

    Attributes:
        opening: What its live session begins by.
        env_steps: How many steps each env had taken by the checkpoint, in that run and those that it resumed.
    """

    request: Start
    settings: Settings
    run: Run
    opening: Record
    env_steps: int
    warnings: list[str]


def resumption(request: Start, store: Store) -> Resumption:
    """Fill in from the run all that the request leaves out. Refuses what would make it another run."""
    run = _ended_run(str(request.resume), store)
    _require_same_run(request, run)
    checkpoint = _checkpoint(request, run, store)
    saved = saved_config(run.log_dir or checkpoint.parent)
    done = _iterations_done(run, checkpoint, saved)
    iterations, warnings = (request.max_iterations, []) if request.max_iterations else _iterations(run, saved, done)
    opening, lost = carried_steering(run, checkpoint, request.extra_args)
    if run.record["profile"] != "builtin" and any("learning_rate" in word for word in request.extra_args):
        warnings.append("The checkpoint brings its own learning rate, which may replace yours. live_set changes it.")
    if session_of(run) and checkpoint in undone_checkpoints(run, read_history(run, store.settings.cache)):
        warnings.append(f"A rollback undid the iterations that led to {checkpoint.name}. `checkpoint` names another.")
    whole = replace(_inherited(request, run, saved), checkpoint=str(checkpoint), max_iterations=iterations)
    env_steps = run.record.get("env_steps", 0) + (done or 0) * (saved.rollouts or 0)
    return Resumption(whole, _settings(run, request.runner, store.settings), run, opening, env_steps, warnings + lost)


def _ended_run(name: str, store: Store) -> Run:
    run = store.find(name)
    if not run.folder:
        message = f"{run.name} was not started by train_start, so how it was started is not known"
        raise WrongStateError(message, f"Give its task and arguments, and checkpoint={run.name!r}.")
    if not all(key in run.record for key in ("task", "profile", "runner", "extra_args", "settings")):
        hint = f"Give its task and arguments, and checkpoint={run.name!r}."
        raise BadFileError(f"{run.folder / RECORD} is damaged, so how the run was started is not known", hint)
    if state.standing(run.folder, store.settings).is_alive:
        hint = f"Stop it first. For a second run from its present weights, give a task and checkpoint={run.name!r}."
        raise WrongStateError(f"the run {run.name} has not ended", hint)
    return run


def _require_same_run(request: Start, run: Run) -> None:
    hint = f"For a new run from its weights, give checkpoint={run.name!r} in place of `resume`."
    if given := [f"`{name}`" for name in _OF_A_NEW_RUN if getattr(request, name)]:
        raise BadArgumentError(f"a run is resumed as it was, so {join_names(given)} cannot be given", hint)
    for name in ("task", "profile"):
        if (wanted := getattr(request, name)) and wanted.casefold() != run.record[name].casefold():
            raise BadArgumentError(f"the {name} of the run {run.name} is {run.record[name]}, not {wanted}", hint)


def _checkpoint(request: Start, run: Run, store: Store) -> Path:
    try:
        path = checkpoint_of(run, request.checkpoint and request.checkpoint.removeprefix(f"{run.name}/"), store)
    except BadFileError as error:
        error.hint += " Give its name as `checkpoint`, beside `resume`."
        raise
    if not any(folder and path.resolve().is_relative_to(folder.resolve()) for folder in (run.folder, run.log_dir)):
        raise BadArgumentError(f"{path} is no checkpoint of the run {run.name}", "Leave out `checkpoint` or `resume`.")
    return path


def _inherited(request: Start, run: Run, saved: SavedConfig) -> Start:
    record = run.record
    if record["profile"] == "builtin":  # A task's default may have changed since.
        record = {**record, "num_envs": saved.num_envs or record.get("num_envs")}
    names = list(_INHERITED)
    if request.runner in (None, record["runner"]):
        names.append("device")
        request = replace(request, sbatch_args=(*record.get("sbatch_args", ()), *request.sbatch_args))
    left_out: dict[str, Any] = {name: record.get(name) for name in names if getattr(request, name) is None}
    request = replace(request, **left_out)
    extra_args = (*record["extra_args"], *request.extra_args)
    return replace(request, task=record["task"], profile=record["profile"], extra_args=extra_args, resume=run.name)


def _settings(run: Run, runner: str | None, now: Settings) -> Settings:
    """The run's own Python, script and folders. Today's stand in for one that is gone, as on another machine."""
    then, train = site_of(run, runner, now).settings, run.record["settings"]["train"]
    then = replace(then, train=then.train._replace(**{key: train[key] for key in ("script", "args", "run_name_arg")}))
    if then.python and not os.path.isfile(then.python):  # noqa: PTH113 (Path's raises where it may not look)
        then = replace(then, python=now.python)
    if now.train.script and not all(map(os.path.isfile, run.record.get("files", ()))):
        then = replace(then, train=then.train._replace(script=now.train.script))
    return then


def _iterations_done(run: Run, checkpoint: Path, saved: SavedConfig) -> int | None:
    """By that run itself. The built-in trainer and rsl_rl count on from the checkpoint that they began with."""
    profile, step = run.record["profile"], layouts.step_of(checkpoint)
    if step is None or profile == "script":
        return None
    if profile in ("rsl_rl", "mjlab"):
        first = layouts.step_of(Path(run.record["checkpoint"])) if run.record.get("checkpoint") else 0
        return None if first is None else max(0, step - first + 1)
    if (
        profile == "builtin"
        and run.folder
        and (first_step := _COUNTED_FROM.search(output.head(run.folder / supervisor.LOG)))
    ):
        step -= int(first_step[1])
    return step // saved.rollouts if saved.rollouts else None


def _iterations(run: Run, saved: SavedConfig, done: int | None) -> tuple[int | None, list[str]]:
    """What is left of the run's own number, with a warning where that is not what is run."""
    planned = saved.max_iterations or run.record.get("max_iterations")
    if planned is None or done is None:
        warning = f"How many iterations {run.name} had left is not known, so this run is as long as that one was to be."
        return planned, [f"{warning} max_iterations changes that."]
    if done >= planned:
        return planned, [f"{run.name} had done all its {planned} iterations, so this run does as many again."]
    return planned - done, []
