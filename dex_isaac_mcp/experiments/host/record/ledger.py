"""Reads and writes the files in a goal's folder.

Each file is replaced whole, so a reader needs no lock, and a writer that is killed leaves the old file or the new one.
"""

import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, TypeVar

from dex_isaac_mcp.core.files import atomic_write, file_lock, is_locked
from dex_isaac_mcp.core.schema import dump, parse
from dex_isaac_mcp.errors import BadArgumentError, BadFileError, NotFoundError, choices_hint, short_repr
from dex_isaac_mcp.experiments.host.record.records import (
    CodeRecord,
    Conclusion,
    Experiment,
    ExperimentProgress,
    ExperimentRun,
    Goal,
    Note,
    Proposal,
    StoredAudit,
)
from dex_isaac_mcp.experiments.tools.results import AuditResult
from dex_isaac_mcp.protocol.mailbox import sender
from dex_isaac_mcp.runners.local import LocalRunner
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.train.host.runs.episodes import Episode, read_episodes

FORMAT_VERSION = 2

GOAL = "goal.json"
# In an experiment's folder:
PARAMETERS = "parameters.json"
MANIFEST = "files.json"
DIFF = "code.diff"
CLIP = "clip.gif"
# In an experiment's work folder:
STARTING_LOCK = "starting.lock"
DRIVER_JOB = "driver"

T = TypeVar("T")

_GOAL_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,59}")
_FILE_NAMES = {
    Proposal: "proposal.json",
    ExperimentProgress: "progress.json",
    CodeRecord: "code.json",
    Conclusion: "conclusion.json",
}
_GITIGNORE = ".*\n!.gitignore\n*.gif\nreport.html\n"
_RESTORE_HINT = "Restore the file from git, or repair it by hand."


class Ledger:
    """The folder that holds one goal's record. Goal names ignore case."""

    def __init__(self, settings: Settings, name: str) -> None:
        if not _GOAL_NAME.fullmatch(name):
            hint = "Use up to 60 ASCII letters, digits, underscores, dots and hyphens. Begin with a letter or a digit."
            raise BadArgumentError(f"{short_repr(name)} cannot be a goal's name", hint)
        self.name = next((known for known in goal_names(settings) if known.casefold() == name.casefold()), name)
        self.settings = settings
        self.folder = settings.experiments / self.name

    @classmethod
    def find(cls, settings: Settings, name: str) -> "Ledger":
        """Open the ledger of a goal that must already exist."""
        known = goal_names(settings)
        if name.casefold() not in map(str.casefold, known):
            hint = f"{choices_hint(name, known, 'goals')} Use exp_goal to create one."
            raise NotFoundError(f"there is no goal {short_repr(name)} in {settings.experiments}", hint)
        return cls(settings, name)

    @classmethod
    def find_experiment(cls, settings: Settings, experiment_id: str) -> tuple["Ledger", int]:
        """Give the ledger and the number of the experiment with an id such as reach-002."""
        name, _, digits = experiment_id.strip().rpartition("-")
        with suppress(NotFoundError):
            ledger = cls.find(settings, name)
            if re.fullmatch("[0-9]{1,3}", digits) and int(digits) in ledger.numbers():
                return ledger, int(digits)
        hint = "An experiment must be proposed first. exp_propose gives its id, and exp_status lists the existing ones."
        raise NotFoundError(f"there is no proposal {short_repr(experiment_id)}", hint)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the goal, for a write that depends on what was just read. Hold this lock only briefly."""
        with file_lock(self.folder / ".lock"):
            if not (self.folder / ".gitignore").exists():
                write_text(self.folder / ".gitignore", _GITIGNORE)
            yield

    def experiment_locked(self, number: int) -> AbstractContextManager[object]:
        """Lock one experiment, so that one caller at a time starts, stops or concludes it."""
        return file_lock(self.folder_of(number) / ".lock")

    def stored_path(self, path: Path) -> str:
        """A path as the record stores it: as ./PATH if it is inside the project, so that the project can move."""
        project = self.settings.experiments.parent.resolve()
        path = path.resolve()
        return f"./{path.relative_to(project)}" if path.is_relative_to(project) else str(path)

    def resolved_path(self, stored: str) -> str:
        """The reverse of `stored_path`."""
        return str(self.settings.experiments.parent.resolve() / stored) if stored.startswith("./") else stored

    def goal(self) -> Goal | None:
        goal = load_record(Goal, self.folder / GOAL)
        if goal and not (goal.revisions and all(revision.criteria for revision in goal.revisions)):
            raise BadFileError(f"{self.folder / GOAL} has no criteria", _RESTORE_HINT)
        return goal

    def set_goal(self, goal: Goal) -> None:
        write_versioned(self.folder / GOAL, dump(goal))

    def notes(self) -> list[Note]:
        """The goal's notes, oldest first."""
        notes = (load_record(Note, path) for path in self._note_files())
        return [note for note in notes if note]

    def add_note(self, note: Note) -> None:
        last = max((int(path.stem) for path in self._note_files()), default=0)
        write_versioned(self.folder / "notes" / f"{last + 1:03}.json", dump(note))

    def numbers(self) -> list[int]:
        """The numbers of the goal's experiments, in order."""
        return sorted(int(path.parent.name) for path in self.folder.glob(f"[0-9][0-9][0-9]/{_FILE_NAMES[Proposal]}"))

    def folder_of(self, number: int) -> Path:
        """The folder of an experiment's record."""
        return self.folder / f"{number:03}"

    def work_folder(self, number: int, proposal: Proposal) -> Path:
        """The folder of an experiment's driver job and snapshots.

        It is under the logs folder, because containers and cluster nodes see that one.
        """
        return self.settings.logs / ".experiments" / f"{self.name}-{number:03}-{Path(proposal.token).name}"

    def driver_folder(self, experiment: Experiment) -> Path:
        """The job folder of the process that drives an experiment."""
        return self.work_folder(experiment.number, experiment.proposal) / DRIVER_JOB

    def is_driver_alive(self, experiment: Experiment) -> bool:
        """Whether an experiment's driver is running. It outlives the experiment's ending while it makes the clip."""
        return LocalRunner().is_running(self.driver_folder(experiment))

    def save(self, number: int, record: Proposal | ExperimentProgress | CodeRecord | Conclusion) -> None:
        write_versioned(self.folder_of(number) / _FILE_NAMES[type(record)], dump(record))

    def experiment(self, number: int) -> Experiment:
        """Read an experiment's files.

        Whether it is running is asked both before and after, because it may start or end while they are read.
        """
        folder = self.folder_of(number)
        proposal = load_record(Proposal, folder / _FILE_NAMES[Proposal])
        if not proposal:
            raise NotFoundError(f"{folder} has no {_FILE_NAMES[Proposal]}", _RESTORE_HINT)
        work_folder = self.work_folder(number, proposal)
        was_running = is_starting_or_running(work_folder)
        progress = load_record(ExperimentProgress, folder / _FILE_NAMES[ExperimentProgress])
        runs = progress.all_runs if progress else ()
        episodes = {run.name: _verified_episodes(_episodes_file(folder, run.name), run) for run in runs}
        fresh_episodes: dict[str, list[Episode]] = {}
        for index, run in enumerate(progress.confirmations if progress else ()):
            file = _episodes_file(folder, confirmation_name(index))
            fresh_episodes.setdefault(run.name, []).extend(_verified_episodes(file, run) or ())
        return Experiment(
            goal=self.name,
            number=number,
            proposal=proposal,
            progress=progress,
            code=load_record(CodeRecord, folder / _FILE_NAMES[CodeRecord]),
            conclusion=load_record(Conclusion, folder / _FILE_NAMES[Conclusion]),
            parameters=read_versioned(folder / PARAMETERS).get("parameters", {}),
            episodes={run_name: verified for run_name, verified in episodes.items() if verified},
            fresh_episodes=fresh_episodes,
            is_running=bool(progress and not progress.ending and (was_running or is_starting_or_running(work_folder))),
        )

    def manifest(self, number: int) -> dict[str, str]:
        """The fingerprint of each file of an experiment's code."""
        return dict(read_versioned(self.folder_of(number) / MANIFEST).get("files", {}))

    def last_audit(self) -> AuditResult | None:
        loaded = (load_record(StoredAudit, path) for path in self.folder.glob("audits/[!.]*.json"))
        audits = [stored for stored in loaded if stored]
        return max(audits, key=lambda stored: stored.time).audit if audits else None

    def audit(self, key: str) -> AuditResult | None:
        stored = load_record(StoredAudit, self.folder / "audits" / f"{key}.json")
        return stored.audit if stored else None

    def save_audit(self, key: str, audit: StoredAudit) -> None:
        write_versioned(self.folder / "audits" / f"{key}.json", dump(audit))

    def save_episodes(self, number: int, run_name: str, episodes: list[Episode]) -> str:
        """Store the episodes of an evaluation under a run's name or a `confirmation_name`, and give their digest."""
        lines = "".join(json.dumps(episode) + "\n" for episode in episodes)
        write_text(_episodes_file(self.folder_of(number), run_name), lines)
        return digest_of(episodes)

    def _note_files(self) -> list[Path]:
        files = [path for path in self.folder.glob("notes/*.json") if re.fullmatch("[0-9]+", path.stem)]
        return sorted(files, key=lambda path: int(path.stem))


def goal_names(settings: Settings) -> list[str]:
    """The names of all goals on record."""
    return sorted(path.parent.name for path in settings.experiments.glob(f"*/{GOAL}"))


def confirmation_name(index: int) -> str:
    """What the episodes of an experiment's confirmations are stored as, counted from 0."""
    return f"fresh{index + 1}"


def timestamp(seconds: float | None = None) -> str:
    """A Unix time, or now, as the record stores it: in UTC, in a form that sorts as text."""
    moment = datetime.fromtimestamp(time.time() if seconds is None else seconds, timezone.utc)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def signature() -> dict[str, Any]:
    """The fields of `Signed`, for a record that is written now."""
    return {"time": timestamp(), "by": sender()}


def digest_of(values: object) -> str:
    """A short hash of JSON values. It is not of a file's bytes, because git may change those."""
    import hashlib  # It is slow to import, and exp_status seldom needs it.

    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def read_versioned(path: Path) -> dict[str, Any]:
    """Read a JSON file of the record, without its version. The result is empty if there is no such file."""
    try:
        data = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (ValueError, RecursionError) as error:
        raise BadFileError(f"{path} is not JSON: {error}", _RESTORE_HINT) from None
    version = data.pop("version", None) if isinstance(data, dict) else None
    if not isinstance(version, int) or not data:
        raise BadFileError(f"{path} is not a JSON object with a `version` and other keys", _RESTORE_HINT)
    if version > FORMAT_VERSION:
        raise BadFileError(f"{path} is from a later release", "Upgrade dex-isaac-mcp.")
    return dict(data)


def write_versioned(path: Path, values: Mapping[str, Any]) -> None:
    """Write a JSON file of the record, with the format's version."""
    write_text(path, json.dumps({"version": FORMAT_VERSION, **values}, indent=1, ensure_ascii=False) + "\n")


def write_text(path: Path, text: str) -> None:
    """Replace a file atomically, and flush it to the disk."""
    with atomic_write(path) as partial, partial.open("w", encoding="utf-8", errors="replace", newline="") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())


def load_record(kind: type[T], path: Path) -> T | None:
    """Read a JSON file of the record as one of its classes. None if there is no such file."""
    data = read_versioned(path)
    try:
        return parse(kind, data, "key") if data else None
    except BadArgumentError as error:
        raise BadFileError(f"{path}: {error.message}", _RESTORE_HINT) from None


def is_starting_or_running(work_folder: Path) -> bool:
    """Whether the driver of an experiment or a search is alive, or is being started."""
    return is_locked(work_folder / STARTING_LOCK) or LocalRunner().is_running(work_folder / DRIVER_JOB)


def _episodes_file(folder: Path, run_name: str) -> Path:
    kind = Path(run_name).name.rpartition("-")[2].partition(".")[0]  # "s42", of "reach-002-s42.2".
    return folder / f"episodes-{kind}.jsonl"


def _verified_episodes(file: Path, run: ExperimentRun) -> list[Episode] | None:
    """A run's stored episodes, unless they are missing or do not match their digest."""
    if not run.digest:
        return None
    try:
        episodes = read_episodes(file)
    except (FileNotFoundError, BadFileError):
        return None
    return episodes if digest_of(episodes) == run.digest else None
