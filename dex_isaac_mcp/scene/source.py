"""Finds and reads a robot's files: its JSON, its model, and the models that are attached to that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from dex_isaac_mcp.config.findings import RobotFinding, info
from dex_isaac_mcp.config.paths import ROBOT_DATA, find_robot, has_robot_data, is_remote
from dex_isaac_mcp.config.robot import Attachment, RobotConfig, read_config
from dex_isaac_mcp.errors import BadArgumentError, BadFileError, NotFoundError, install_hint, join_names
from dex_isaac_mcp.models.compose import attach, with_prefix
from dex_isaac_mcp.models.load import load_model, locate_model
from dex_isaac_mcp.models.model import RobotModel
from dex_isaac_mcp.models.transforms import checked_rotation, transform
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
    """A robot as its files have it, before the configuration is applied. The fields are as in `LoadedRobot`.

    `model` includes the attachments. `config` names each of those in a way that holds in any folder.
    """

    options: LoadOptions
    config: RobotConfig
    config_path: Path | None
    model: RobotModel
    findings: list[RobotFinding]


def read_source(options: LoadOptions, settings: Settings, locate: Locate | None = None) -> RobotSource:
    """Read the robot JSON and its model files. By default a remote model is downloaded into the cache."""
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
    if config_path:
        attachments = [
            replace(entry, usd=portable_reference(entry.usd, locate(entry.usd, [config_path.parent])))
            for entry in config.attachments
        ]
        config = replace(config, attachments=tuple(attachments))
    return RobotSource(options, config, config_path, read_model(model_path, config, settings, locate), findings)


def read_model(path: Path | str, config: RobotConfig, settings: Settings, locate: Locate | None = None) -> RobotModel:
    """Read the model file at `path`, and weld on the attachments of a `RobotSource`'s config."""
    locate = locate or partial(locate_model, cache=settings.cache)
    meshes = settings.cache / "meshes"
    model = load_model(path, meshes, config.variants, config.xacro_args)
    for index, entry in enumerate(config.attachments):
        part = load_model(locate(entry.usd, search_folders(settings)), meshes, entry.variants, entry.xacro_args)
        try:
            model = with_attachment(model, part, entry)
        except (BadArgumentError, NotFoundError) as error:
            raise BadFileError(f"attachments[{index}] of the robot JSON: {error.message}", error.hint) from None
    return model


def with_attachment(model: RobotModel, part: RobotModel, entry: Attachment) -> RobotModel:
    """Weld `part` on as `entry` says. Like `spawn_pos`, the entry places the file's origin, and not its base link."""
    pose = transform(entry.pos, checked_rotation(entry.rot, "rot")) @ part.root_pose
    file_name = Path(part.source).name
    findings = [
        replace(finding, message=f"In {file_name}: {finding.message}")
        for finding in part.findings
        if finding.code != "floating_base"
    ]
    loops = [replace(loop, path=loop.path.rpartition("/")[2]) for loop in part.loops]
    part = with_prefix(replace(part, findings=tuple(findings), loops=tuple(loops)), entry.prefix)
    joined = attach(model, part, entry.link, pose)
    if clashes := sorted(_inner_names(model) & _inner_names(part)):
        message = f"two tendons or colliders would have the same name: {join_names(clashes, 4)}"
        raise BadArgumentError(message, "Choose another prefix.")
    return joined


def portable_reference(reference: str, found: Path | str) -> str:
    """Name a model in a way that holds in any folder: by its URL, its place in the robots' package, or its file."""
    return reference if reference.startswith(f"package://{ROBOT_DATA}/") else _reference_for_reload(reference, found)


def _inner_names(model: RobotModel) -> set[str]:
    """The names of the tendons and the colliders. Collision filters and engines refer to them by these."""
    colliders = {geom.name for link in model.links for geom in link.colliders if geom.name}
    return colliders | {tendon.name for tendon in model.tendons}


def _reference_for_reload(reference: str, found: Path | str) -> str:
    """A remote model keeps its URL. A local one is named by the file that was found."""
    return reference if is_remote(reference) else str(found)


def _default_robot(findings: list[RobotFinding]) -> str:
    if has_robot_data():
        return "franka"
    message = "The default robot, the Franka, needs the 'robots' extra, so the bundled arm is loaded instead."
    findings.append(info("default_robot", (), message, install_hint("robots")))
    return "arm"
