"""The observation terms. Each reads a `RobotState` of any number of envs, and says what its numbers are."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from dex_isaac_mcp.config.policy import COMMAND_ELEMENTS, PolicyConfig, Term, TermName
from dex_isaac_mcp.control.joints import PolicyJoints
from dex_isaac_mcp.control.rotations import angle_of, matrices_of, quaternions_of, sine_axis, turn_between
from dex_isaac_mcp.control.state import RobotState
from dex_isaac_mcp.errors import BadArgumentError, UnsupportedError
from dex_isaac_mcp.models.transforms import Array

T = TypeVar("T")
Read = Callable[[RobotState], Array]

BASE_TERMS = ("base_lin_vel", "base_ang_vel", "projected_gravity", "base_quat", "base_height", "height_scan")
JOINT_TERMS = ("joint_pos", "joint_pos_abs", "joint_vel", "joint_target_error")
CLOCK_TERMS = ("clock_sin", "clock_cos")
TOOL_TERMS = ("body_pos_in_tool", "body_axes_in_tool", "tool_axes")
GOAL_TERMS = ("command", "goal_offset", "goal_turn", "goal_angle")

_XYZ = ("x", "y", "z")
_AXES = ("R00", "R01", "R10", "R11", "R20", "R21")
_SINE_AXIS = "as its axis times the sine of its angle"


class Reading(NamedTuple):
    """A term before its offset, clip and scale.

    Attributes:
        elements: The name of each of its numbers.
        meaning: What it is, with its unit and frame, for a reader who has to compute it without this package.
    """

    read: Read
    elements: Sequence[str]
    meaning: str


def reading_of(term: Term, config: PolicyConfig, joints: PolicyJoints) -> Reading:
    """Set up one term of a policy. Raises an error that names any key that the term lacks."""
    if term.term in BASE_TERMS:
        return _base_reading(term)
    if term.term in JOINT_TERMS:
        return _joint_reading(term, config, joints)
    if term.term in CLOCK_TERMS:
        return _clock_reading(term)
    if term.term in TOOL_TERMS:
        return _tool_reading(term, config)
    if term.term.startswith(("body_", "goal_")):
        return _body_reading(term, config)
    match term.term:
        case "command":
            return _command_reading(term, config)
        case "last_action":
            meaning = "The network's previous output, after `action_clip`. It is 0 at the start."
            return Reading(lambda state: state.last_action, config.joints, meaning)
        case "filtered_action":
            meaning = "The moving average of the previous outputs, as `action_filter` makes it. It is 0 at the start."
            return Reading(lambda state: state.filtered_action, config.joints, meaning)
        case "time":
            return Reading(_time, ["time"], "The seconds since the start.")
        case "constant":
            values = np.array(_required(term.values, term, "`values`"))
            return Reading(lambda state: values + 0 * _time(state), _numbered(len(values)), f"Always {term.values}.")
    return _external_reading(term)


def _required(value: T | None, term: Term, key: str) -> T:
    if value is None:
        raise BadArgumentError(f"the term {term.term} needs {key}", "Add that key to the policy JSON.")
    return value


def _numbered(count: int) -> list[str]:
    return [str(index) for index in range(count)]


def _time(state: RobotState) -> Array:
    return np.asarray(state.time)[..., None]


def _quaternion_reading(term: Term, pose: Read, subject: str) -> Reading:
    order = ["wxyz".index(letter) for letter in term.order]
    return Reading(lambda state: quaternions_of(pose(state))[..., order], list(term.order), f"{subject}, with w >= 0.")


def _base_reading(term: Term) -> Reading:
    def in_frame(vector: Read) -> Read:
        if term.frame == "base":
            return vector
        return lambda state: (state.base_pose[..., :3, :3] @ vector(state)[..., None])[..., 0]

    match term.term:
        case "base_lin_vel":
            meaning = f"The velocity of the base's origin, in the {term.frame} frame, in m/s."
            return Reading(in_frame(lambda state: state.base_lin_vel), _XYZ, meaning)
        case "base_ang_vel":
            meaning = f"The base's angular velocity, in the {term.frame} frame, in rad/s."
            return Reading(in_frame(lambda state: state.base_ang_vel), _XYZ, meaning)
        case "projected_gravity":
            meaning = "The direction of gravity in the base frame, as a unit vector. Upright, it is (0, 0, -1)."
            return Reading(lambda state: state.gravity, _XYZ, meaning)
        case "base_quat":
            return _quaternion_reading(term, lambda state: state.base_pose, "The base's orientation in the world")
        case "base_height":
            meaning = "The base's height above the ground, in m."
            return Reading(partial(_heights_above, np.zeros((1, 2))), ["z"], meaning)
    if term.grid:
        points = scan_points(term.grid, term.spacing)
        meaning = (
            "The base's height above the ground at each point, in m. The points lie level around the base, and turn "
            "with its heading."
        )
        return Reading(partial(_heights_above, points), [f"x {x:.3g}, y {y:.3g}" for x, y in points], meaning)
    size = _required(term.size, term, "`size` or `grid`")
    meaning = "The base's height above the ground at each ray, in m. Here the rays see only the level floor."
    return Reading(partial(_heights_above, np.zeros((size, 2))), _numbered(size), meaning)


def scan_points(grid: tuple[int, int], spacing: float) -> Array:
    """The x and the y of each point of a height scan. As in Isaac Lab, x runs first."""
    x, y = np.meshgrid(*((np.arange(count) - (count - 1) / 2) * spacing for count in grid))
    return np.column_stack([x.ravel(), y.ravel()])


def _heights_above(points: Array, state: RobotState) -> Array:
    pose = state.base_pose
    if state.ground is None:
        return pose[..., 2, 3:].repeat(len(points), axis=-1)
    heading = np.arctan2(pose[..., 1, :1], pose[..., 0, :1])
    cos, sin = np.cos(heading), np.sin(heading)
    x = pose[..., 0, 3:] + cos * points[:, 0] - sin * points[:, 1]
    y = pose[..., 1, 3:] + sin * points[:, 0] + cos * points[:, 1]
    return np.asarray(pose[..., 2, 3:] - state.ground(x, y))


def _joint_reading(term: Term, config: PolicyConfig, joints: PolicyJoints) -> Reading:
    names = term.joints or config.joints
    places = joints.places(names, f"the term {term.term}")
    default = joints.default[places]
    readings: dict[TermName, tuple[Read, str]] = {
        "joint_pos": (
            lambda state: state.joint_pos.take(places, -1) - default,
            "Each joint's position less its default position, in rad or m.",
        ),
        "joint_pos_abs": (lambda state: state.joint_pos.take(places, -1), "Each joint's position, in rad or m."),
        "joint_vel": (lambda state: state.joint_vel.take(places, -1), "Each joint's velocity, in rad/s or m/s."),
        "joint_target_error": (
            lambda state: (state.joint_target - state.joint_pos).take(places, -1),
            "Each joint's present target less its position, in rad or m.",
        ),
    }
    read, meaning = readings[term.term]
    return Reading(read, names, meaning)


def _clock_reading(term: Term) -> Reading:
    period, phases = _required(term.period, term, "`period`"), np.array(term.phases)
    wave = np.sin if term.term == "clock_sin" else np.cos

    def read(state: RobotState) -> Array:
        values: Array = wave(2 * np.pi * (_time(state) / period + phases))
        if term.off_below:
            values = values * ((state.command**2).sum(axis=-1, keepdims=True) >= term.off_below**2)
        return values

    meaning = f"{wave.__name__}(2 pi (t / {period:g} + phase)), where t is the seconds since the start."
    if term.off_below:
        meaning += f" It is 0 while the command's length is below {term.off_below:g}."
    return Reading(read, [f"phase {phase:g}" for phase in phases], meaning)


def _command_reading(term: Term, config: PolicyConfig) -> Reading:
    command = config.command
    names = COMMAND_ELEMENTS[command.kind]
    if command.kind == "velocity":
        meaning = "The wanted velocity of the base in its own frame: forwards and to the left in m/s, then in rad/s."
        return Reading(lambda state: state.command, names, meaning)
    elements = [name for name in names if name in _XYZ] + [f"q{letter}" for letter in term.order if "qw" in names]
    order = [names.index(name) for name in elements]
    meaning = f"The wanted {command.kind} of {command.body or 'the body'}, in the {command.frame} frame."
    return Reading(lambda state: state.command[..., order], elements, meaning)


def _body_reading(term: Term, config: PolicyConfig) -> Reading:
    command = config.command
    body = _required(command.body, term, "`command.body`")
    needed = "x" if term.term == "goal_offset" else "qw"
    if term.term in GOAL_TERMS and needed not in COMMAND_ELEMENTS[command.kind]:
        raise BadArgumentError(f"the term {term.term} does not fit a {command.kind} command", "Correct `command.kind`.")

    def pose(state: RobotState) -> Array:
        return np.asarray(state.body_pose)

    def last(state: RobotState) -> Array:
        return np.asarray(state.last_body_pose)

    def to_goal(state: RobotState) -> Array:
        return turn_between(pose(state), matrices_of(state.command[..., -4:]))

    point = f"the point {command.point} of {body}" if any(command.point) else body
    frame = f"in the {command.frame} frame"
    readings: dict[TermName, Reading] = {
        "body_pos": Reading(lambda state: pose(state)[..., :3, 3], _XYZ, f"The position of {point}, {frame}, in m."),
        "body_quat": _quaternion_reading(term, pose, f"The orientation of {body}, {frame}"),
        "body_axes": Reading(
            lambda state: _first_two_axes(pose(state)),
            _AXES,
            f"The first two columns of the rotation matrix of {body}, {frame}.",
        ),
        "body_shift": Reading(
            lambda state: (pose(state) - last(state))[..., :3, 3],
            _XYZ,
            f"How far {point} has moved since the previous action, {frame}, in m.",
        ),
        "body_turn": Reading(
            lambda state: sine_axis(turn_between(last(state), pose(state))),
            _XYZ,
            f"How {body} has turned since the previous action, {frame}, {_SINE_AXIS}.",
        ),
        "goal_offset": Reading(
            lambda state: state.command[..., :3] - pose(state)[..., :3, 3],
            _XYZ,
            f"The goal's position less that of {point}, {frame}, in m.",
        ),
        "goal_turn": Reading(
            lambda state: sine_axis(to_goal(state)), _XYZ, f"The turn from {body} to the goal, {frame}, {_SINE_AXIS}."
        ),
        "goal_angle": Reading(
            lambda state: angle_of(to_goal(state))[..., None], ["angle"], f"The angle from {body} to the goal, in rad."
        ),
    }
    return readings[term.term]


def _first_two_axes(poses: Array) -> Array:
    return poses[..., :3, :2].reshape(*poses.shape[:-2], 6)


def _tool_reading(term: Term, config: PolicyConfig) -> Reading:
    command = config.command
    tool = _required(command.tool, term, "`command.tool`")
    if term.term == "tool_axes":
        meaning = f"The first two columns of the rotation matrix of {tool}, in the {command.frame} frame."
        return Reading(lambda state: _first_two_axes(np.asarray(state.tool_pose)), _AXES, meaning)
    body = _required(command.body, term, "`command.body`")

    def in_tool(state: RobotState) -> Array:
        """The body's rotation and position side by side, as (3, 4)."""
        tool_pose, relative = np.asarray(state.tool_pose), np.array(state.body_pose)[..., :3, :]
        relative[..., 3] -= tool_pose[..., :3, 3]
        return np.asarray(np.swapaxes(tool_pose[..., :3, :3], -1, -2) @ relative)

    if term.term == "body_pos_in_tool":
        meaning = f"The position of {body} from the point {command.tool_point} of {tool}, in that link's frame, in m."
        return Reading(lambda state: in_tool(state)[..., 3], _XYZ, meaning)
    meaning = f"The first two columns of the rotation matrix of {body}, in the frame of {tool}."
    return Reading(lambda state: _first_two_axes(in_tool(state)), _AXES, meaning)


def _external_reading(term: Term) -> Reading:
    name = term.name or "external"

    def refuse(_: RobotState) -> Array:
        hint = (
            "Put terms that we have in its place in the policy JSON (docs/guides/policies.md lists them), or a "
            "`constant`. train_eval runs a checkpoint in its own env."
        )
        raise UnsupportedError(f"the policy observes {name!r}, which only its trainer's env can compute", hint)

    size = _required(term.size, term, "`size`")
    return Reading(refuse, _numbered(size), f"What the trainer's env gives as {name!r}, with its own scale and clip.")
