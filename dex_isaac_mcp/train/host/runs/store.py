"""The runs in the logs folder: ours under runs/, each with its record, and those that came from elsewhere."""

import math
import os
import re
from contextlib import suppress
from dataclasses import field
from functools import cached_property
from pathlib import Path
from typing import Any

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
from dex_isaac_mcp.train.host.runs import layouts, output

RECORD, FOUND = "launch.json", "found.json"
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")
ONLINE = "wandb:"

_ANNOUNCED = re.compile(
    r"Logging experiment in directory: ([^\r\n]+)(?:\s+Exact experiment name requested from command line: (\S+))?"
)


@frozen
class Run:
    """`folder` and `record` are those of a run that was started here. `log_dir` is where its trainer writes."""

    name: str
    log_dir: Path | None
    folder: Path | None = None
    record: dict[str, Any] = field(default_factory=dict)

    def require_folder(self, consequence: str) -> Path:
        """Give the run's own folder, or refuse a run that was started elsewhere. `consequence` ends that message."""
        if not self.folder:
            hint = "Its metrics and checkpoints can be read, and train_wait can watch a metric."
            raise WrongStateError(f"{self.name} was not started by train_start, so it {consequence}", hint)
        return self.folder

    def checkpoints(self) -> list[layouts.Checkpoint]:
        return [each for folder in self._parts() for each in layouts.checkpoints_in(folder)]

    def metric_files(self) -> list[Path]:
        files = [each for folder in self._parts() for each in layouts.metric_files(folder)]
        return files or (layouts.metric_files(self.folder) if self.folder else [])

    def _parts(self) -> list[Path]:
        """In the run's own folder, a script may keep its metrics and its checkpoints in any subfolders."""
        if self.folder and self.log_dir == self.folder:
            return _inside(self.folder)
        return [self.log_dir] if self.log_dir else []

    def session_folders(self) -> list[Path]:
        """Where its live session may be. A user's script may give `wrap` its log folder."""
        return [each / mailbox.FOLDER for each in (self.folder, self.log_dir) if each]

    def steering(self) -> dict[str, Any]:
        """The last status of its live session, if it had one."""
        return next(filter(None, (mailbox.read(each / mailbox.STATUS) for each in self.session_folders())), {})

    def parameter_files(self) -> list[str]:
        saved = self.log_dir.glob("params/*") if self.log_dir else ()
        return sorted(map(str, [*saved, *(self.folder.glob("robot.json") if self.folder else ())]))

    def products(self) -> list[Path]:
        return [*self.metric_files(), *(each.path for each in self.checkpoints())]

    def seed(self) -> int | None:
        """The one that the trainer saved, where it did: an override or the task may have set it."""
        if _is_distributed(self.record):  # Each rank may have saved its own over the first one's.
            return self.record.get("seed")
        saved = re.search(
            r"(?m)^seed: (\d+)\s*$", output.head(self.log_dir / "params/agent.yaml") if self.log_dir else ""
        )
        return int(saved[1]) if saved else self.record.get("seed")


class Store:
    """It is for one call: it looks through the logs folder once."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.logs = settings, settings.logs
        self.runs_dir, self.evals_dir = self.logs / "runs", self.logs / "evals"

    def all(self) -> list[Run]:
        ours = [self._ours(name) for name in self._names()]
        claimed = {run.log_dir for run in ours}
        others = [Run(self._address(folder), folder) for folder in self._elsewhere if folder not in claimed]

        def age(run: Run) -> float:
            with suppress(OSError):
                return float(run.record.get("time") or (run.log_dir or self.logs).stat().st_mtime)
            return 0.0

        return sorted([*ours, *others], key=age, reverse=True)

    def find(self, name: str) -> Run:
        """Ours by its name; any by its path under the logs; or one from elsewhere by the name in its folder's."""
        if name.startswith(ONLINE):
            return Run(name, None)
        if NAME.fullmatch(name) and (self.runs_dir / name / RECORD).exists():
            return self._ours(name)
        if (folder := self._inside(name)) and folder.parent == self.runs_dir and (folder / RECORD).exists():
            return self._ours(folder.name)
        if folder:
            inner = [] if self._is_run(folder) else [each for each in self._elsewhere if folder in each.parents]
            if not inner:
                return next((run for run in self.all() if run.log_dir == folder), Run(self._address(folder), folder))
        else:
            inner = [each for each in self._elsewhere if name in (layouts.name_of(each), each.name)]
            near = [each for each in self._elsewhere if each.parent.name == name]
            if near and not inner:
                raise NotFoundError(
                    f"{short_repr(name)} is an experiment, not a run",
                    f"Give one of: {join_names(map(self._address, near))}.",
                )
        if len(inner) == 1 and not folder:
            return Run(self._address(inner[0]), inner[0])
        if inner:
            hint = f"Give one of: {join_names(map(self._address, inner))}."
            raise BadArgumentError(f"{short_repr(name)} stands for {len(inner)} run folder(s)", hint)
        names = [run.name for run in self.all()]
        raise NotFoundError(
            f"no run {short_repr(name)} in {self.logs}", f"{did_you_mean(name, names)}train_list names them."
        )

    def is_taken(self, name: str) -> bool:
        """A folder from elsewhere counts: the new run's trainer would be mistaken for it."""
        return (self.runs_dir / name).exists() or any(layouts.name_of(each) == name for each in self._elsewhere)

    def evals_of(self, run: Run) -> Path:
        """Where its evaluations and clips go. A folder from elsewhere is never written to."""
        return run.folder / "evals" if run.folder else self.evals_dir / re.sub(r"[^\w-]", "_", run.name)[-200:]

    def on_host(self, path: str) -> Path:
        """A path as a container, or Isaac Lab's working folder, has it."""
        for prefix in (CONTAINER_WORKDIR / "logs", Path("logs")):
            if Path(path).is_relative_to(prefix) and not os.path.exists(self.logs / path):  # noqa: PTH110
                return self.logs / Path(path).relative_to(prefix)
        return self.logs / Path(path).expanduser()

    @cached_property
    def _elsewhere(self) -> list[Path]:
        ours = tuple(self.runs_dir / name for name in self._names())
        return list(layouts.run_folders(self.logs, (*ours, self.evals_dir)))

    def _names(self) -> list[str]:
        return [path.parent.name for path in self.runs_dir.glob(f"*/{RECORD}") if NAME.fullmatch(path.parent.name)]

    def _is_run(self, folder: Path) -> bool:
        return bool(layouts.metric_files(folder) or layouts.checkpoints_in(folder))

    def _address(self, folder: Path) -> str:
        name = folder.relative_to(self.logs).as_posix()
        return f"{name}/" if "/" not in name and (self.runs_dir / name).exists() else name

    def _inside(self, name: str) -> Path | None:
        path = self.on_host(name.replace("\\", "/"))
        if ".." in path.parts or not path.is_relative_to(self.logs):
            raise BadArgumentError(
                f"{short_repr(name)} is outside the logs folder {self.logs}", "Set ISAAC_MCP_LOGS_DIR."
            )
        return path if os.path.isdir(path) else None  # noqa: PTH112 (Path's raises on a long name)

    def _ours(self, name: str) -> Run:
        folder = self.runs_dir / name
        record = read_record(folder, RECORD)
        if record.get("version", 0) > supervisor.FORMAT_VERSION:
            raise BadFileError(f"{folder / RECORD} is from a later release", "Upgrade dex-isaac-mcp.")
        if known := read_record(folder, FOUND).get("log_dir"):
            return Run(name, self.logs / known, folder, record)
        log_dir = folder if record.get("profile") == "builtin" else self._discover(folder, record)
        if log_dir and folder != log_dir:
            with suppress(OSError):  # A relative path lets the logs folder move.
                kept = log_dir.relative_to(self.logs) if log_dir.is_relative_to(self.logs) else log_dir
                supervisor.write_json(folder / FOUND, log_dir=str(kept), seed=Run(name, log_dir, folder, record).seed())
        return Run(name, log_dir, folder, record)

    def _discover(self, folder: Path, record: dict[str, Any]) -> Path | None:
        """By what the trainer printed; or in the run folder itself; or by the run's name."""
        name = folder.name
        # Each rank announces a folder by its own clock, and only that of the first gets metrics.
        if not _is_distributed(record) and (announced := _ANNOUNCED.search(output.head(folder / supervisor.LOG))):
            root, begins = self.on_host(announced[1].strip()), announced[2]
            near = [each for each in root.glob("*") if begins and each.name.startswith(begins)]
            if not record.get("named"):
                near = [each for each in near if not (self.runs_dir / layouts.name_of(each)).exists()]
                if len(near) == 1 or (not begins and self._is_run(root)):
                    return near[0] if near else root
            elif named := [each for each in (*near, root) if layouts.name_of(each) == name]:
                return named[0]
        if _inside(folder):
            return folder
        beside = Path(record.get("workdir", self.settings.home), "logs")
        further = () if beside == self.logs else layouts.run_folders(beside)
        named = [each for each in (*self._elsewhere, *further) if layouts.name_of(each) == name]
        began, ended = record.get("time", 0) - 60, read_exit(folder).get("time", math.inf) + 60
        return max((each for each in named if began < each.stat().st_mtime < ended), key=os.path.getmtime, default=None)


def _is_distributed(record: dict[str, Any]) -> bool:
    return bool((record.get("processes") or 1) * (record.get("nodes") or 1) > 1)


def _inside(folder: Path) -> list[Path]:
    return list(layouts.run_folders(folder, (folder / "evals", folder / "wandb")))
