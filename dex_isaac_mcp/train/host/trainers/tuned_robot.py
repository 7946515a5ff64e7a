"""The robot that a built-in task trains on, as one JSON that the run keeps."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from dex_isaac_mcp.config.paths import find_file, find_robot, is_remote
from dex_isaac_mcp.config.robot import RobotConfig, read_config
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.settings import DEFAULT_DT


class TrainedRobot(NamedTuple):
    """The robot that a built-in task trains on.

    Attributes:
        config: Its robot JSON, which the run keeps. It names each model by an absolute path.
        origin: Where it came from, in words for the user.
        overrides: The task's overrides for what the simulator has and a robot JSON has no key for.
        folder: Where the user keeps it. The run records the state of that git repository.
    """

    config: dict[str, Any]
    origin: str
    overrides: tuple[str, ...] = ()
    folder: Path | None = None


def from_file(name: str, home: Path) -> TrainedRobot:
    """Read a robot JSON, a model file, a URL or the name of a known robot."""
    if is_remote(name):
        return TrainedRobot(dump(RobotConfig(usd=name)), name)
    path = find_robot(name, [Path.cwd(), home])
    config = read_config(path) if path.suffix.lower() == ".json" else RobotConfig(usd=str(path))

    def absolute(reference: str) -> str:
        return reference if is_remote(reference) else str(find_file(reference, [path.parent]))

    attachments = tuple(replace(entry, usd=absolute(entry.usd)) for entry in config.attachments)
    config = replace(config, usd=absolute(config.usd), attachments=attachments, name=config.name or path.stem)
    return TrainedRobot(dump(config), str(path), folder=path.parent)


def from_daemon(tuned: Mapping[str, Any], has_floor: bool) -> TrainedRobot:
    """Read the daemon's reply to `tuned`. `has_floor` is whether the task has a floor that can be taken away."""
    overrides = []
    if tuned["dt"] != DEFAULT_DT:
        overrides.append(f"env.dt={tuned['dt']!r}")
    if has_floor and not tuned["ground"]:
        overrides.append("env.ground=false")
    folder = Path(tuned["robot_config"]).parent if tuned["robot_config"] else None
    origin = f"{tuned['config']['name']}, as loaded and tuned in the daemon"
    return TrainedRobot(tuned["config"], origin, tuple(overrides), folder)
