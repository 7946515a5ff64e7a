"""The tools that change a run. Files are read here, and go to the run inside the request."""

import tokenize
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.curriculum import read_plan
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import BadFileError, LimitError, NotFoundError, WrongStateError
from dex_isaac_mcp.live.host.client import send
from dex_isaac_mcp.live.host.record import attached
from dex_isaac_mcp.live.tools.steering import AddReward, Checkpoint, Checkpoints, Control, Curriculum, Saved, Set
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.train.host.runs import sessions, state
from dex_isaac_mcp.train.host.runs.lineage import undone_saves
from dex_isaac_mcp.train.host.runs.store import Store

Result = dict[str, Any]

_SECONDS_TO_EXIT = 30


def set_knobs(command: Set, call: Call) -> Result:
    """A guard works inside the run. This only waits for its verdict, as long as the timeout allows."""
    session, context = sessions.find(command.run_name, call.settings), Context(call, command.timeout)
    result = send(session, command, context.tick)
    while (guard := result.get("guard")) and guard["outcome"] == "watching":
        pulse = session.pulse()
        if (now := pulse.status.get("guard", {})).get("until") == guard["until"] and now["outcome"] != "watching":
            return {**result, "guard": now}
        if not pulse.is_alive:
            return {**result, "guard": {**guard, "outcome": "cancelled", "verdict": f"The run is {pulse.state}."}}
        doing = f"guarding: iteration {pulse.status.get('iteration')} of {guard['until']}"
        if pulse.state == "paused" or now.get("until", 0) > guard["until"] or not context.pause(doing, "local"):
            guard["verdict"] = "The change is made, and the run goes on guarding it. live_status will have the verdict."
            break
    return result


def add_reward(command: AddReward, call: Call) -> Result:
    file, _, name = command.function.rpartition(":")
    path = Path(file).expanduser().absolute()
    if not path.is_file():
        raise NotFoundError(f"there is no file {path}", "Give its full path.")
    if path.stat().st_size > limits.REWARD_FILE_BYTES:
        raise LimitError(
            f"{path} is over the limit of {limits.REWARD_FILE_BYTES:,} bytes", "Move the term to a file of its own."
        )
    try:
        with tokenize.open(path) as text:
            source = text.read()
    except (SyntaxError, UnicodeError) as error:
        raise BadFileError(f"{path} is not text that Python reads: {error}", "Save it as UTF-8.") from None
    session = sessions.find(command.run_name, call.settings)
    return send(
        session, replace(command, function=f"{path}:{name}"), Context(call, command.timeout).tick, source=source
    )


def curriculum(command: Curriculum, call: Call) -> Result:
    if command.action == "status":
        session = attached(command.run_name, call)
        if not (ladder := session.read(mailbox.STATUS).get("curriculum")):
            raise WrongStateError(f"{session.name} has no curriculum", "Give it one with the action load.")
        return dict(ladder)
    plan = read_plan(str(command.stage)) if command.action == "load" else None
    enclosed = {"plan": dump(plan)} if plan else {}
    return send(
        sessions.find(command.run_name, call.settings), command, Context(call, command.timeout).tick, **enclosed
    )


def checkpoint(command: Checkpoint, call: Call) -> Result:
    """The run may know its folder by another path."""
    if command.action == "list":
        session = attached(command.run_name, call)
        undone = dict.fromkeys(undone_saves(session.folder), True)
        rows = [
            Saved(
                name,
                each["iteration"],
                each["weights"],
                f"{name}/{each['file']}",
                stage=each["stage"],
                rolled_back=undone.get(name),
            )
            for name, each in mailbox.checkpoints(session.folder).items()
        ]
        result = dump(Checkpoints(rows))
    else:
        session = sessions.find(command.run_name, call.settings)
        result = send(session, command, Context(call, command.timeout).tick)
    for row in result["checkpoints"]:
        row["file"] = str(session.folder / mailbox.CHECKPOINTS / row["file"])
    return dict(result)


def control(command: Control, call: Call) -> Result:
    """A job that does not exit once it has stopped, as Kit may not, is ended."""
    session = sessions.find(command.run_name, call.settings)
    result = send(session, command, Context(call, command.timeout).tick)
    if command.action != "stop":
        return result
    if "checkpoint" in result:
        result["checkpoint"] = str(Store(call.settings).on_host(result["checkpoint"]))
    context = Context(call, _SECONDS_TO_EXIT)
    while session.job and (now := state.standing(session.job, call.settings)).is_alive:
        if not context.pause("waiting for it to exit", "local"):
            with suppress(OSError):
                state.stop(session.job, call.settings, now)
            break
    return result
