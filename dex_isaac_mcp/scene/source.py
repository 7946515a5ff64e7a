"""Finds and reads a robot's files: its JSON and its model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from dex_isaac_mcp.config.findings import RobotFinding, info
from dex_isaac_mcp.config.paths import find_robot, has_robot_data, is_remote
from dex_isaac_mcp.config.robot import RobotConfig, read_config
from dex_isaac_mcp.errors import install_hint
from dex_isaac_mcp.models.load import load_model, locate_model
from dex_isaac_mcp.models.model import RobotModel
from dex_isaac_mcp.scene.options import LoadOptions
from dex_isaac_mcp.settings import Settings

Locate = Callable[[str, Sequence[Path]], Path | str]
"""Takes a model's name and the folders to search, and gives its file, or a URL that the engine opens by itself."""


def search_folders(settings: Settings) -> list[Path]:
    """The folders in which a relative path is looked for: the working folder, and then ISAAC_MCP_HOME."""
    return [Path.cwd(), settings.home]


def locate_robot(options: LoadOptions, settings: Settings, findings: list[RobotFinding]) -> Path | str | None:
    """Find the robot JSON or the model that `options.robot` names, or else the default robot.

    The result is a `str` for a remote model, and None if only `usd` is given.
    """
    if options.usd and not options.robot:
        return None
    robot = options.robot or settings.robot or _default_robot(findings)
    return robot if is_remote(robot) else find_robot(robot, search_folders(settings))


@dataclass(frozen=True)
class RobotSource:
    """A robot as its files have it, before the configuration is applied. The fields are as in `LoadedRobot`."""

    options: LoadOptions
    config: RobotConfig
    config_path: Path | None
    model: RobotModel
    findings: list[RobotFinding]


def read_source(options: LoadOptions, settings: Settings, locate: Locate | None = None) -> RobotSource:
    """Read the robot JSON and the model file. By default a remote model is downloaded into the cache."""
    findings: list[RobotFinding] = []
    locate = locate or partial(locate_model, cache=settings.cache)
    robot = locate_robot(options, settings, findings)
    folders = search_folders(settings)
    if isinstance(robot, Path) and robot.suffix.lower() == ".json":
        config_path = robot
        config = read_config(robot)
        reference = options.usd or config.usd
        model_path = locate(reference, folders if options.usd else [robot.parent])
        options = replace(options, robot=str(robot), usd=options.usd and _reference_for_reload(reference, model_path))
    else:
        reference = options.usd or str(robot)
        model_path = locate(reference, folders)
        config_path = None
        config = RobotConfig(usd=_reference_for_reload(reference, model_path))
        options = replace(options, robot=None, usd=config.usd)
    model = load_model(model_path, settings.cache / "meshes", config.variants, config.xacro_args)
    return RobotSource(options, config, config_path, model, findings)


def _reference_for_reload(reference: str, found: Path | str) -> str:
    """A remote model keeps its URL. A local one is named by the file that was found."""
    return reference if is_remote(reference) else str(found)


def _default_robot(findings: list[RobotFinding]) -> str:
    if has_robot_data():
        return "franka"
    message = "The default robot, the Franka, needs the 'robots' extra, so the bundled arm is loaded instead."
    findings.append(info("default_robot", (), message, install_hint("robots")))
    return "arm"
