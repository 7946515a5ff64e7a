"""The host's end of a run's mailbox: posts a command, and waits for the reply."""

import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import ProtocolError, TimedOutError, WorkbenchError, WrongStateError
from dex_isaac_mcp.live.tools.base import MailboxCommand
from dex_isaac_mcp.live.tools.watching import RecordingCommand
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.runners.base import Tick, poll_delay
from dex_isaac_mcp.train.host.runs.sessions import Session, SessionStatus

_GRACE_SECONDS = 120  # How long past its timeout to wait for a change that the run has already taken.
_STATUS_CHECK_SECONDS = 0.5


def send(session: Session, command: MailboxCommand, tick: Tick, **attachments: Any) -> dict[str, Any]:
    """Have the run carry out a command, and return its result.

    The request stays in the mailbox only if this process is killed, and then it expires.

    Args:
        attachments: The content of files that the run may not be able to read itself.
    """
    deadline = time.monotonic() + command.timeout
    _wait_for_start(session, command, deadline, tick)
    args = dump(replace(command, timeout=max(deadline - time.monotonic(), 0), run_name=None))
    args = {key: value for key, value in args.items() if value is not None}
    request = {"tool": command.spec.tool, "args": args, "by": mailbox.sender(), **attachments}
    name = mailbox.post(session.folder, request)
    try:
        reply = _wait_for_reply(session, command, name, deadline, tick)
    finally:
        mailbox.withdraw(session.folder, name)
    with suppress(OSError):
        (session.folder / mailbox.REPLIES / name).unlink()
    if not reply["ok"]:
        raise ProtocolError.from_json(reply)
    return dict(reply["result"])


def add_note(session: Session, kind: str, what: str, why: str | None = None) -> None:
    """Add an event from outside the run. Each gets its own file, because appending from two machines is not safe."""
    status = session.read(mailbox.STATUS)
    event = {"time": time.time(), "iteration": status.get("iteration", 0)}
    if "env_steps" in status:
        event["env_steps"] = status["env_steps"]
    event |= {"by": mailbox.sender(), "kind": kind, "what": what, "why": why}
    mailbox.write(session.folder / mailbox.NOTES / f"{mailbox.new_id()}.json", event)


def _wait_for_start(session: Session, command: MailboxCommand, deadline: float, tick: Tick) -> None:
    """Return once the run has opened its session, and raise if it has ended or is too late."""
    current = session.read_status()
    while not current.info and current.is_alive and time.monotonic() < deadline:
        tick("waiting for the run to start")
        is_local_job = session.job and not (session.job / "slurm.json").exists()
        time.sleep(0.1 if is_local_job else 1)
        current = session.read_status()
    if not (current.is_alive and current.info):
        raise _not_taken_error(session, command, current)


def _wait_for_reply(
    session: Session, command: MailboxCommand, name: str, deadline: float, tick: Tick
) -> mailbox.Record:
    """Poll for the reply. A change that the run has taken is being made, so it is waited for beyond the timeout."""
    began = last_checked = time.monotonic()
    current = session.read_status()
    while not (reply := mailbox.read(session.folder / mailbox.REPLIES / name)):
        now = time.monotonic()
        if now > deadline or not current.is_alive:
            if mailbox.withdraw(session.folder, name):
                error = _not_taken_error(session, command, current)
                why = getattr(command, "why", None)
                if not getattr(command, "browser", False):  # A view asks all the time, and nobody is told of it.
                    with suppress(OSError):
                        add_note(session, "withdrawn", f"{command.spec.tool}: {error.message}", why)
                raise error
            if current.state == "dead" or isinstance(command, RecordingCommand) or now > deadline + _GRACE_SECONDS:
                raise _no_reply_error(session, command, current)
            deadline = min(deadline, now)  # A run that has ended may still be writing its last reply.
        if now - last_checked > _STATUS_CHECK_SECONDS:
            last_checked = now
            current = session.read_status()
        is_queued = (session.folder / mailbox.REQUESTS / name).exists()
        tick("waiting for the end of a rollout" if is_queued else "the run is carrying out the request")
        time.sleep(poll_delay(now - began, 0.01, 0.25))
    return reply


def _not_taken_error(session: Session, command: MailboxCommand, current: SessionStatus) -> WorkbenchError:
    """The error for a request that the run never took, and so never applied."""
    condition = f"{session.name} is {current.state}"
    if current.reason:
        condition += f" ({current.reason.rstrip('.')})"
    if not current.is_alive:
        hint = "It takes no more requests, but you can still read its status, metrics, knobs and events."
        if isinstance(command, RecordingCommand):
            hint += " To watch one of its checkpoints, use train_play."
        return WrongStateError(f"the run {condition}", hint)
    hint = "The request was withdrawn, and will never be applied."
    if getattr(command, "guard", None):
        hint += " A guarded change waits until its metric has ten values since the previous change."
    message = f"the run did not answer in {command.timeout:g} s: {condition}"
    return TimedOutError(message, f"{hint} Try again with a longer `timeout`.")


def _no_reply_error(session: Session, command: MailboxCommand, current: SessionStatus) -> WorkbenchError:
    """The error for a request that the run took, and did not answer."""
    if isinstance(command, RecordingCommand) and current.is_alive:
        message = f"the recording was not finished in {command.timeout:g} s"
        return TimedOutError(message, "Give a longer `timeout`, or fewer `seconds`.")
    message = f"the run {session.name} took the request but has not answered, and is now {current.state}"
    hint = "The request may have been applied: look in live_events. Also check that the run's disk is not full."
    return WrongStateError(message, hint)
