"""The robot that a built-in task trains on, as one JSON that the run keeps."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from dex_isaac_mcp.robot.config import Actuator, Coupling, RobotConfig, read_config
from dex_isaac_mcp.robot.gains import GAIN_NAMES
from dex_isaac_mcp.robot.paths import find_file, find_robot
from dex_isaac_mcp.typed import dump


class TrainedRobot(NamedTuple):
    """`config` names its model by an absolute path. `overrides` carry what a robot JSON has no key for."""

    config: dict[str, Any]
    origin: str
    overrides: tuple[str, ...] = ()
    source: Path | None = None


def from_file(name: str, home: Path) -> TrainedRobot:
    path = find_robot(name, [Path.cwd(), home])
    config = read_config(path) if path.suffix.lower() == ".json" else RobotConfig(usd=str(path))
    config = replace(config, usd=str(find_file(config.usd, [path.parent])), name=config.name or path.stem)
    return TrainedRobot(dump(config), str(path), source=path)


def as_loaded(status: Mapping[str, Any], has_floor: bool) -> TrainedRobot:
    """The daemon's robot, with its live gains and couplings."""
    params, path = status["params"], status["robot_config"] and Path(status["robot_config"])
    config = read_config(path) if path else RobotConfig(usd=params["usd"])
    config = replace(
        config,
        usd=params["usd"],
        name=status["robot"],
        actuator=Actuator(**{gain: params[gain] for gain in GAIN_NAMES}),
        couplings=tuple(Coupling(**each) for each in status["couplings"]),
        solver=replace(config.solver, self_collisions=params["self_collisions"]),
    )
    overrides = [f"env.dt={status['dt']!r}"] * (status["dt"] != 1 / 120)
    overrides += ["env.ground=false"] * (has_floor and not status["ground"])
    return TrainedRobot(dump(config), f"{status['robot']}, as loaded and tuned in the daemon", tuple(overrides), path)
