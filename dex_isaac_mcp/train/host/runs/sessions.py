"""Finds live sessions, and tells how each stands."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dex_isaac_mcp.core.files import is_locked
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.errors import BadArgumentError, LimitError, NotFoundError, did_you_mean, join_names, short_repr
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.protocol.mailbox import ALIVE, Record, State
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.train.host.runs import state
from dex_isaac_mcp.train.host.runs.store import NAME, RECORD, Run, Store

_DEEPEST, _MOST_FOLDERS = 7, 100_000
_SILENT_SECONDS = 60
_STALL_SECONDS, _STALL_ITERATIONS = 30, 10


class SessionStatus(NamedTuple):
    """`facts` is session.json, which is empty until the run has attached, and `status` is status.json."""

    state: State
    reason: str | None
    facts: Record
    status: Record

    @property
    def is_alive(self) -> bool:
        return self.state in ALIVE


@frozen
class Session:
    """`job` is the folder of a run that train_start began."""

    name: str
    folder: Path
    settings: Settings
    job: Path | None = None

    def pulse(self) -> SessionStatus:
        """The lock comes first: a run writes its last status before it lets go."""
        facts = self.read(mailbox.SESSION)
        is_there = bool(facts) and self._is_there(facts)
        status = self.read(mailbox.STATUS)
        if (said := status.get("state", "starting")) not in ALIVE:
            return SessionStatus(said, status.get("reason"), facts, status)
        if is_there:
            stalled = self._stall(status) if said == "running" else None
            return SessionStatus("stalled" if stalled else said, stalled, facts, status)
        job = state.standing(self.job, self.settings) if self.job else None
        if job and job.is_alive and not facts:
            return SessionStatus("starting", job.reason or "Its env has not been wrapped yet.", facts, status)
        if not facts:
            if (self.folder / mailbox.SESSION).exists():
                return (
                    self.pulse()
                    if self.read(mailbox.SESSION)
                    else SessionStatus("dead", "Its files are damaged.", {}, {})
                )
            hint = f"{(job and job.reason) or ''} A script of your own must call dex_isaac_mcp.wrap. See train_logs."
            raise NotFoundError(f"the run {self.name} has ended, and never had a live session", hint.strip())
        if job and job.state == "stopped":
            return SessionStatus("stopped", job.reason or "train_stop ended it.", facts, status)
        reason = f"Its process, {facts.get('pid')} on {facts.get('host')}, is gone, and did not close the session."
        return SessionStatus("dead", f"{reason} {(job and job.reason) or ''}".strip(), facts, status)

    def read(self, name: str) -> Record:
        mailbox.require_known(record := mailbox.read(self.folder / name), self.folder / name)
        return record

    def _is_there(self, facts: Record) -> bool:
        """On this machine the lock says it at once. From another, only the lack of a pulse does."""
        with suppress(OSError):
            if is_locked(self.folder / mailbox.LOCK):
                return True
            if facts.get("boot") and facts["boot"] == mailbox.boot_id():
                return False
        has_ended = self.job and (self.job / supervisor.EXIT).exists()
        return not has_ended and time.time() - self._changed(mailbox.LOCK) < _SILENT_SECONDS

    def _stall(self, status: Record) -> str | None:
        usual, patience = status.get("seconds_per_iteration"), self.settings.train.stall_seconds
        quiet = time.time() - self._changed(mailbox.STATUS)
        if quiet < (max(min(_STALL_SECONDS, patience), _STALL_ITERATIONS * usual) if usual else patience):
            return None
        pace = f", where one takes {usual:.2g} s" if usual else ""
        return f"It has reported no iteration for {quiet:.0f} s{pace}. It hangs, or its disk is full."

    def _changed(self, name: str) -> float:
        with suppress(OSError):
            return (self.folder / name).stat().st_mtime
        return 0.0


def of_run(run: Run, settings: Settings) -> Session:
    places = run.session_folders() or [settings.logs / mailbox.FOLDER]
    return Session(run.name, next(filter(mailbox.is_session, places), places[0]), settings, run.folder)


def under(root: Path, settings: Settings) -> list[Session]:
    """Newest first, with the runs that have been started and have not attached yet."""
    store, found = Store(settings), {folder: _at(folder, settings) for folder in _session_folders(root)}
    for record in store.runs_dir.glob(f"*/{RECORD}"):
        job = record.parent
        if job.is_relative_to(root) and NAME.fullmatch(job.name) and job / mailbox.FOLDER not in found:
            session = of_run(store.find(job.name), settings)
            if session.folder in found or not (job / supervisor.EXIT).exists():
                found[session.folder] = session
    return sorted(
        found.values(), key=lambda each: -mailbox.read(each.folder / mailbox.SESSION).get("time", time.time())
    )


def find(name: str | None, settings: Settings) -> Session:
    """By a run's name; by a path, under the logs folder or anywhere; or with no name, the only one."""
    store = Store(settings)
    if name and NAME.fullmatch(name) and (store.runs_dir / name / RECORD).exists():
        return of_run(store.find(name), settings)
    for place in (store.on_host(name), Path(os.path.expanduser(name)).absolute()) if name else ():  # noqa: PTH111
        if folder := next(filter(mailbox.is_session, (place / mailbox.FOLDER, place)), None):
            return _at(folder, settings)
    sessions = under(settings.logs, settings)
    if name:
        hint = f"{did_you_mean(name, [each.name for each in sessions])}live_status lists them; elsewhere, give a path."
        raise NotFoundError(f"there is no live session {short_repr(name)}", hint)
    if not sessions:
        raise NotFoundError(f"there is no live session in {settings.logs}", "Use train_start, or give `run_name`.")
    if len(chosen := [each for each in sessions if _is_alive(each)] or sessions) > 1:
        hint = f"Give `run_name`: {join_names(each.name for each in chosen)}."
        raise BadArgumentError(f"there are {len(chosen)} sessions to choose from", hint)
    return chosen[0]


def _is_alive(session: Session) -> bool:
    with suppress(NotFoundError):
        return session.pulse().is_alive
    return False


def _at(folder: Path, settings: Settings) -> Session:
    place = folder.parent if folder.name == mailbox.FOLDER else folder
    if place.parent == settings.logs / "runs" and (place / RECORD).exists():
        return Session(place.name, folder, settings, place)
    is_inside = settings.logs in place.parents and not (settings.logs / "runs" / place.name / RECORD).exists()
    return Session(str(place.relative_to(settings.logs) if is_inside else place), folder, settings)


def _session_folders(root: Path) -> Iterator[Path]:
    for count, (top, names, _) in enumerate(os.walk(root)):
        if count > _MOST_FOLDERS:
            raise LimitError(f"{root} has over {_MOST_FOLDERS:,} folders to search", "Give a narrower `root`.")
        if re.fullmatch(rf"{mailbox.FOLDER}(-\d+)?", Path(top).name) and mailbox.is_session(Path(top)):
            yield Path(top)
            names.clear()
        is_deep = len(Path(top).parts) - len(root.parts) >= _DEEPEST
        names[:] = [name for name in names if not (is_deep or name.startswith("."))]
