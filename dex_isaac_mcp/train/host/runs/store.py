"""Finds the runs in the logs folder: those of train_start, under runs/, and those that came from elsewhere."""

import math
import os
import re
from contextlib import suppress
from dataclasses import field
from functools import cached_property
from pathlib import Path
from typing import Any

from dex_isaac_mcp.config.task_names import ROBOT_FILE
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.errors import (
    BadArgumentError,
    BadFileError,
    NotFoundError,
    WrongStateError,
    did_you_mean,
    join_names,
    short_repr,
)
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.runners.base import read_exit, read_record
from dex_isaac_mcp.settings import CONTAINER_WORKDIR, Settings
from dex_isaac_mcp.train.host.overrides import knob_text
from dex_isaac_mcp.train.host.runs import layouts, output
from dex_isaac_mcp.train.host.trainers.base import Trainer
from dex_isaac_mcp.train.host.trainers.registry import trainer_of

RECORD = "launch.json"
FOUND = "found.json"
GIT_DIFF = "git.diff"
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")
ONLINE = "wandb:"

_CLOCK_SLACK_SECONDS = 60
# Isaac Lab's scripts print the experiment's folder, and then how the name of the run's folder in it begins.
_ANNOUNCED = re.compile(
    r"Logging experiment in directory: ([^\r\n]+)(?:\s+Exact experiment name requested from command line: (\S+))?"
)


@frozen
class Run:
    """A training run, as its folders record it.

    Attributes:
        log_dir: Where its trainer writes metrics and checkpoints. None until that is found, and for a run on W&B.
        folder: Its own folder under runs/. Only a run that train_start began has one.
        record: Its launch.json, which is empty for a run from elsewhere.
    """

    name: str
    log_dir: Path | None
    folder: Path | None = None
    record: dict[str, Any] = field(default_factory=dict)

    @property
    def trainer(self) -> Trainer:
        return trainer_of(self.record)

    @property
    def world_size(self) -> int:
        """How many processes train it, on all nodes together."""
        return int(self.record.get("processes") or 1) * int(self.record.get("nodes") or 1)

    def require_folder(self, consequence: str) -> Path:
        """Give the run's own folder, or refuse a run that was started elsewhere. `consequence` ends that message."""
        if not self.folder:
            hint = (
                "Its metrics and checkpoints can still be read, and train_wait can wait for a metric to cross a value."
            )
            raise WrongStateError(f"{self.name} was not started by train_start, so it {consequence}", hint)
        return self.folder

    def checkpoints(self) -> list[layouts.Checkpoint]:
        """List the trainer's own checkpoints, by step."""
        return [checkpoint for folder in self._log_folders() for checkpoint in layouts.checkpoints_in(folder)]

    def metric_files(self) -> list[Path]:
        """List its event files or offline W&B files, oldest first."""
        files = [file for folder in self._log_folders() for file in layouts.metric_files(folder)]
        if not files and self.folder:
            return layouts.metric_files(self.folder)
        return files

    def session_folders(self) -> list[Path]:
        """List where its live session may be. A user's script may give `wrap` its log folder."""
        return [folder / mailbox.FOLDER for folder in (self.folder, self.log_dir) if folder]

    def session_folder(self) -> Path | None:
        """Find the folder of its latest live session, if it had one."""
        return next(filter(mailbox.is_session, self.session_folders()), None)

    def overrides(self) -> list[str]:
        """Give its `extra_args`, and then its live changes as overrides."""
        changed = self.steering().get("changed", {})
        return [*self.record.get("extra_args", ()), *(knob_text(name, value) for name, value in changed.items())]

    def steering(self) -> dict[str, Any]:
        """Read the last status of its live session. It is empty for a run that had none."""
        for folder in self.session_folders():
            if status := mailbox.read(folder / mailbox.STATUS):
                return status
        return {}

    def parameter_files(self) -> list[str]:
        """List the files in which its configuration is saved: all in params/, and its robot JSON."""
        files = list(self.log_dir.glob("params/*")) if self.log_dir else []
        if self.folder and (self.folder / ROBOT_FILE).exists():
            files.append(self.folder / ROBOT_FILE)
        return sorted(map(str, files))

    def products(self) -> list[Path]:
        """List the files that it writes as it trains."""
        return [*self.metric_files(), *(checkpoint.path for checkpoint in self.checkpoints())]

    def seed(self) -> int | None:
        """Give its seed. The one that the trainer saved comes first, since an override or the task may have set it."""
        # Of several processes, each may have saved its own seed over that of the first.
        if self.log_dir and self.world_size == 1:
            saved = re.search(r"(?m)^seed: (\d+)\s*$", output.head(self.log_dir / "params/agent.yaml"))
            if saved:
                return int(saved[1])
        return self.record.get("seed")

    def _log_folders(self) -> list[Path]:
        """In the run's own folder, a script may keep its metrics and its checkpoints in any subfolders."""
        if self.folder and self.log_dir == self.folder:
            return _log_folders_inside(self.folder)
        return [self.log_dir] if self.log_dir else []


class Store:
    """The runs in one logs folder. Make a new one for each call, because it searches that folder only once."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.logs = settings.logs
        self.runs_dir = self.logs / "runs"
        self.evals_dir = self.logs / "evals"

    def all(self) -> list[Run]:
        """List every run, newest first."""
        started = [self._started_run(name) for name in self.started_names()]
        claimed = {run.log_dir for run in started}
        others = [run for run in self.from_elsewhere() if run.log_dir not in claimed]
        return sorted([*started, *others], key=self.start_time, reverse=True)

    def from_elsewhere(self) -> list[Run]:
        """List the folders with metrics or checkpoints outside runs/. A run of train_start may log in one of them."""
        return [self.run_from_elsewhere(folder) for folder in self._other_folders]

    def find(self, name: str) -> Run:
        """Find a run by its name, by its path under the logs folder, or by the run name in its folder's name."""
        if name.startswith(ONLINE):
            return Run(name, None)
        if NAME.fullmatch(name) and (self.runs_dir / name / RECORD).exists():
            return self._started_run(name)
        if folder := self._folder_at(name):
            return self._find_by_folder(name, folder)
        matches = [folder for folder in self._other_folders if name in (layouts.name_of(folder), folder.name)]
        if len(matches) == 1:
            return self.run_from_elsewhere(matches[0])
        if matches:
            raise self._ambiguous(name, matches)
        if in_experiment := [folder for folder in self._other_folders if folder.parent.name == name]:
            raise NotFoundError(f"{short_repr(name)} is an experiment, not a run", self._choices(in_experiment))
        guess = did_you_mean(name, [*self.started_names(), *(run.name for run in self.from_elsewhere())])
        raise NotFoundError(f"there is no run {short_repr(name)} in {self.logs}", f"{guess}train_list lists the runs.")

    def is_taken(self, name: str) -> bool:
        """Whether a run has this name. A folder from elsewhere counts: it could be mistaken for the new run's."""
        return (self.runs_dir / name).exists() or any(layouts.name_of(folder) == name for folder in self._other_folders)

    def evals_of(self, run: Run) -> Path:
        """Give the folder for a run's evaluations and clips. A folder from elsewhere is never written to."""
        return run.folder / "evals" if run.folder else self.evals_dir / re.sub(r"[^\w-]", "_", run.name)[-200:]

    def on_host(self, path: str) -> Path:
        """Translate a path from a container or Isaac Lab's working folder. A relative one is in the logs folder."""
        for prefix in (CONTAINER_WORKDIR / "logs", Path("logs")):
            if Path(path).is_relative_to(prefix) and not os.path.exists(self.logs / path):  # noqa: PTH110
                return self.logs / Path(path).relative_to(prefix)
        return self.logs / Path(path).expanduser()

    @cached_property
    def _other_folders(self) -> list[Path]:
        """The folders with metrics or checkpoints that are outside the runs' own folders."""
        own_folders = [self.runs_dir / name for name in self.started_names()]
        return list(layouts.run_folders(self.logs, {*own_folders, self.evals_dir}))

    def started_names(self) -> list[str]:
        """List the names of the runs that train_start began, without reading them."""
        return [path.parent.name for path in self.runs_dir.glob(f"*/{RECORD}") if NAME.fullmatch(path.parent.name)]

    def start_time(self, run: Run) -> float:
        """When a run began, in seconds since the epoch. For one from elsewhere, it is when its folder last changed."""
        try:
            return float(run.record.get("time") or (run.log_dir or self.logs).stat().st_mtime)
        except OSError:
            return 0.0

    def _folder_at(self, name: str) -> Path | None:
        path = self.on_host(name.replace("\\", "/"))
        if ".." in path.parts or not path.is_relative_to(self.logs):
            hint = "Copy the run into that folder, or set ISAAC_MCP_LOGS_DIR to a folder that holds it."
            raise BadArgumentError(f"{short_repr(name)} is outside the logs folder {self.logs}", hint)
        return path if os.path.isdir(path) else None  # noqa: PTH112 (Path's raises on a long name)

    def _find_by_folder(self, name: str, folder: Path) -> Run:
        if folder.parent == self.runs_dir and (folder / RECORD).exists():
            return self._started_run(folder.name)
        if not _has_logs(folder) and (inside := [other for other in self._other_folders if folder in other.parents]):
            raise self._ambiguous(name, inside)
        for started in self.started_names():
            with suppress(BadFileError):  # A run that cannot be read must not hide another.
                if (run := self._started_run(started)).log_dir == folder:
                    return run
        return self.run_from_elsewhere(folder)

    def _ambiguous(self, name: str, folders: list[Path]) -> BadArgumentError:
        return BadArgumentError(f"{short_repr(name)} stands for {len(folders)} run folder(s)", self._choices(folders))

    def _choices(self, folders: list[Path]) -> str:
        return f"Give one of: {join_names(self.run_from_elsewhere(folder).name for folder in folders)}."

    def run_from_elsewhere(self, folder: Path) -> Run:
        """Its name is its path. A final slash tells it from a run of train_start that has the same name."""
        name = folder.relative_to(self.logs).as_posix()
        if "/" not in name and (self.runs_dir / name).exists():
            name += "/"
        return Run(name, folder)

    def _started_run(self, name: str) -> Run:
        """Read a run of train_start. Once its trainer's log folder is found, found.json remembers it."""
        folder = self.runs_dir / name
        record = read_record(folder, RECORD)
        if record.get("version", 0) > supervisor.FORMAT_VERSION:
            raise BadFileError(f"{folder / RECORD} is from a later release", "Upgrade dex-isaac-mcp.")
        if remembered := read_record(folder, FOUND).get("log_dir"):
            return Run(name, self.logs / remembered, folder, record)
        if trainer_of(record).logs_in_run_folder:
            return Run(name, folder, folder, record)
        log_dir = self._discover_log_dir(folder, Run(name, None, folder, record))
        run = Run(name, log_dir, folder, record)
        if log_dir and log_dir != folder:
            with suppress(OSError):  # A relative path lets the logs folder move.
                kept = log_dir.relative_to(self.logs) if log_dir.is_relative_to(self.logs) else log_dir
                supervisor.write_json(folder / FOUND, log_dir=str(kept), seed=run.seed())
        return run

    def _discover_log_dir(self, folder: Path, run: Run) -> Path | None:
        """Go by what the trainer printed; or take the run's own folder; or look for a folder with the run's name."""
        # Of several processes, each announces a folder by its own clock, and only that of the first gets metrics.
        if run.world_size == 1 and (announced := self._announced_log_dir(folder, run)):
            return announced
        if _log_folders_inside(folder):
            return folder
        candidates = list(self._other_folders)
        logs_in_workdir = Path(run.record.get("workdir", self.settings.home), "logs")
        if logs_in_workdir != self.logs:
            candidates += layouts.run_folders(logs_in_workdir)
        began = run.record.get("time", 0) - _CLOCK_SLACK_SECONDS
        ended = read_exit(folder).get("time", math.inf) + _CLOCK_SLACK_SECONDS
        named = [candidate for candidate in candidates if layouts.name_of(candidate) == run.name]
        timely = [candidate for candidate in named if began < candidate.stat().st_mtime < ended]
        return max(timely, key=os.path.getmtime, default=None)

    def _announced_log_dir(self, folder: Path, run: Run) -> Path | None:
        announced = _ANNOUNCED.search(output.head(folder / supervisor.LOG))
        if not announced:
            return None
        experiment = self.on_host(announced[1].strip())
        prefix = announced[2]
        candidates = [path for path in experiment.glob("*") if prefix and path.name.startswith(prefix)]
        if run.record.get("named"):
            return next((path for path in (*candidates, experiment) if layouts.name_of(path) == run.name), None)
        unclaimed = [path for path in candidates if not (self.runs_dir / layouts.name_of(path)).exists()]
        if len(unclaimed) == 1:
            return unclaimed[0]
        return experiment if not prefix and _has_logs(experiment) else None


def _has_logs(folder: Path) -> bool:
    return bool(layouts.metric_files(folder) or layouts.checkpoints_in(folder))


def _log_folders_inside(run_folder: Path) -> list[Path]:
    return list(layouts.run_folders(run_folder, (run_folder / "evals", run_folder / "wandb")))
