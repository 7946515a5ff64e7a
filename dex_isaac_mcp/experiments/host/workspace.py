"""Where an experiment finds the user's files: in their code folder, or in a snapshot of it."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from dex_isaac_mcp.config.task_names import own_robot, split_task_file
from dex_isaac_mcp.errors import WorkbenchError, WrongStateError
from dex_isaac_mcp.experiments.host.record import run_settings, snapshot
from dex_isaac_mcp.experiments.host.record.ledger import Ledger
from dex_isaac_mcp.experiments.host.record.records import Revision
from dex_isaac_mcp.experiments.host.record.run_settings import RunSettings
from dex_isaac_mcp.experiments.tools.results import SettingValue
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.train.host.service import Runs
from dex_isaac_mcp.train.host.submission import CheckedStart
from dex_isaac_mcp.train.tools.runs import Start

# The codes of errors that are about what this machine lacks, and not about what was asked.
MACHINE_LACKS = ("dependency_missing", "consent", "docker", "slurm", "start_failed")


class Workspace:
    """Makes training requests for a goal, with the user's scripts and modules taken from the right place.

    Args:
        copy: The snapshot to run from. Without one, the code folder itself is used.

    Attributes:
        folder: The goal's code folder, if it has one.
        call: The given call, with settings that point into the snapshot.
        runs: The training runs, under those settings.
    """

    def __init__(self, ledger: Ledger, goal: Revision, call: Call, copy: Path | None = None) -> None:
        self._ledger = ledger
        self._goal = goal
        self.folder = Path(ledger.resolved_path(goal.code)) if goal.code else None
        self._copy = copy or self.folder
        settings = call.settings
        train = settings.train._replace(eval_script=None)
        if self.folder and self._copy:
            search_path = os.pathsep.join([train.path, os.environ.get("PYTHONPATH", "")]).split(os.pathsep)
            import_path = snapshot.import_path(self.folder, self._copy, self.files(), search_path)
            train = train._replace(path=os.pathsep.join(filter(None, [import_path, train.path])))
            script = find_script(call, train.script) if train.script else None
            if script:
                train = train._replace(script=self._in_copy(script))
            runs_script_directly = train.script and settings.runner != "compose" and not settings.slurm.image
            workdir = train.workdir or (settings.home if runs_script_directly else None)
            if workdir:
                copied_workdir = Path(self._in_copy(workdir))
                train = train._replace(workdir=copied_workdir)
                _share_logs(workdir, copied_workdir)
        self.call = replace(call, settings=replace(settings, train=train))
        self.runs = Runs(self.call)

    def files(self) -> list[str]:
        """The files of the code folder that a snapshot would hold."""
        if not self.folder:
            return []
        settings = self._ledger.settings
        return snapshot.files_in(self.folder, excluded=(settings.logs, settings.experiments, settings.cache))

    def manifest(self) -> dict[str, str]:
        """The fingerprint of each file of the code folder, as it is now."""
        if not self.folder:
            return {}
        return {name: snapshot.fingerprint(self.folder / name) for name in self.files()}

    def start_request(self, settings: RunSettings, **arguments: Any) -> Start:
        """The request that trains the goal's task with these settings, and these further arguments of train_start."""
        task = self._goal.task
        files = {key: self._locate(str(settings[key])) for key in run_settings.FILE_KEYS if key in settings}
        if file_task := split_task_file(task):
            if "robot" not in files and (robot := own_robot(task)):
                files["robot"] = self._locate(robot)  # The copy could not find one that is outside the code folder.
            task = f"{self._in_copy(file_task[0].absolute())}:{file_task[1]}"
        from_settings = run_settings.start_arguments({**settings, **files})
        return Start.from_json({"task": task, **from_settings, **arguments})

    def dry_run(self, settings: RunSettings) -> tuple[CheckedStart | None, list[str]]:
        """Check that these settings could be trained, and give the checked request and its warnings.

        What this machine lacks is only a warning, with no checked request: a record may be written on a machine that
        cannot train.
        """
        try:
            checked = self.runs.check(self.start_request(settings))
        except WorkbenchError as error:
            if error.code not in MACHINE_LACKS:
                raise
            return None, [f"This is on record, but cannot be trained on this machine yet: {error}"]
        return checked, checked.warnings

    def verified_eval_script(self) -> str | None:
        """The path of the goal's evaluation script, if it has one. Raises if the script has changed since."""
        script, digest = self._goal.eval_script, self._goal.eval_digest
        if not script:
            return None
        for path in map(Path, (self._locate(script), self._ledger.resolved_path(script))):
            if not digest or (path.is_file() and snapshot.fingerprint(path) == digest):
                return str(path)
        hint = "Restore it, or call exp_goal to accept the new version. Earlier evaluations then no longer count."
        raise WrongStateError(f"the evaluation script {script} has changed since the goal was set, or is gone", hint)

    def as_in_code_folder(self, text: str) -> str:
        """A text with each path in the snapshot put back in the code folder, where every experiment has the same."""
        return text.replace(str(self._copy), str(self.folder)) if self.folder else text

    def _locate(self, stored: str) -> str:
        """Where a stored path leads for this run. A name that is not a path, such as a robot's, stays as it is."""
        resolved = self._ledger.resolved_path(stored)
        return self._in_copy(Path(resolved)) if Path(resolved).is_absolute() else resolved

    def _in_copy(self, path: Path) -> str:
        if self.folder and self._copy and path.resolve().is_relative_to(self.folder):
            return str(self._copy / path.resolve().relative_to(self.folder))
        return str(path)


def find_script(call: Call, script: str) -> Path | None:
    """Find a user's script on this machine. None may mean that only a container has it."""
    workdir = call.settings.train.workdir or call.settings.home
    return next(filter(os.path.isfile, (workdir / Path(script).expanduser(), Path(script).absolute())), None)


def storable_settings(ledger: Ledger, settings: RunSettings) -> dict[str, SettingValue]:
    """Check the keys of settings, and resolve the files that they name: a later call may come from another folder."""
    run_settings.check_keys(settings)
    storable = dict(settings)
    for key in run_settings.FILE_KEYS:
        if key in settings:
            file = os.path.expanduser(str(settings[key]))  # noqa: PTH111
            if os.path.isfile(file):  # noqa: PTH113
                storable[key] = ledger.stored_path(Path(file))
    return storable


def _share_logs(workdir: Path, copied_workdir: Path) -> None:
    """Link the snapshot's ./logs to the original's, so that a script that writes there writes where it always does."""
    link = copied_workdir / "logs"
    if copied_workdir.is_dir() and not copied_workdir.samefile(workdir) and not os.path.lexists(link):
        (workdir / "logs").mkdir(exist_ok=True)
        link.symlink_to(workdir / "logs")
