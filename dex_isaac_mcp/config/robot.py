"""Reads and writes the robot JSON. docs/reference/configuration.md describes each key."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.json_text import json_text, read_versioned
from dex_isaac_mcp.config.sensors import NO_ROTATION, POINT, Payload, Sensor
from dex_isaac_mcp.config.servos import SERVOS
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import Quat, Vec3, arg

FORMAT_VERSION = 1

GainValue = float | dict[str, float | None] | None

_GAIN = {"low": 0, "high": limits.GAIN}
# The bounds of the text that goes before the names of an attached model.
PREFIX: dict[str, Any] = {"most": 200, "pattern": r"[\w./-]*"}


@dataclass(frozen=True)
class Attachment:
    """A further model file, whose base is welded to a link of the robot."""

    usd: str = arg("The model, as a path relative to this JSON file or as a URI.", fewest=1)
    link: str = arg("The link, or other named frame, that carries it. It may be an earlier attachment's.", fewest=1)
    prefix: str = arg("The text that goes before the names of its links, joints, frames and sensors.", "", **PREFIX)
    pos: Vec3 = arg("Where its origin goes in that frame, in metres.", (0.0, 0.0, 0.0), **POINT)
    rot: Quat = arg("How it is turned about its origin in that frame, as a quaternion w, x, y, z.", NO_ROTATION)
    variants: dict[str, str] = arg("The variants of a USD's default prim, as {variant set: selection}.", {})
    xacro_args: dict[str, str] = arg("The arguments of a xacro file, as {name: text}.", {})


@frozen
class Actuator:
    """Drive gains, limits and motors. Each is a number for all joints, {pattern: number}, or None to leave it as it is.

    From `stall_torque` on, 0 means that the motor is ideal in that respect.
    """

    stiffness: GainValue = arg("The position gain, in N·m/rad, or in N/m for a prismatic joint.", None, **_GAIN)
    damping: GainValue = arg("The velocity gain, in N·m·s/rad, or in N·s/m for a prismatic joint.", None, **_GAIN)
    effort: GainValue = arg("The largest torque (N·m) or force (N) that the drive may apply.", None, **_GAIN)
    velocity: GainValue = arg(
        "The joint's speed limit, in rad/s, or in m/s for a prismatic joint.", None, low=1e-6, high=limits.GAIN
    )
    stall_torque: GainValue = arg(
        "The most that the motor gives at rest, in N·m or N. With 0, it is the effort limit.", None, **_GAIN
    )
    no_load_speed: GainValue = arg(
        "The speed at which the motor's torque has fallen in a line from `stall_torque` to nothing, in rad/s or m/s. "
        "With 0, the torque does not fall.",
        None,
        **_GAIN,
    )
    delay: GainValue = arg(
        "The seconds that a command takes to reach the drive. It is rounded to whole physics steps.",
        None,
        low=0,
        high=limits.DELAY_SECONDS,
    )
    backlash: GainValue = arg(
        "The whole play between the motor and the joint, in rad or m. The controller reads the motor's side.",
        None,
        low=0,
        high=1,
    )
    control_hz: GainValue = arg(
        "How many times a second the controller works out its effort, which it holds in between. With 0, it never "
        "pauses.",
        None,
        **_GAIN,
    )
    encoder_step: GainValue = arg(
        "The resolution of the position that the controller reads, in rad or m. With 0, it is exact.",
        None,
        low=0,
        high=1,
    )
    gravity_compensation: bool | float | dict[str, bool | float | None] | None = arg(
        "The share of the robot's own weight that the drive cancels, within its effort limit. True is 1. Payloads are "
        "not cancelled.",
        None,
        low=0,
        high=2,
    )
    motor: str | dict[str, str] | None = arg(
        "A servo whose datasheet gives `effort`, `stall_torque`, `no_load_speed` and `encoder_step` where you do not: "
        f"{', '.join(SERVOS)}.",
        None,
    )


@dataclass(frozen=True)
class Solver:
    """The settings for the solver and for collisions between the robot's own links."""

    pos_iters: int = arg("The number of PhysX's position iterations in each step.", 32, low=1, high=255)
    vel_iters: int = arg("The number of PhysX's velocity iterations in each step.", 4, low=0, high=255)
    self_collisions: bool = arg("Whether links collide with each other.", True)
    filtered_pairs: tuple[tuple[str, str], ...] = arg("The pairs of links that never collide, as [[link, link]].", ())
    filter_start_overlaps: bool = arg("Whether links that overlap at the start are set never to collide.", True)
    soft_contacts: bool | None = arg(
        "Whether the mujoco engine gives contacts the softness, priority, and torsional and rolling friction that an "
        "MJCF file states, as MuJoCo itself does. The other engines then take only its friction on the floor. "
        "If omitted, it is true for the policy_* tools and otherwise false.",
        None,
    )


@dataclass(frozen=True)
class Coupling:
    """Makes one joint's target follow another's. Unlike a mimic, it ties only the targets, and not the positions."""

    leader: str = arg("The name of the joint that is followed.")
    follower: str = arg("The name of the joint that follows.")
    ratio: float = arg("The follower's target is this ratio times the leader's target.", low=-1000, high=1000)


@dataclass(frozen=True)
class CameraConfig:
    """The view with which the cameras start."""

    eye: Vec3 | None = arg("The camera's position, in metres.", None, **POINT)
    target: Vec3 | None = arg("The point that it looks at, in metres.", None, **POINT)


@dataclass(frozen=True)
class RobotConfig:
    """A robot JSON: a model file, and what is needed beyond it to simulate the robot."""

    usd: str = arg(
        "The model: a USD, URDF, xacro or MJCF file, as a path relative to this JSON file or as a URI.", fewest=1
    )
    version: int = arg("The version of this format.", FORMAT_VERSION, low=1, high=FORMAT_VERSION)
    name: str | None = arg("The robot's name.", None, most=200)
    variants: dict[str, str] = arg("The variants of a USD's default prim, as {variant set: selection}.", {})
    xacro_args: dict[str, str] = arg("The arguments of a xacro file, as {name: text}.", {})
    attachments: tuple[Attachment, ...] = arg(
        "Further models that are welded on, as [{usd, link, prefix, pos, rot, variants, xacro_args}].",
        (),
        most=limits.ROBOTS,
    )
    fix_root_link: bool = arg("Whether the base is fixed to the world. False lets it float.", True)
    spawn_pos: Vec3 | None = arg("Where the model's origin goes, in metres.", None, **POINT)
    spawn_rot: Quat | None = arg("How the model is turned about its origin, as a quaternion w, x, y, z.", None)
    init_joint_pos: dict[str, float] = arg("The joints' start positions, as {pattern: rad or m}.", {}, **POINT)
    driven_joints: tuple[str, ...] | None = arg("Patterns for the joints that you command.", None)
    passive_joints: tuple[str, ...] | None = arg("Patterns for the joints that only a constraint moves.", None)
    couplings: tuple[Coupling, ...] = arg("The joints whose targets follow others, as [{leader, follower, ratio}].", ())
    actuator: Actuator = arg(
        "The drives' gains, limits and motors, as {stiffness, damping, effort, velocity, stall_torque, no_load_speed, "
        "delay, backlash, control_hz, encoder_step, gravity_compensation, motor}.",
        Actuator(),
    )
    joint_damping: GainValue = arg(
        "The joints' own damping, in N·m·s/rad or N·s/m. It replaces the model's.", None, **_GAIN
    )
    joint_armature: GainValue = arg("The joints' armature, in kg·m² or kg. It replaces the model's.", None, **_GAIN)
    joint_friction: GainValue = arg("The joints' own friction, in N·m or N. It replaces the model's.", None, **_GAIN)
    solver: Solver = arg(
        "The solver's settings, as {pos_iters, vel_iters, self_collisions, filtered_pairs, filter_start_overlaps, "
        "soft_contacts}.",
        Solver(),
    )
    payloads: tuple[Payload, ...] = arg("The point masses that links carry, as [{link, mass, com}].", ())
    sensors: tuple[Sensor, ...] = arg(
        "Sensors beyond those of the model file, as [{name, kind, link, pos, rot, fov}].", (), most=limits.SENSORS
    )
    camera: CameraConfig = arg("The cameras' starting view, as {eye, target}.", CameraConfig())
    poses: dict[str, dict[str, float]] = arg(
        "Named poses, as {name: {pattern: value}}, where 0 is a joint's lower limit and 1 is its upper limit.",
        {},
        low=0,
        high=1,
    )


def read_config(path: Path) -> RobotConfig:
    """Read a robot JSON file. Anything wrong in it is a `BadFileError` that names the file."""
    smallest = 'The smallest robot JSON is {"usd": "robot.usd"}.'
    return read_versioned(path, RobotConfig, FORMAT_VERSION, "a robot JSON", smallest)


def config_text(config: RobotConfig) -> str:
    """Return a robot JSON as a person would write it: without default values, and with short lists on one line."""
    return json_text(config, FORMAT_VERSION)
