"""Finds live sessions, and tells the state of each."""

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

_DEEPEST = 7
_MOST_FOLDERS = 100_000
_SECONDS_WITHOUT_HEARTBEAT = 60
_STALL_SECONDS = 30
_STALL_ITERATIONS = 10


class SessionStatus(NamedTuple):
    """The state of a live session, with the files that it was judged from.

    Attributes:
        info: Its session.json, which is empty until the run has wrapped its env.
        status: Its status.json.
    """

    state: State
    reason: str | None
    info: Record
    status: Record

    @property
    def is_alive(self) -> bool:
        return self.state in ALIVE


@frozen
class Session:
    """A live session, as the host sees it from its folder.

    Attributes:
        job: The run's own folder, if train_start began it.
    """

    name: str
    folder: Path
    settings: Settings
    job: Path | None = None

    def read_status(self) -> SessionStatus:
        """Read the session's state. The lock is tested first: a run writes its last status before it lets go."""
        info = self.read(mailbox.SESSION)
        has_process = bool(info) and self._has_process(info)
        status = self.read(mailbox.STATUS)
        reported = status.get("state", "starting")
        if reported not in ALIVE:
            return SessionStatus(reported, status.get("reason"), info, status)
        if has_process:
            stall = self._stall_reason(status) if reported == "running" else None
            return SessionStatus("stalled" if stall else reported, stall, info, status)

        job = state.job_status(self.job, self.settings) if self.job else None
        job_reason = job.reason if job and job.reason else ""
        if info and job and job.state == "stopped":
            return SessionStatus("stopped", job_reason or "train_stop ended the run.", info, status)
        if info:
            process = f"{info.get('pid')} on {info.get('host')}"
            reason = f"The run's process, {process}, is gone, and did not close the session. {job_reason}"
            return SessionStatus("dead", reason.strip(), info, status)
        if job and job.is_alive:
            return SessionStatus("starting", job_reason or "The run's env has not been wrapped yet.", info, status)
        if not (self.folder / mailbox.SESSION).exists():
            hint = f"{job_reason} A script of your own must call dex_isaac_mcp.wrap. train_logs has the run's output."
            raise NotFoundError(f"the run {self.name} has ended, and never had a live session", hint.strip())
        if self.read(mailbox.SESSION):  # It was written since the first look.
            return self.read_status()
        return SessionStatus("dead", "The session's files are damaged.", {}, {})

    def read(self, name: str) -> Record:
        """Read one of the session's JSON files, and refuse one from a later release."""
        path = self.folder / name
        record = mailbox.read(path)
        mailbox.require_known(record, path)
        return record

    def _has_process(self, info: Record) -> bool:
        """On this machine the lock tells at once. For a run on another, only a heartbeat that has stopped does."""
        with suppress(OSError):
            if is_locked(self.folder / mailbox.LOCK):
                return True
            if info.get("boot") and info["boot"] == mailbox.boot_id():
                return False
        has_ended = self.job and (self.job / supervisor.EXIT).exists()
        return not has_ended and self._seconds_since_written(mailbox.LOCK) < _SECONDS_WITHOUT_HEARTBEAT

    def _stall_reason(self, status: Record) -> str | None:
        seconds_per_iteration = status.get("seconds_per_iteration")
        allowed = self.settings.train.stall_seconds
        if seconds_per_iteration:
            allowed = max(min(_STALL_SECONDS, allowed), _STALL_ITERATIONS * seconds_per_iteration)
        quiet = self._seconds_since_written(mailbox.STATUS)
        if quiet < allowed:
            return None
        pace = f", though one usually takes {seconds_per_iteration:.2g} s" if seconds_per_iteration else ""
        return f"The run has reported no iteration for {quiet:.0f} s{pace}. It hangs, or its disk is full."

    def _seconds_since_written(self, name: str) -> float:
        try:
            written = (self.folder / name).stat().st_mtime
        except OSError:
            written = 0.0
        return time.time() - written


def of_run(run: Run, settings: Settings) -> Session:
    """Give a run's session. For a run that has none yet, give the one that it would have."""
    expected = run.session_folders() or [settings.logs / mailbox.FOLDER]
    return Session(run.name, run.session_folder() or expected[0], settings, run.folder)


def list_under(root: Path, settings: Settings) -> list[Session]:
    """List the sessions under a folder, newest first, including those of runs that have not wrapped their env yet."""
    store = Store(settings)
    found = {folder: _session_at(folder, settings) for folder in _session_folders(root)}
    for record in store.runs_dir.glob(f"*/{RECORD}"):
        job = record.parent
        if job.is_relative_to(root) and NAME.fullmatch(job.name) and job / mailbox.FOLDER not in found:
            session = of_run(store.find(job.name), settings)
            if session.folder in found or not (job / supervisor.EXIT).exists():
                found[session.folder] = session
    return sorted(found.values(), key=_start_time, reverse=True)


def owners_outside_runs(store: Store) -> Iterator[Path]:
    """Find the folders in the logs folder, other than those of train_start, that hold a live session."""
    for top in store.logs.glob("[!.]*"):
        if top not in (store.runs_dir, store.evals_dir):
            yield from (folder.parent for folder in _session_folders(top) if folder.name == mailbox.FOLDER)


def find(name: str | None, settings: Settings) -> Session:
    """Find a session by its run's name, or by a path under the logs folder or anywhere else.

    With no name, take the only session that is alive, or else the only one there is.
    """
    if not name:
        return _only_session(settings)
    store = Store(settings)
    if NAME.fullmatch(name) and (store.runs_dir / name / RECORD).exists():
        return of_run(store.find(name), settings)
    for path in (store.on_host(name), Path(os.path.expanduser(name)).absolute()):  # noqa: PTH111
        for folder in (path / mailbox.FOLDER, path):
            if mailbox.is_session(folder):
                return _session_at(folder, settings)
    guess = did_you_mean(name, [session.name for session in list_under(settings.logs, settings)])
    hint = f"{guess}live_status lists the sessions in the logs folder. For a session elsewhere, give its path."
    raise NotFoundError(f"there is no live session {short_repr(name)}", hint)


def _only_session(settings: Settings) -> Session:
    sessions = list_under(settings.logs, settings)
    if not sessions:
        hint = "Start a run with train_start, or give the path of a session elsewhere as `run_name`."
        raise NotFoundError(f"there is no live session in {settings.logs}", hint)
    candidates = [session for session in sessions if _is_alive(session)] or sessions
    if len(candidates) > 1:
        hint = f"Give one as `run_name`: {join_names(session.name for session in candidates)}."
        raise BadArgumentError(f"there are {len(candidates)} sessions to choose from", hint)
    return candidates[0]


def _is_alive(session: Session) -> bool:
    try:
        return session.read_status().is_alive
    except NotFoundError:
        return False


def _start_time(session: Session) -> float:
    """A session that has not begun counts as the newest."""
    return float(mailbox.read(session.folder / mailbox.SESSION).get("time", time.time()))


def _session_at(folder: Path, settings: Settings) -> Session:
    """Name a session after its run; or by its path, which is relative to the logs folder where that is unambiguous."""
    owner = folder.parent if folder.name == mailbox.FOLDER else folder
    if owner.parent == settings.logs / "runs" and (owner / RECORD).exists():
        return Session(owner.name, folder, settings, job=owner)
    can_be_relative = settings.logs in owner.parents and not (settings.logs / "runs" / owner.name / RECORD).exists()
    return Session(str(owner.relative_to(settings.logs) if can_be_relative else owner), folder, settings)


def _session_folders(root: Path) -> Iterator[Path]:
    for count, (top, subfolders, _) in enumerate(os.walk(root)):
        if count > _MOST_FOLDERS:
            raise LimitError(f"{root} has over {_MOST_FOLDERS:,} folders to search", "Give a narrower `root`.")
        folder = Path(top)
        if re.fullmatch(rf"{mailbox.FOLDER}(-\d+)?", folder.name) and mailbox.is_session(folder):
            yield folder
            subfolders.clear()
        elif len(folder.parts) - len(root.parts) >= _DEEPEST:
            subfolders.clear()
        else:
            subfolders[:] = [name for name in subfolders if not name.startswith(".")]
