"""The tools that only read a session's files."""

import time
from fnmatch import fnmatchcase
from pathlib import Path

from dex_isaac_mcp.core.rounding import significant_or_none
from dex_isaac_mcp.errors import (
    BadArgumentError,
    NotFoundError,
    WorkbenchError,
    WrongStateError,
    did_you_mean,
    short_repr,
)
from dex_isaac_mcp.live.host.client import add_note
from dex_isaac_mcp.live.tools.record import (
    Event,
    Events,
    GetEvents,
    GetKnobs,
    GetStatus,
    KnobRow,
    Knobs,
    SessionRow,
    Sessions,
    Status,
)
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.protocol.mailbox import Record
from dex_isaac_mcp.runners.base import read_record
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.train.host.runs import sessions
from dex_isaac_mcp.train.host.runs.sessions import Session, SessionStatus
from dex_isaac_mcp.train.host.runs.store import RECORD

DIGITS = 5
_PROBLEMS_SHOWN, _SLOW_TO_LOG = 3, 10


def status(command: GetStatus, call: Call) -> Status | Sessions:
    if command.run_name and command.root:
        raise BadArgumentError("both `run_name` and `root` are given", "A session elsewhere is named by its path.")
    if command.run_name:
        return _status(sessions.find(command.run_name, call.settings))
    root = Path(command.root).expanduser().absolute() if command.root else call.settings.logs
    if command.root and not root.is_dir():
        raise NotFoundError(f"{root} is no folder", "Give one that has session folders under it.")
    found = sessions.under(root, call.settings)
    return _status(found[0]) if len(found) == 1 and not command.root else _listing(found, root)


def _listing(found: list[Session], root: Path) -> Sessions:
    rows, warnings = [], []
    for session in found:
        try:
            rows.append(_row(session, session.pulse()))
        except NotFoundError:
            continue
        except WorkbenchError as error:
            warnings.append(f"{session.name}: {error}")
    return Sessions(rows, str(root), warnings=warnings)


def _status(session: Session) -> Status:
    pulse = session.pulse()
    facts, now = pulse.facts, pulse.status
    troubles = [row for row in all_events(session) if row["kind"] == "problem" or row["by"] == "the watchdog"]
    warnings = [_trouble(row) for row in troubles[-_PROBLEMS_SHOWN:]]
    ladder = now.get("curriculum", {})
    if "not been logged" in ladder.get("waiting_for", "") and now["iteration"] - ladder["since"] > _SLOW_TO_LOG:
        warnings.append(f"The curriculum waits for {ladder['waiting_for']}")
    if left := now.get("to_replay"):
        warnings.append(
            f"{left} intervention(s) of the replay {'are still to come' if pulse.is_alive else 'never came'}."
        )
    if (guard := now.get("guard")) and guard["outcome"] == "watching" and not pulse.is_alive:
        guard |= {"outcome": "cancelled", "verdict": "The run ended first."}
    return Status(
        **vars(_row(session, pulse)),
        reason=pulse.reason,
        headline={name: significant_or_none(value, DIGITS) for name, value in now.get("headline", {}).items()},
        seconds_per_iteration=significant_or_none(now.get("seconds_per_iteration"), 3),
        changed=now.get("changed"),
        guard=guard,
        **{key: facts[key] for key in ("commands", "terrains", "absent", "adapters", "num_envs") if facts},
        folder=str(session.folder),
        warnings=warnings,
    )


def knobs(command: GetKnobs, call: Call) -> Knobs:
    session, wanted = attached(command.run_name, call), command.match.casefold()
    rows = [KnobRow(**row) for row in session.read(mailbox.KNOBS).get("knobs", ())]
    if wanted:
        found = [row for row in rows if wanted in row.name.casefold() or fnmatchcase(row.name.casefold(), wanted)]
        if not found:
            hint = f"{did_you_mean(command.match, [row.name for row in rows])}Leave `match` out to see all."
            raise NotFoundError(f"no knob matches {short_repr(command.match)}", hint)
        return Knobs(session.name, found)
    live = [row for row in rows if not row.takes_effect.startswith("never")]
    fixed = f"{len(rows) - len(live)} more are read only at the start; a `match` shows them."
    return Knobs(session.name, live, warnings=[fixed] * (len(live) < len(rows)))


def events(command: GetEvents, call: Call) -> Events:
    session = attached(command.run_name, call)
    if command.note:
        add_note(session, "note", command.note)
    rows = all_events(session)
    shown_rows = [
        Event(row["iteration"], _utc(row["time"]), row["by"], row["kind"], row["what"], why=row.get("why"))
        for row in rows[-command.last :]
    ]
    return Events(session.name, shown_rows, len(rows))


def attached(name: str | None, call: Call) -> Session:
    session = sessions.find(name, call.settings)
    if not (pulse := session.pulse()).facts:
        raise WrongStateError(
            f"{session.name} is {pulse.state}. {pulse.reason}", "Ask again when live_status says running."
        )
    return session


def all_events(session: Session) -> list[Record]:
    """Oldest first. The iteration orders them before the time does, since the machines' clocks may differ."""
    rows = [*reversed([*mailbox.rows_backwards(session.folder / mailbox.EVENTS)])]
    rows += map(mailbox.read, (session.folder / mailbox.NOTES).glob("*.json"))
    whole = [row for row in rows if {"iteration", "time", "by", "kind", "what"} <= set(row)]
    return sorted(whole, key=lambda row: (row["iteration"], row["time"]))


def _row(session: Session, pulse: SessionStatus) -> SessionRow:
    task = (read_record(session.job, RECORD).get("task") if session.job else None) or pulse.facts.get("task")
    return SessionRow(
        session.name, pulse.state, task, pulse.status.get("iteration", 0), stage=pulse.status.get("stage")
    )


def _trouble(event: Record) -> str:
    what = (
        event["what"]
        if event["kind"] == "problem"
        else f"{event['why']} The watchdog's {event['kind']}: {event['what']}"
    )
    return f"At iteration {event['iteration']}: {what}"


def _utc(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(seconds))
