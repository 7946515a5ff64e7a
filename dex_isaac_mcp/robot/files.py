"""What the `robot_*` workers share: reading the robot that a request means, and choosing a file to write."""

import os
import re
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from dex_isaac_mcp.config.paths import ROBOT_DATA, is_remote
from dex_isaac_mcp.config.robot import RobotConfig
from dex_isaac_mcp.core.schema import parse
from dex_isaac_mcp.errors import BadArgumentError
from dex_isaac_mcp.models.load import load_model, locate_model
from dex_isaac_mcp.scene.load import RobotSource, read_source, search_folders
from dex_isaac_mcp.scene.options import LoadOptions
from dex_isaac_mcp.settings import Settings


def source_of(request: dict[str, Any], settings: Settings) -> RobotSource:
    """The robot that is named, or else the daemon's as it is tuned."""
    if not (tuned := request.get("tuned")):
        return read_source(LoadOptions(robot=request["robot"], usd=request["usd"]), settings)
    config = parse(RobotConfig, tuned["config"])
    path = locate_model(config.usd, search_folders(settings), settings.cache)
    model = load_model(path, settings.cache / "meshes", config.variants, config.xacro_args)
    config_path = Path(tuned["robot_config"]) if tuned["robot_config"] else None
    return RobotSource(LoadOptions(dt=tuned["dt"], ground=tuned["ground"]), config, config_path, model, [])


def destination(request: dict[str, Any], source: RobotSource, folder: Path, name: str, suffix: str) -> Path:
    """A path that is given must be new, unless it may be replaced. A default one is numbered until it is new."""
    if not request["path"]:
        stem = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")[:80].lower() or "robot"
        paths = (folder / f"{stem}{f'_{number}' * (number > 1)}{suffix}" for number in count(1))
        return next(
            path for path in paths if not path.exists() or (request["overwrite"] and not _is_model(path, source))
        )
    path = Path(request["path"])
    if _is_model(path, source):
        raise BadArgumentError(
            f"{path} is part of the source model, which is never overwritten", "Give another `path`."
        )
    if path.is_dir():
        raise BadArgumentError(f"{path} is a folder", "Give the file's name too.")
    if path.exists() and not request["overwrite"]:
        raise BadArgumentError(f"{path} exists", "Give another `path`, or overwrite=true.")
    return path


def relocated(source: RobotSource, config: RobotConfig, folder: Path) -> RobotConfig:
    """For a robot JSON in `folder`."""
    named, model = source.options.usd or config.usd, Path(source.model.source)
    if is_remote(named):
        return replace(config, usd=named)
    if ROBOT_DATA in model.parts and "share" in model.parts:
        return replace(config, usd="package://" + "/".join(model.parts[model.parts.index(ROBOT_DATA) :]))
    return replace(config, usd=reference_to(model, folder))


def reference_to(file: Path, folder: Path) -> str:
    """Relative where the two are near enough to be moved together."""
    relative = os.path.relpath(file.parent.resolve() / file.name, folder.resolve())
    return (
        str(file.absolute())
        if relative.startswith("../../../")
        else relative
        if relative[:3] == "../"
        else f"./{relative}"
    )


def _is_model(path: Path, source: RobotSource) -> bool:
    return path.exists() and any(path.samefile(file) for file in source.model.files if file.exists())
