"""The handlers of the tools that change a run.

A file that the user names is read here, and its content goes to the run inside the request, because the run may be in
a container or on another machine.
"""

import tokenize
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.curriculum import read_curriculum
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import BadFileError, LimitError, NotFoundError, WrongStateError
from dex_isaac_mcp.live.host.client import send
from dex_isaac_mcp.live.host.record import find_started_session
from dex_isaac_mcp.live.tools.steering import (
    NO_CURRICULUM_HINT,
    AddReward,
    CheckpointResult,
    ControlRun,
    Curriculum,
    LiveCheckpoint,
    ManageCheckpoints,
    SetKnobs,
)
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.train.host.runs import sessions, state
from dex_isaac_mcp.train.host.runs.lineage import undone_saves
from dex_isaac_mcp.train.host.runs.sessions import Session
from dex_isaac_mcp.train.host.runs.store import Store

# A run's result is passed on as JSON, unparsed, because the run may be of an earlier or a later release.
Reply = dict[str, Any]

_SECONDS_TO_EXIT = 30


def set_knobs(command: SetKnobs, call: Call) -> Reply:
    """Change knobs, and wait for a guard's verdict for as long as the timeout allows."""
    session = sessions.find(command.run_name, call.settings)
    context = Context(call, command.timeout)
    result = send(session, command, context.tick)
    if "guard" in result and result["guard"]["outcome"] == "watching":
        result["guard"] = _wait_for_verdict(session, result["guard"], context)
    return result


def add_reward(command: AddReward, call: Call) -> Reply:
    """Send the source of a reward function to the run."""
    file, _, function_name = command.function.rpartition(":")
    path = Path(file).expanduser().absolute()
    source = _read_source(path)
    session = sessions.find(command.run_name, call.settings)
    command = replace(command, function=f"{path}:{function_name}")
    return send(session, command, Context(call, command.timeout).tick, source=source)


def curriculum(command: Curriculum, call: Call) -> Reply:
    """Read the curriculum's status from the session's files, or send any other action to the run."""
    if command.action == "status":
        session = find_started_session(command.run_name, call)
        published = session.read(mailbox.STATUS).get("curriculum")
        if not published:
            raise WrongStateError(f"{session.name} has no curriculum", NO_CURRICULUM_HINT)
        return dict(published)
    plan = read_curriculum(str(command.stage)) if command.action == "load" else None
    attachments = {"plan": dump(plan)} if plan else {}
    session = sessions.find(command.run_name, call.settings)
    return send(session, command, Context(call, command.timeout).tick, **attachments)


def checkpoint(command: ManageCheckpoints, call: Call) -> Reply:
    """List the checkpoints from the session's files, or have the run save or restore one."""
    if command.action == "list":
        session = find_started_session(command.run_name, call)
        result: Reply = dump(_list_checkpoints(session))
    else:
        session = sessions.find(command.run_name, call.settings)
        result = send(session, command, Context(call, command.timeout).tick)
    for row in result["checkpoints"]:  # The run gives relative paths, as it may know its folder by another name.
        row["file"] = str(session.folder / mailbox.CHECKPOINTS / row["file"])
    return result


def control(command: ControlRun, call: Call) -> Reply:
    """Pause, resume or stop the run, or call one of its commands."""
    session = sessions.find(command.run_name, call.settings)
    result = send(session, command, Context(call, command.timeout).tick)
    if command.action == "stop":
        if "checkpoint" in result:
            result["checkpoint"] = str(Store(call.settings).on_host(result["checkpoint"]))
        if session.job:
            _wait_for_exit(session.job, call)
    return result


def _wait_for_verdict(session: Session, guard: Reply, context: Context) -> Reply:
    """Return the guard's report once it has judged, or once waiting is useless. The guard works on inside the run."""
    while True:
        current = session.read_status()
        latest = current.status.get("guard", {})
        if latest.get("until") == guard["until"] and latest["outcome"] != "watching":
            return dict(latest)
        if not current.is_alive:
            verdict = f"The run ended before the guard could judge the change, and is {current.state}."
            return {**guard, "outcome": "cancelled", "verdict": verdict}
        is_superseded = latest.get("until", 0) > guard["until"]
        activity = f"guarding: iteration {current.status.get('iteration')} of {guard['until']}"
        if current.state == "paused" or is_superseded or not context.pause(activity, "local"):
            verdict = "The change has been made, and the run is still guarding it. live_status will have the verdict."
            return {**guard, "verdict": verdict}


def _read_source(path: Path) -> str:
    if not path.is_file():
        raise NotFoundError(f"there is no file {path}", "Give the full path of the file with the reward function.")
    if path.stat().st_size > limits.REWARD_FILE_BYTES:
        message = f"{path} is over the limit of {limits.REWARD_FILE_BYTES:,} bytes"
        raise LimitError(message, "Move the reward function to a file of its own.")
    try:
        with tokenize.open(path) as file:
            return file.read()
    except (SyntaxError, UnicodeError) as error:
        raise BadFileError(f"{path} cannot be read as Python source: {error}", "Save it as UTF-8.") from None


def _list_checkpoints(session: Session) -> CheckpointResult:
    undone = set(undone_saves(session.folder))
    rows = [
        LiveCheckpoint(
            name=name,
            iteration=record["iteration"],
            env_steps=record.get("env_steps"),
            weights=record["weights"],
            file=f"{name}/{record['file']}",
            stage=record["stage"],
            rolled_back=True if name in undone else None,
        )
        for name, record in mailbox.checkpoints(session.folder).items()
    ]
    return CheckpointResult(rows)


def _wait_for_exit(job: Path, call: Call) -> None:
    """Wait for a job whose training has stopped, and end it if it does not exit, as Isaac Sim's Kit may not."""
    context = Context(call, _SECONDS_TO_EXIT)
    while (job_status := state.job_status(job, call.settings)).is_alive:
        if not context.pause("waiting for the job to exit", "local"):
            with suppress(OSError):
                state.stop(job, call.settings, job_status)
            return
