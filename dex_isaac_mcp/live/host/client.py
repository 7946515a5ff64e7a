"""Puts a command in a run's mailbox, and waits for the answer."""

import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import ProtocolError, TimedOutError, WorkbenchError, WrongStateError
from dex_isaac_mcp.live.tools.base import MailboxCommand
from dex_isaac_mcp.live.tools.watching import OfEnv
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.runners.base import Tick
from dex_isaac_mcp.train.host.runs.sessions import Session, SessionStatus

_SECONDS_TO_ANSWER = 120
_PULSE_SECONDS = 0.5
_NOT_APPLIED = "It was withdrawn, and will never be applied."


def send(session: Session, command: MailboxCommand, tick: Tick, **enclosed: Any) -> dict[str, Any]:
    """However this ends, the request is left behind only where this process is killed. It then expires."""
    deadline = time.monotonic() + command.timeout
    while not (pulse := session.pulse()).facts and pulse.is_alive and time.monotonic() < deadline:
        tick("waiting for the run to start")
        time.sleep(0.1 if session.job and not (session.job / "slurm.json").exists() else 1)
    if not (pulse.is_alive and pulse.facts):
        raise _unanswered(session, command, pulse)
    args = dump(replace(command, timeout=max(deadline - time.monotonic(), 0), run_name=None))
    args = {key: value for key, value in args.items() if value is not None}
    name = mailbox.post(session.folder, {"tool": command.spec.tool, "args": args, "by": mailbox.sender(), **enclosed})
    try:
        reply = _awaited(session, command, name, deadline, tick)
    finally:
        mailbox.withdraw(session.folder, name)
    with suppress(OSError):
        (session.folder / mailbox.REPLIES / name).unlink()
    if not reply["ok"]:
        raise ProtocolError.from_json(reply)
    return dict(reply["result"])


def add_note(session: Session, kind: str, what: str, why: str | None = None) -> None:
    """A file each, since appending from several machines is not safe."""
    event = {"time": time.time(), "iteration": session.read(mailbox.STATUS).get("iteration", 0), "by": mailbox.sender()}
    mailbox.write(
        session.folder / mailbox.NOTES / f"{mailbox.new_id()}.json", {**event, "kind": kind, "what": what, "why": why}
    )


def _awaited(session: Session, command: MailboxCommand, name: str, deadline: float, tick: Tick) -> mailbox.Record:
    """A change that the run has taken is being made, so its answer is waited for beyond the timeout."""
    began = checked = time.monotonic()
    pulse, path = session.pulse(), session.folder / mailbox.REPLIES / name
    while not (reply := mailbox.read(path)):
        now = time.monotonic()
        if now > deadline or not pulse.is_alive:
            if mailbox.withdraw(session.folder, name):
                error = _unanswered(session, command, pulse)
                with suppress(OSError):
                    add_note(
                        session, "withdrawn", f"{command.spec.tool}: {error.message}", getattr(command, "why", None)
                    )
                raise error
            if pulse.state == "dead" or isinstance(command, OfEnv) or now > deadline + _SECONDS_TO_ANSWER:
                raise _half_done(session, command, pulse)
            deadline = min(deadline, now)  # A run that has ended may still be writing its last answer.
        if now - checked > _PULSE_SECONDS:
            checked, pulse = now, session.pulse()
        tick("waiting for the end of a rollout" if (session.folder / mailbox.REQUESTS / name).exists() else "under way")
        time.sleep(min(0.01 + (now - began) / 50, 0.25))
    return reply


def _unanswered(session: Session, command: MailboxCommand, pulse: SessionStatus) -> WorkbenchError:
    how = f"{session.name} is {pulse.state}" + (f" ({pulse.reason.rstrip('.')})" if pulse.reason else "")
    if not pulse.is_alive:
        films = " train_play films its checkpoints." * isinstance(command, OfEnv)
        return WrongStateError(f"the run {how}", f"Its status, metrics, knobs and events can still be read.{films}")
    needs = " A guard first needs ten values of its metric from after the last change." * bool(
        getattr(command, "guard", 0)
    )
    return TimedOutError(
        f"no answer in {command.timeout:g} s: {how}", f"{_NOT_APPLIED}{needs} Give a longer `timeout`."
    )


def _half_done(session: Session, command: MailboxCommand, pulse: SessionStatus) -> WorkbenchError:
    if isinstance(command, OfEnv) and pulse.is_alive:
        return TimedOutError(
            f"the recording was not done in {command.timeout:g} s", "Give a longer `timeout`, or fewer seconds."
        )
    message = f"the run {session.name} took the request and has not answered; it is {pulse.state}"
    return WrongStateError(message, "It may have been applied: see live_events, and check the free space.")
