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
    """`config` names its model by an absolute path. `overrides` carry what a robot JSON has no key for.

    `folder` is where the user keeps the robot: the run records the state of its git repository.
    """

    config: dict[str, Any]
    origin: str
    overrides: tuple[str, ...] = ()
    folder: Path | None = None


def from_file(name: str, home: Path) -> TrainedRobot:
    if is_remote(name):
        return TrainedRobot(dump(RobotConfig(usd=name)), name)
    path = find_robot(name, [Path.cwd(), home])
    config = read_config(path) if path.suffix.lower() == ".json" else RobotConfig(usd=str(path))
    usd = config.usd if is_remote(config.usd) else str(find_file(config.usd, [path.parent]))
    config = replace(config, usd=usd, name=config.name or path.stem)
    return TrainedRobot(dump(config), str(path), folder=path.parent)


def as_loaded(tuned: Mapping[str, Any], has_floor: bool) -> TrainedRobot:
    """From the daemon's reply to `tuned`."""
    config, path = tuned["config"], tuned["robot_config"]
    overrides = [f"env.dt={tuned['dt']!r}"] * (tuned["dt"] != DEFAULT_DT)
    overrides += ["env.ground=false"] * (has_floor and not tuned["ground"])
    return TrainedRobot(
        config, f"{config['name']}, as loaded and tuned in the daemon", tuple(overrides), path and Path(path).parent
    )
