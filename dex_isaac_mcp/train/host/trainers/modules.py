"""Lets a job import the module that a task names, as in `my_tasks:My-Task-v0`."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from dex_isaac_mcp.settings import Settings


def import_folders(settings: Settings) -> list[Path]:
    """Those of ISAAC_MCP_TRAIN_PATH."""
    return [Path(entry) for entry in settings.train.path.split(os.pathsep) if entry]


def with_module_of(task: str, settings: Settings) -> Settings:
    """The settings with the current folder on the job's import path, if the task's module is there alone.

    A run records its settings, so its evaluations find the module from any folder.
    """
    package, folders = task.rpartition(":")[0].partition(".")[0], import_folders(settings)
    if not package.isidentifier() or _has(folders, package) or not _has([Path.cwd()], package):
        return settings
    path = os.pathsep.join(map(str, [*folders, Path.cwd()]))
    return replace(settings, train=settings.train._replace(path=path))


def _has(folders: Iterable[Path], package: str) -> bool:
    names = (package, f"{package}.py")
    return any(os.path.exists(folder / name) for folder in folders for name in names)  # noqa: PTH110 (Path's raises on a long name)
