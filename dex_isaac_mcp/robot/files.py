"""What the `robot_*` workers share: reading the robot that a command names, and choosing the file to write."""

import os
import re
from dataclasses import replace
from pathlib import Path

from dex_isaac_mcp.config.paths import ROBOT_DATA, is_remote
from dex_isaac_mcp.config.robot import RobotConfig
from dex_isaac_mcp.core.schema import parse
from dex_isaac_mcp.errors import BadArgumentError
from dex_isaac_mcp.models.load import locate_model
from dex_isaac_mcp.robot.host import DaemonRobot
from dex_isaac_mcp.robot.tools import RobotCommand, WritingCommand
from dex_isaac_mcp.scene.options import LoadOptions
from dex_isaac_mcp.scene.source import RobotSource, portable_reference, read_model, read_source, search_folders
from dex_isaac_mcp.settings import Settings


def read_robot(command: RobotCommand, daemon_robot: DaemonRobot | None, settings: Settings) -> RobotSource:
    """Read the daemon's robot with its present gains, if it is given, or else the robot that the command names."""
    if daemon_robot is None:
        return read_source(LoadOptions(robot=command.robot, usd=command.usd), settings)
    config = parse(RobotConfig, daemon_robot.config)
    path = locate_model(config.usd, search_folders(settings), settings.cache)
    model = read_model(path, config, settings)
    config_path = Path(daemon_robot.config_path) if daemon_robot.config_path else None
    return RobotSource(LoadOptions(dt=daemon_robot.dt, ground=daemon_robot.ground), config, config_path, model, [])


def choose_output_path(command: WritingCommand, source: RobotSource, folder: Path, name: str, suffix: str) -> Path:
    """Return the file to write: the command's `path`, or else one in `folder` that is named after the robot.

    A default name is numbered until it is new, or until it names a file that may be overwritten.
    """
    if command.path:
        check_writable(Path(command.path), source, command.overwrite)
        return Path(command.path)
    stem = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")[:80].lower() or "robot"
    path = folder / f"{stem}{suffix}"
    number = 1
    while path.exists() and (not command.overwrite or _is_model_file(path, source)):
        number += 1
        path = folder / f"{stem}_{number}{suffix}"
    return path


def check_writable(path: Path, source: RobotSource, overwrite: bool) -> None:
    """Refuse a folder, one of the model's own files, or any other existing file unless `overwrite` is set."""
    if _is_model_file(path, source):
        message = f"{path} is one of the model's own files, which are never overwritten"
        raise BadArgumentError(message, "Give another `path`.")
    if path.is_dir():
        raise BadArgumentError(f"{path} is a folder", "Give a `path` that ends in a file name.")
    if path.exists() and not overwrite:
        raise BadArgumentError(f"{path} already exists", "Give another `path`, or overwrite=true to replace the file.")


def relocate_config(source: RobotSource, config: RobotConfig, folder: Path) -> RobotConfig:
    """Return `config` with the models of `source`, named so that a robot JSON in `folder` finds them."""
    usd = _model_reference(model_of(source), folder)
    attachments = [replace(entry, usd=_model_reference(entry.usd, folder)) for entry in source.config.attachments]
    return replace(config, usd=usd, attachments=tuple(attachments))


def model_of(source: RobotSource) -> str:
    """Name a robot's first model file in a way that holds in any folder."""
    return portable_reference(source.options.usd or source.config.usd, source.model.source)


def _model_reference(portable: str, folder: Path) -> str:
    if is_remote(portable) or portable.startswith("package://"):
        return portable
    model = Path(portable)
    if ROBOT_DATA in model.parts and "share" in model.parts:
        return "package://" + "/".join(model.parts[model.parts.index(ROBOT_DATA) :])
    return reference_to(model, folder)


def reference_to(file: Path, folder: Path) -> str:
    """Return the path by which a file in `folder` names `file`: relative, if the two are likely to move together."""
    relative = os.path.relpath(file.parent.resolve() / file.name, folder.resolve())
    if relative.startswith("../../../"):
        return str(file.absolute())
    return relative if relative.startswith("../") else f"./{relative}"


def _is_model_file(path: Path, source: RobotSource) -> bool:
    return path.exists() and any(path.samefile(file) for file in source.model.files if file.exists())
