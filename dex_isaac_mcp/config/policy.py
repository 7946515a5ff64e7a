"""Reads and writes the policy JSON. docs/reference/configuration.md describes each key."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.json_text import json_text, read_versioned
from dex_isaac_mcp.config.props import PropConfig
from dex_isaac_mcp.config.sensors import POINT
from dex_isaac_mcp.core.schema import Vec3, arg

FORMAT_VERSION = 1

# What an export job leaves in its folder: the network; some inputs, with the trainer's own outputs for them; and either
# a policy JSON, or the config of the env to make one from.
EXPORTED_NETWORK = "policy.onnx"
EXPORTED_SAMPLES = "samples.npz"
EXPORTED_POLICY = "policy.json"
EXPORTED_ENV = "env.json"

TermName = Literal[
    "base_lin_vel",
    "base_ang_vel",
    "projected_gravity",
    "base_quat",
    "base_height",
    "height_scan",
    "command",
    "joint_pos",
    "joint_pos_abs",
    "joint_vel",
    "joint_target_error",
    "last_action",
    "filtered_action",
    "clock_sin",
    "clock_cos",
    "time",
    "body_pos",
    "body_quat",
    "body_axes",
    "body_shift",
    "body_turn",
    "body_pos_in_tool",
    "body_axes_in_tool",
    "tool_axes",
    "goal_offset",
    "goal_turn",
    "goal_angle",
    "constant",
    "external",
]
ActionMode = Literal["position", "increment", "relative", "velocity", "effort"]
CommandKind = Literal["velocity", "position", "pose", "orientation"]
Frame = Literal["base", "world"]
QuaternionOrder = Literal["wxyz", "xyzw"]
ByJoint = float | dict[str, float]
Numbers = float | tuple[float, ...]
Interval = tuple[float, float]

COMMAND_ELEMENTS: dict[CommandKind, tuple[str, ...]] = {
    "velocity": ("vx", "vy", "yaw_rate"),
    "position": ("x", "y", "z"),
    "pose": ("x", "y", "z", "qw", "qx", "qy", "qz"),
    "orientation": ("qw", "qx", "qy", "qz"),
}

_GAIN = {"low": 0, "high": limits.GAIN}
_NUMBER = {"low": -limits.GAIN, "high": limits.GAIN}


@dataclass(frozen=True)
class Term:
    """One part of what a network observes. Its value is `scale` * clip(reading - `offset`)."""

    term: TermName = arg("What is read. docs/guides/policies.md says what each means.")
    scale: Numbers = arg("A factor for all its numbers, or one for each.", 1.0, **_NUMBER)
    offset: Numbers = arg("What is taken off the reading first: one number, or one for each.", 0.0, **_NUMBER)
    clip: Interval | None = arg("The lowest and the highest value, before the scale.", None, **_NUMBER)
    tanh: bool = arg("Whether the scaled value goes through tanh.", False)
    joints: tuple[str, ...] | None = arg("For a joint term, its joints in order, if they are not the policy's.", None)
    frame: Frame = arg("For a velocity of the base, the frame that it is in.", "base")
    order: QuaternionOrder = arg("For a term with a quaternion, the order of its numbers.", "wxyz")
    period: float | None = arg("For a clock, its period in seconds.", None, low=1e-3, high=1e6)
    phases: tuple[float, ...] = arg("For a clock, the phase of each of its numbers, in periods.", (0.0,), fewest=1)
    off_below: float = arg("For a clock, it reads 0 while the command's length is below this.", 0.0, low=0, high=1e3)
    values: tuple[float, ...] | None = arg("For `constant`, its numbers.", None, fewest=1, **_NUMBER)
    size: int | None = arg(
        "For `height_scan` and `external`, how many numbers it has.", None, low=1, high=limits.OBSERVATIONS
    )
    grid: tuple[int, int] | None = arg(
        "For `height_scan`, in place of `size`: how many points it has along x and along y.", None, low=1, high=100
    )
    spacing: float = arg("The metres between two points of that grid.", 0.1, low=1e-3, high=100)
    name: str | None = arg("For `external`, what its trainer calls it.", None)
    length: int | None = arg(
        "How many frames of it the network gets, if that is not the history's length.", None, low=1, high=limits.HISTORY
    )
    input: str | None = arg("The network's input that it goes to, if the network has several.", None)


@dataclass(frozen=True)
class History:
    """How the network gets several frames of its observations."""

    length: int = arg("The number of frames.", 1, low=1, high=limits.HISTORY)
    layout: Literal["term", "frame"] = arg("Whether each term's frames are together, or each frame's terms.", "term")
    first: Literal["oldest", "newest"] = arg("Which frame comes first.", "oldest")
    start: Literal["repeated", "zeros"] = arg("Whether it starts full of the first frame, or of zeros.", "repeated")


@dataclass(frozen=True)
class CommandConfig:
    """What the policy can be told to do."""

    kind: CommandKind = arg("A `velocity` of the base, or a `position`, `pose` or `orientation` of `body`.", "velocity")
    body: str | None = arg("The link or the prop that is to reach the goal, and that the body_* terms read.", None)
    point: Vec3 = arg("The point of that body that counts, in its frame, in metres.", (0.0, 0.0, 0.0), **POINT)
    tool: str | None = arg("For a policy that handles `body`, the link that the terms with `tool` read.", None)
    tool_point: Vec3 = arg("The point of that link that counts, in its frame, in metres.", (0.0, 0.0, 0.0), **POINT)
    frame: Frame = arg("The frame of a goal, and of the body_* and goal_* terms.", "base")
    default: tuple[float, ...] | None = arg("The command to follow when none is given.", None, **POINT)
    ranges: tuple[Interval, ...] | None = arg(
        "The range that training gave each of the command's first numbers, as [[low, high]].", None, **POINT
    )


@dataclass(frozen=True)
class StateConfig:
    """A tensor that a recurrent network gives out, and gets back at its next call."""

    input: str | None = arg("The name of the ONNX input. A TorchScript module takes its states in order.", None)
    output: str | None = arg("The name of the ONNX output.", None)
    shape: tuple[int, ...] | None = arg("Its shape, which a TorchScript file does not state.", None, low=1, high=10**5)
    initial: Numbers = arg("Its value at the start: one number, or all of them.", 0.0, most=limits.OBSERVATIONS)


@dataclass(frozen=True)
class PolicyConfig:
    """A policy JSON: a network, and all that is needed to run it on a robot."""

    version: int = arg("The version of this format.", FORMAT_VERSION, low=1, high=FORMAT_VERSION)
    network: str | None = arg("An ONNX or TorchScript file, as a path relative to this JSON file.", None, fewest=1)
    robot: str | None = arg("A robot JSON, a model file or a robot's name. A path is relative too.", None, fewest=1)
    dt: float = arg("The seconds between two actions.", low=1e-4, high=10)
    physics_dt: float | None = arg(
        "The longest physics step to use, in seconds. If omitted, it is 0.005.", None, low=1e-5, high=0.1
    )
    base_height: float | None = arg(
        "The height at which a free base starts, in metres. If omitted, the robot is set on the floor.", None, **POINT
    )
    joints: tuple[str, ...] = arg("The names of the joints that the actions are for, in the network's order.", fewest=1)
    default_pos: ByJoint | None = arg(
        "The pose that the robot starts in, and that positions count from. If omitted, it is the robot's start pose.",
        None,
        **POINT,
    )
    stiffness: ByJoint | None = arg("The drives' stiffness. If omitted, it is the robot's own.", None, **_GAIN)
    damping: ByJoint | None = arg("The drives' damping. If omitted, it is the robot's own.", None, **_GAIN)
    effort: ByJoint | None = arg("The drives' effort limits. If omitted, they are the robot's own.", None, **_GAIN)
    armature: ByJoint | None = arg("The joints' armature. If omitted, it is the robot's own.", None, **_GAIN)
    action_mode: ActionMode = arg(
        "What scale * action is: a `position` target that counts from the default, an `increment` to the last target, "
        "a target `relative` to the present position, a `velocity` target or an `effort`.",
        "position",
    )
    action_scale: ByJoint = arg("The factor on each action.", 1.0, **_NUMBER)
    action_offset: ByJoint | None = arg("What a position target counts from, if not the default.", None, **POINT)
    action_clip: float | None = arg("Actions are clipped to plus and minus this, before all else.", None, **_GAIN)
    action_filter: float = arg("The weight of the newest action in a moving average of them.", 1.0, low=1e-3, high=1)
    target_limits: dict[str, Interval] = arg("The ranges that targets are kept in, as {pattern: [low, high]}.", {})
    observations: tuple[Term, ...] = arg("What the network observes, in order, as [{term, scale, ...}].", fewest=1)
    history: History = arg("The frames that it gets, as {length, layout, first, start}.", History())
    command: CommandConfig = arg(
        "What it is told to do, as {kind, body, point, tool, tool_point, frame, default, ranges}.", CommandConfig()
    )
    output: str | None = arg("The ONNX output that has the actions. If omitted, it is the first.", None)
    state: tuple[StateConfig, ...] | None = arg(
        "A recurrent network's states, as [{input, output, shape, initial}]. If omitted, an ONNX file's further "
        "inputs and outputs are paired in order, and a TorchScript module keeps its state in its buffers.",
        None,
    )
    prop: PropConfig | None = arg("A prop that the policy handles, with the arguments of sim_spawn_object.", None)
    ground: bool = arg("Whether there is a floor.", True)


def read_policy(path: Path) -> PolicyConfig:
    """Read a policy JSON file. Anything wrong in it is a `BadFileError` that names the file."""
    return read_versioned(path, PolicyConfig, FORMAT_VERSION, "a policy JSON", "policy_import writes a policy JSON.")


def policy_text(config: PolicyConfig) -> str:
    """Return a policy JSON as a person would write it."""
    return json_text(config, FORMAT_VERSION, always={"action_scale", "length", "layout", "first"})
