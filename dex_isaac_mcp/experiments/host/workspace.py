"""Where an experiment's files are: in the user's code folder, or in a snapshot of it."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from dex_isaac_mcp.errors import WorkbenchError, WrongStateError
from dex_isaac_mcp.experiments.host.record import changes, snapshot
from dex_isaac_mcp.experiments.host.record.ledger import Ledger
from dex_isaac_mcp.experiments.host.record.records import Revision
from dex_isaac_mcp.experiments.tools.results import Value
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.train.host import start
from dex_isaac_mcp.train.tools.runs import Start

_NOT_THE_REQUEST = ("dependency_missing", "consent", "docker", "slurm", "start_failed")


class Workspace:
    """`call` has the settings under which the user's scripts and modules are taken from `copy`, where there is one."""

    def __init__(self, ledger: Ledger, goal: Revision, call: Call, copy: Path | None = None) -> None:
        self._ledger, self._goal, settings = ledger, goal, call.settings
        self.folder = Path(ledger.located(goal.code)) if goal.code else None
        self._copy, train = copy or self.folder, settings.train._replace(eval_script=None)
        if self.folder and self._copy:
            search = os.pathsep.join([train.path, os.environ.get("PYTHONPATH", "")]).split(os.pathsep)
            path = snapshot.import_path(self.folder, self._copy, self.files(), search)
            train = train._replace(path=os.pathsep.join(filter(None, [path, train.path])))
            if train.script and (script := script_file(call, train.script)):
                train = train._replace(script=self._mapped(script))
            is_here = train.script and settings.runner != "compose" and not settings.slurm.image
            if workdir := train.workdir or (is_here and settings.home):
                train = train._replace(workdir=Path(self._mapped(workdir)))
                _share_logs(workdir, Path(self._mapped(workdir)))
        self.call = replace(call, settings=replace(settings, train=train))

    def files(self) -> list[str]:
        settings = self._ledger.settings
        return (
            snapshot.files_in(self.folder, (settings.logs, settings.experiments, settings.cache)) if self.folder else []
        )

    def manifest(self) -> dict[str, str]:
        """Of the code folder as it is now."""
        return {name: snapshot.fingerprint(self.folder / name) for name in self.files() if self.folder}

    def start_of(self, values: changes.Values, **more: Any) -> Start:
        files = {key: self._file(str(values[key])) for key in changes.FILES if key in values}
        return Start.from_json({"task": self._goal.task, **changes.start_arguments({**values, **files}), **more})

    def rehearse(self, values: changes.Values, **more: Any) -> tuple[start.Checked | None, list[str]]:
        """With its warnings. What this machine lacks is one: a record may be written where nothing can be trained."""
        try:
            return (checked := start.check(self.start_of(values, **more), self.call)), checked.warnings
        except WorkbenchError as error:
            if error.code not in _NOT_THE_REQUEST:
                raise
            return None, [f"It cannot be run here as things are: {error}"]

    def eval_script(self) -> str | None:
        """Refuses one that is not as it was when the goal was fixed."""
        if not self._goal.eval_script:
            return None
        for path in map(Path, (self._file(self._goal.eval_script), self._ledger.located(self._goal.eval_script))):
            if not self._goal.eval_digest or (path.is_file() and snapshot.fingerprint(path) == self._goal.eval_digest):
                return str(path)
        hint = "Undo that, or record it with exp_goal. Earlier evaluations then no longer count."
        raise WrongStateError(f"the evaluation script {self._goal.eval_script} has changed, or is gone", hint)

    def _file(self, kept: str) -> str:
        path = Path(located := self._ledger.located(kept))
        return self._mapped(path) if path.is_absolute() else located

    def _mapped(self, path: Path) -> str:
        if self.folder and self._copy and path.resolve().is_relative_to(self.folder):
            return str(self._copy / path.resolve().relative_to(self.folder))
        return str(path)


def has_users_code(checked: start.Checked) -> bool:
    """Whether the task may be defined by code that the user edits."""
    return checked.choice.profile != "builtin" or ":" in checked.request.task


def script_file(call: Call, script: str) -> Path | None:
    """None for one that only a container has."""
    workdir = call.settings.train.workdir or call.settings.home
    return next(filter(os.path.isfile, (workdir / Path(script).expanduser(), Path(script).absolute())), None)


def portable(ledger: Ledger, values: changes.Values) -> dict[str, Value]:
    """With the files that they name found from here, since a later call may come from another folder."""
    changes.check_keys(values)
    files = {key: os.path.expanduser(str(values[key])) for key in changes.FILES if key in values}  # noqa: PTH111
    return {**values, **{key: ledger.portable(Path(file)) for key, file in files.items() if os.path.isfile(file)}}  # noqa: PTH113


def _share_logs(workdir: Path, copied: Path) -> None:
    """A script that writes to ./logs must write where it always does."""
    if copied.is_dir() and not copied.samefile(workdir) and not os.path.lexists(copied / "logs"):
        (workdir / "logs").mkdir(exist_ok=True)
        (copied / "logs").symlink_to(workdir / "logs")
