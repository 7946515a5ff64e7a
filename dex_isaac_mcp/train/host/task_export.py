"""The handler of task_export."""

import keyword
import sys
from dataclasses import replace
from itertools import count
from pathlib import Path

from dex_isaac_mcp.config.task_names import (
    DEFAULT_ROBOTS,
    as_module_name,
    is_robot_task,
    module_name,
    with_absolute_file,
)
from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, did_you_mean, join_names, short_repr
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.train.host.overrides import not_repeated
from dex_isaac_mcp.train.host.runs.checkpoints import find_checkpoint
from dex_isaac_mcp.train.host.runs.store import Store
from dex_isaac_mcp.train.host.trainers.task_setup import choose_robot
from dex_isaac_mcp.train.host.worker_requests import WritePackage
from dex_isaac_mcp.train.tools.tasks import ExportTask, TaskExported

# A package of one of these names would hide a module that training needs, or a folder of its own project.
_TAKEN_NAMES = {*sys.stdlib_module_names, "checkpoints", "gymnasium", "newton", "numpy", "skrl", "torch", "warp"}


def export_task(command: ExportTask, call: Call) -> TaskExported:
    """Handle task_export. Nothing is written unless every term can be exported."""
    task = with_absolute_file(command.task)
    if not is_robot_task(task):
        hint = f"{did_you_mean(task, DEFAULT_ROBOTS)}Give {join_names(DEFAULT_ROBOTS)} or FILE.py:NAME."
        raise NotFoundError(f"{short_repr(command.task)} is no robot task, so it cannot be exported", hint)
    checkpoint, parent = None, None
    if command.checkpoint:
        path, parent = find_checkpoint(command.checkpoint, Store(call.settings))
        checkpoint = str(path)
    robot = choose_robot(task, command.robot, parent, call.settings, call).robot
    overrides = (*robot.overrides, *command.extra_args) if robot else command.extra_args
    folder = _choose_folder(command, call.settings.home / "exports" / module_name(task, robot.config if robot else {}))
    request = WritePackage(
        task=task,
        overrides=overrides,
        robot=robot.config if robot else None,
        robot_origin=robot.origin if robot and not command.robot else None,
        module=_package_name(folder),
        release=command.isaaclab,
        checkpoint=checkpoint,
    )
    package = Context(call).run_worker(request)
    for name, content in package.files.items():
        with atomic_write(folder / name) as partial:
            partial.write_bytes(content)

    warnings = list(package.checked.warnings)
    if dropped := not_repeated(parent.overrides() if parent else (), overrides):
        warnings.append(f"The checkpoint was trained with {' '.join(dropped)}. To keep those, give them in extra_args.")
    present = (path for part in ("checkpoints", package.module) for path in sorted((folder / part).rglob("*")))
    names = (str(path.relative_to(folder)) for path in present if path.is_file() and path.suffix != ".pyc")
    if others := [name for name in names if name not in package.files]:
        warnings.append(f"These files were there before, and are no part of this export: {join_names(others)}.")
    verdict = (
        f"{package.task_id} was written for Isaac Lab {command.isaaclab}. The robot is {robot and robot.origin}. The "
        f"terms were tried here, but the package itself has not been run. It differs from the task in "
        f"{len(package.differences)} ways: read `differences`."
    )
    return TaskExported(
        verdict=verdict,
        path=str(folder),
        task=f"{package.module}:{package.task_id}",
        play_task=f"{package.module}:{package.play_id}",
        checkpoint=package.checkpoint and str(folder / package.checkpoint),
        terms=package.terms,
        differences=package.differences,
        warnings=warnings,
    )


def _choose_folder(command: ExportTask, default: Path) -> Path:
    if not command.path:
        folders = (default if number == 1 else default.with_name(f"{default.name}_{number}") for number in count(1))
        command = replace(command, path=str(next(each for each in folders if command.overwrite or not each.exists())))
    folder = Path(str(command.path)).expanduser().resolve()
    if blocking := next((path for path in (folder, *folder.parents) if path.is_file()), None):
        raise BadArgumentError(f"{blocking} is a file", "Give the `path` of a folder.")
    if folder.is_dir() and any(folder.iterdir()) and not command.overwrite:
        hint = "Give another `path`, or overwrite=true to replace the package's files, and so any edits to them."
        raise BadArgumentError(f"the folder {folder} is not empty", hint)
    return folder


def _package_name(folder: Path) -> str:
    name = as_module_name(folder.name)
    is_taken = name in _TAKEN_NAMES or name.startswith("isaaclab") or keyword.iskeyword(name)
    return f"{name}_task" if is_taken else name
