"""The robot JSON file. docs/reference/configuration.md describes each key."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.schema import Vec3, arg, dump, parse
from dex_isaac_mcp.core.schema.json_file import read_json_file
from dex_isaac_mcp.errors import BadArgumentError, BadFileError

FORMAT_VERSION = 1

GainValue = float | dict[str, float | None] | None

_GAIN = {"low": 0, "high": limits.GAIN}
_POINT = {"low": -limits.METRES, "high": limits.METRES}


@dataclass(frozen=True)
class Actuator:
    stiffness: GainValue = arg("N·m/rad or N/m.", None, **_GAIN)
    damping: GainValue = arg("N·m·s/rad or N·s/m.", None, **_GAIN)
    effort: GainValue = arg("The limit, in N·m or N.", None, **_GAIN)
    velocity: GainValue = arg("The limit, in rad/s or m/s.", None, low=1e-6, high=limits.GAIN)


@dataclass(frozen=True)
class Solver:
    pos_iters: int = arg("PhysX position iterations.", 32, low=1, high=255)
    vel_iters: int = arg("PhysX velocity iterations.", 4, low=0, high=255)
    self_collisions: bool = arg("Whether links collide with each other.", True)
    filtered_pairs: tuple[tuple[str, str], ...] = arg("Pairs of links that never collide, as [[a, b]].", ())
    filter_start_overlaps: bool = arg("Whether links that overlap at the start are set never to collide.", True)


@dataclass(frozen=True)
class Coupling:
    leader: str = arg("The name of the joint that is followed.")
    follower: str = arg("The name of the joint that follows.")
    ratio: float = arg("Follower target = ratio * leader target.", low=-1000, high=1000)


@dataclass(frozen=True)
class CameraConfig:
    eye: Vec3 | None = arg("The camera's position, in metres.", None, **_POINT)
    target: Vec3 | None = arg("The point that it looks at, in metres.", None, **_POINT)


@dataclass(frozen=True)
class RobotConfig:
    usd: str = arg("The model: a USD, URDF, xacro or MJCF file, relative to this JSON file; or a URI.", fewest=1)
    version: int = arg("The version of this format.", FORMAT_VERSION, low=1, high=FORMAT_VERSION)
    name: str | None = arg("The robot's name.", None, most=200)
    variants: dict[str, str] = arg("{variant set: selection}, on a USD's default prim.", {})
    xacro_args: dict[str, str] = arg("{name: value}, for a xacro file.", {})
    fix_root_link: bool = arg("False lets the base float.", True)
    spawn_pos: Vec3 | None = arg("Where the model's origin goes, in metres.", None, **_POINT)
    init_joint_pos: dict[str, float] = arg("{pattern: rad or m}", {}, **_POINT)
    driven_joints: tuple[str, ...] | None = arg("Patterns of the joints to command.", None)
    passive_joints: tuple[str, ...] | None = arg("Patterns of the joints that a constraint moves.", None)
    couplings: tuple[Coupling, ...] = arg("[{leader, follower, ratio}]", ())
    actuator: Actuator = arg("{stiffness, damping, effort, velocity}", Actuator())
    joint_damping: GainValue = arg("The joints' own damping, in place of the model's.", None, **_GAIN)
    joint_armature: GainValue = arg("The joints' armature, kg·m² or kg, in place of the model's.", None, **_GAIN)
    joint_friction: GainValue = arg("The joints' own friction, N·m or N, in place of the model's.", None, **_GAIN)
    solver: Solver = arg("{pos_iters, vel_iters, self_collisions, filtered_pairs, filter_start_overlaps}", Solver())
    camera: CameraConfig = arg("{eye, target}", CameraConfig())
    poses: dict[str, dict[str, float]] = arg("{name: {pattern: 0..1}}", {}, low=0, high=1)


def read_config(path: Path) -> RobotConfig:
    data = read_json_file(path, "a robot JSON")
    if not isinstance(data, dict):
        raise BadFileError(f"{path} does not hold a JSON object", 'The least that will do is {"usd": "robot.usd"}.')
    if isinstance(data.get("version"), int) and data["version"] > FORMAT_VERSION:
        message = f"{path} is of format version {data['version']}, and this release reads up to {FORMAT_VERSION}"
        raise BadFileError(message, "Upgrade dex-isaac-mcp.")
    try:
        return parse(RobotConfig, data, noun="key")
    except BadArgumentError as error:
        raise BadFileError(f"{path}: {error.message}", error.hint) from None


def config_text(config: RobotConfig) -> str:
    """As a person would write it: with no key that has its default, and short lists on one line."""

    def changed(value: Any, default: Any) -> Any:
        if not (isinstance(value, dict) and isinstance(default, dict)):
            return value
        return {key: changed(item, default.get(key)) for key, item in value.items() if item != default.get(key)}

    def written(value: Any, indent: str) -> str:
        line = json.dumps(value, ensure_ascii=False)
        if len(line) + len(indent) < 96 or not isinstance(value, dict | list):
            return line
        if isinstance(value, list):
            return "[\n" + ",\n".join(f"{indent}  {written(item, indent + '  ')}" for item in value) + f"\n{indent}]"
        rows = (f"{indent}  {written(key, '')}: {written(item, indent + '  ')}" for key, item in value.items())
        return "{\n" + ",\n".join(rows) + f"\n{indent}}}"

    return written({"version": FORMAT_VERSION, **changed(dump(config), dump(RobotConfig(usd="")))}, "") + "\n"
