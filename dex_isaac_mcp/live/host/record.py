"""The handlers of live_status, live_knobs and live_events, which answer from a session's files."""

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
    EventList,
    GetEvents,
    GetKnobs,
    GetLiveStatus,
    KnobList,
    KnobRow,
    LiveStatus,
    SessionEvent,
    SessionList,
    SessionRow,
)
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.protocol.mailbox import Record
from dex_isaac_mcp.runners.base import read_record
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.train.host.runs import sessions
from dex_isaac_mcp.train.host.runs.sessions import Session, SessionStatus
from dex_isaac_mcp.train.host.runs.store import RECORD

DIGITS = 5  # The significant digits of a metric's value.

_PROBLEMS_SHOWN = 3
_ITERATIONS_TO_LOG = 10  # After this many in a stage, a promotion metric that is still missing gets a warning.
_SESSION_KEYS = ("commands", "terrains", "absent", "adapters", "num_envs")
_EVENT_KEYS = {"iteration", "time", "by", "kind", "what"}


def status(command: GetLiveStatus, call: Call) -> LiveStatus | SessionList:
    """Report on the session that is named or is the only one, and otherwise list the sessions."""
    if command.run_name and command.root:
        hint = "For one session outside the logs folder, give its path as `run_name`. To list several, give `root`."
        raise BadArgumentError("`run_name` and `root` cannot be given together", hint)
    if command.run_name:
        return _full_status(sessions.find(command.run_name, call.settings))
    root = Path(command.root).expanduser().absolute() if command.root else call.settings.logs
    if command.root and not root.is_dir():
        raise NotFoundError(f"{root} is not a folder", "Give `root` a folder that has live sessions under it.")
    found = sessions.list_under(root, call.settings)
    if len(found) == 1 and not command.root:
        return _full_status(found[0])
    return _list_sessions(found, root)


def knobs(command: GetKnobs, call: Call) -> KnobList:
    """List the knobs that match; or without a `match`, all that can be changed."""
    session = find_started_session(command.run_name, call)
    rows = read_knobs(session)
    if wanted := command.match.casefold():
        found = [row for row in rows if wanted in row.name.casefold() or fnmatchcase(row.name.casefold(), wanted)]
        if not found:
            hint = f"{did_you_mean(command.match, [row.name for row in rows])}Leave `match` out to list the knobs."
            raise NotFoundError(f"no knob matches {short_repr(command.match)}", hint)
        return KnobList(session.name, found)
    changeable = list(filter(is_changeable, rows))
    warnings = []
    if hidden := len(rows) - len(changeable):
        warnings.append(
            f"{hidden} more setting(s) are read only at the start, so they cannot be changed. Use `match` to see them."
        )
    return KnobList(session.name, changeable, warnings=warnings)


def events(command: GetEvents, call: Call) -> EventList:
    """Add the note, if there is one, and list the latest events."""
    session = find_started_session(command.run_name, call)
    if command.note:
        add_note(session, "note", command.note)
    rows = [row for row in all_events(session) if row["kind"] in mailbox.CHANGES or not command.changes]
    latest = [
        SessionEvent(
            iteration=row["iteration"],
            env_steps=row.get("env_steps"),
            time=time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(row["time"])),
            by=row["by"],
            kind=row["kind"],
            what=row["what"],
            why=row.get("why"),
        )
        for row in rows[-command.last :]
    ]
    return EventList(session.name, latest, len(rows))


def find_started_session(name: str | None, call: Call) -> Session:
    """Find a session, and raise if its run has not yet written any files to read."""
    session = sessions.find(name, call.settings)
    current = session.read_status()
    if not current.info:
        message = f"{session.name} is {current.state}. {current.reason}"
        raise WrongStateError(message, "Try again once live_status says that it is running.")
    return session


def read_knobs(session: Session) -> list[KnobRow]:
    """The session's knobs, as the run last wrote them."""
    return [KnobRow(**row) for row in session.read(mailbox.KNOBS).get("knobs", ())]


def is_changeable(knob: KnobRow) -> bool:
    """False for a setting that the env reads only at its start."""
    return not knob.takes_effect.startswith("never")


def all_events(session: Session) -> list[Record]:
    """The run's own events and the notes from outside, oldest first.

    They are ordered by iteration and only then by time, because the clocks of two machines may differ.
    """
    rows = list(mailbox.rows_backwards(session.folder / mailbox.EVENTS))[::-1]
    rows += map(mailbox.read, (session.folder / mailbox.NOTES).glob("*.json"))
    complete = [row for row in rows if _EVENT_KEYS.issubset(row)]
    return sorted(complete, key=lambda row: (row["iteration"], row["time"]))


def _list_sessions(found: list[Session], root: Path) -> SessionList:
    rows, warnings = [], []
    for session in found:
        try:
            rows.append(_session_row(session, session.read_status()))
        except NotFoundError:
            continue
        except WorkbenchError as error:
            warnings.append(f"{session.name}: {error}")
    return SessionList(rows, str(root), warnings=warnings)


def _session_row(session: Session, current: SessionStatus) -> SessionRow:
    launched_task = read_record(session.job, RECORD).get("task") if session.job else None
    return SessionRow(
        run_name=session.name,
        state=current.state,
        task=launched_task or current.info.get("task"),
        iteration=current.status.get("iteration", 0),
        env_steps=current.status.get("env_steps"),
        stage=current.status.get("stage"),
    )


def _full_status(session: Session) -> LiveStatus:
    current = session.read_status()
    facts, published = current.info, current.status
    guard = published.get("guard")
    if guard and guard["outcome"] == "watching" and not current.is_alive:
        guard |= {"outcome": "cancelled", "verdict": "The run ended before the guard could judge the change."}
    return LiveStatus(
        **vars(_session_row(session, current)),
        reason=current.reason,
        headline={name: significant_or_none(value, DIGITS) for name, value in published.get("headline", {}).items()},
        seconds_per_iteration=significant_or_none(published.get("seconds_per_iteration"), 3),
        changed=published.get("changed"),
        guard=guard,
        **({key: facts[key] for key in _SESSION_KEYS} if facts else {}),
        folder=str(session.folder),
        warnings=_status_warnings(session, current),
    )


def _status_warnings(session: Session, current: SessionStatus) -> list[str]:
    problems = [event for event in all_events(session) if event["kind"] == "problem" or event["by"] == "the watchdog"]
    warnings = [_describe_problem(event) for event in problems[-_PROBLEMS_SHOWN:]]
    curriculum = current.status.get("curriculum", {})
    lacks_metric = "not been logged" in curriculum.get("waiting_for", "")
    if lacks_metric and current.status["iteration"] - curriculum["since"] > _ITERATIONS_TO_LOG:
        warnings.append(f"The curriculum is waiting for {curriculum['waiting_for']}")
    if remaining := current.status.get("to_replay"):
        outcome = "are still to be made" if current.is_alive else "were never made, because this run ended first"
        warnings.append(f"{remaining} change(s) from the replayed run {outcome}.")
    return warnings


def _describe_problem(event: Record) -> str:
    if event["kind"] == "problem":
        return f"At iteration {event['iteration']}: {event['what']}"
    action = {"rollback": "rolled the run back", "undo": "undid"}.get(event["kind"], event["kind"])
    return f"At iteration {event['iteration']}: {event['why']} The watchdog {action} {event['what']}."
