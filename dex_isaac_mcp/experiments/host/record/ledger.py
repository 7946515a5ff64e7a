"""A goal's folder. Each file is replaced whole, so a reader needs no lock, and a kill leaves the old or the new."""

import hashlib
import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, TypeVar

from dex_isaac_mcp.core.files import atomic_write, file_lock, is_locked
from dex_isaac_mcp.core.schema import dump, parse
from dex_isaac_mcp.errors import BadArgumentError, BadFileError, NotFoundError, did_you_mean, join_names, short_repr
from dex_isaac_mcp.experiments.host.record.records import (
    Code,
    Conclusion,
    Experiment,
    Goal,
    KeptAudit,
    Note,
    Progress,
    Proposal,
    Training,
)
from dex_isaac_mcp.experiments.tools.results import Audited
from dex_isaac_mcp.protocol.mailbox import sender
from dex_isaac_mcp.runners.local import LocalRunner
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.train.host.runs.episodes import Episode, read_episodes

FORMAT_VERSION = 1
GOAL, PARAMETERS, MANIFEST, DIFF, CLIP = "goal.json", "parameters.json", "files.json", "code.diff", "clip.gif"
STARTING, DRIVER = "starting.lock", "driver"

T = TypeVar("T")

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,59}")
_FILES = {Proposal: "proposal.json", Progress: "progress.json", Code: "code.json", Conclusion: "conclusion.json"}
_IGNORED = ".*\n!.gitignore\n*.gif\nreport.html\n"
_RESTORE = "Restore it from git, or mend it by hand."


class Ledger:
    def __init__(self, settings: Settings, name: str) -> None:
        if not _NAME.fullmatch(name):
            hint = "Use up to 60 of the ASCII letters, digits, _ . and -, and begin with a letter or a digit."
            raise BadArgumentError(f"{short_repr(name)} cannot be a goal's name", hint)
        self.name = next((each for each in names(settings) if each.casefold() == name.casefold()), name)
        self.settings, self.folder = settings, settings.experiments / self.name

    @classmethod
    def find(cls, settings: Settings, name: str) -> "Ledger":
        if name.casefold() not in map(str.casefold, known := names(settings)):
            hint = f"{did_you_mean(name, known)}The goals are: {join_names(known)}. exp_goal fixes a new one."
            raise NotFoundError(f"no goal {short_repr(name)} in {settings.experiments}", hint)
        return cls(settings, name)

    @classmethod
    def of_experiment(cls, settings: Settings, wanted: str) -> tuple["Ledger", int]:
        name, _, digits = wanted.strip().rpartition("-")
        with suppress(NotFoundError):
            ledger = cls.find(settings, name)
            if re.fullmatch("[0-9]{1,3}", digits) and int(digits) in ledger.numbers():
                return ledger, int(digits)
        hint = "Nothing runs unless it was written down first: exp_propose gives an id, and exp_status lists them."
        raise NotFoundError(f"there is no proposal {short_repr(wanted)}", hint)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """For whoever writes on the strength of what they have read. It is held only briefly."""
        with file_lock(self.folder / ".lock"):
            if not (self.folder / ".gitignore").exists():
                write_text(self.folder / ".gitignore", _IGNORED)
            yield

    def portable(self, path: Path) -> str:
        """One in the project that holds the record is kept as ./PATH, so that the project can move."""
        top, path = self.settings.experiments.parent.resolve(), path.resolve()
        return f"./{path.relative_to(top)}" if path.is_relative_to(top) else str(path)

    def located(self, kept: str) -> str:
        return str(self.settings.experiments.parent.resolve() / kept) if kept.startswith("./") else kept

    def goal(self) -> Goal | None:
        goal = _read(Goal, self.folder / GOAL)
        if goal and not (goal.revisions and all(each.criteria for each in goal.revisions)):
            raise BadFileError(f"{self.folder / GOAL} has no criteria", _RESTORE)
        return goal

    def set_goal(self, goal: Goal) -> None:
        write(self.folder / GOAL, dump(goal))

    def notes(self) -> list[Note]:
        return list(filter(None, (_read(Note, path) for path in self._note_files())))

    def add_note(self, note: Note) -> None:
        last = max((int(path.stem) for path in self._note_files()), default=0)
        write(self.folder / "notes" / f"{last + 1:03}.json", dump(note))

    def numbers(self) -> list[int]:
        return sorted(int(path.parent.name) for path in self.folder.glob(f"[0-9][0-9][0-9]/{_FILES[Proposal]}"))

    def folder_of(self, number: int) -> Path:
        return self.folder / f"{number:03}"

    def work_of(self, number: int, proposal: Proposal) -> Path:
        """For its driver's job and its snapshots. Containers and cluster nodes see the logs folder."""
        return self.settings.logs / ".experiments" / f"{self.name}-{number:03}-{Path(proposal.token).name}"

    def save(self, number: int, record: Proposal | Progress | Code | Conclusion) -> None:
        write(self.folder_of(number) / _FILES[type(record)], dump(record))

    def experiment(self, number: int) -> Experiment:
        """Whether it runs is asked before and after: it may begin or end while its files are read."""
        folder = self.folder_of(number)
        if not (proposal := _read(Proposal, folder / _FILES[Proposal])):
            raise NotFoundError(f"{folder} has no proposal", _RESTORE)
        work = self.work_of(number, proposal)
        was_running, progress = _is_driven(work), _read(Progress, folder / _FILES[Progress])
        runs = [*filter(None, [progress.smoke]), *progress.runs] if progress else []
        return Experiment(
            self.name,
            number,
            proposal,
            progress,
            _read(Code, folder / _FILES[Code]),
            _read(Conclusion, folder / _FILES[Conclusion]),
            read(folder / PARAMETERS).get("parameters", {}),
            {run.name: episodes for run in runs if (episodes := _episodes(folder, run))},
            is_running=bool(progress and not progress.ending and (was_running or _is_driven(work))),
        )

    def manifest(self, number: int) -> dict[str, str]:
        """The digest of each file of its code."""
        return dict(read(self.folder_of(number) / MANIFEST).get("files", {}))

    def last_audit(self) -> Audited | None:
        kept = list(filter(None, (_read(KeptAudit, path) for path in self.folder.glob("audits/[!.]*.json"))))
        return max(kept, key=lambda each: each.time).audit if kept else None

    def audit(self, key: str) -> Audited | None:
        return kept.audit if (kept := _read(KeptAudit, self.folder / "audits" / f"{key}.json")) else None

    def save_audit(self, key: str, audit: KeptAudit) -> None:
        write(self.folder / "audits" / f"{key}.json", dump(audit))

    def save_episodes(self, number: int, run_name: str, episodes: list[Episode]) -> str:
        """Returns their digest."""
        write_text(_episodes_file(self.folder_of(number), run_name), "".join(json.dumps(e) + "\n" for e in episodes))
        return digest_of(episodes)

    def _note_files(self) -> list[Path]:
        files = [path for path in self.folder.glob("notes/*.json") if re.fullmatch("[0-9]+", path.stem)]
        return sorted(files, key=lambda path: int(path.stem))


def names(settings: Settings) -> list[str]:
    return sorted(path.parent.name for path in settings.experiments.glob(f"*/{GOAL}"))


def now() -> str:
    return time_text(time.time())


def time_text(seconds: float) -> str:
    """In UTC. Times in this form sort as text."""
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def signed() -> dict[str, Any]:
    return {"time": now(), "by": sender()}


def digest_of(values: object) -> str:
    """Of the values and not of a file's bytes, which git may change."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def read(path: Path) -> dict[str, Any]:
    """Empty where there is no file."""
    try:
        data = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (ValueError, RecursionError) as error:
        raise BadFileError(f"{path} is not JSON: {error}", _RESTORE) from None
    if not (isinstance(data, dict) and isinstance(version := data.pop("version", None), int) and data):
        raise BadFileError(f"{path} is no record with a version", _RESTORE)
    if version > FORMAT_VERSION:
        raise BadFileError(f"{path} is from a later release", "Upgrade dex-isaac-mcp.")
    return data


def write(path: Path, values: Mapping[str, Any]) -> None:
    write_text(path, json.dumps({"version": FORMAT_VERSION, **values}, indent=1, ensure_ascii=False) + "\n")


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as partial, partial.open("w", encoding="utf-8", errors="replace", newline="") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())


def _read(kind: type[T], path: Path) -> T | None:
    try:
        return parse(kind, data, "key") if (data := read(path)) else None
    except BadArgumentError as error:
        raise BadFileError(f"{path}: {error.message}", _RESTORE) from None


def _is_driven(work: Path) -> bool:
    return is_locked(work / STARTING) or LocalRunner().is_running(work / DRIVER)


def _episodes_file(folder: Path, run_name: str) -> Path:
    return folder / f"episodes-{Path(run_name).name.rpartition('-')[2].partition('.')[0]}.jsonl"


def _episodes(folder: Path, run: Training) -> list[Episode] | None:
    with suppress(FileNotFoundError, BadFileError):
        if run.digest and digest_of(episodes := read_episodes(_episodes_file(folder, run.name))) == run.digest:
            return episodes
    return None
