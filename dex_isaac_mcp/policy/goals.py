"""Goals for an arm or a hand, and how far it is from one."""

import numpy as np

from dex_isaac_mcp.config.policy import COMMAND_ELEMENTS
from dex_isaac_mcp.control.policy import Policy
from dex_isaac_mcp.control.rotations import angle_of, matrices_of, turn_between
from dex_isaac_mcp.control.state import RobotState
from dex_isaac_mcp.models.transforms import Array, axis_angle_matrix, from_quaternion, to_quaternion

_GOALS = 4
_TURN = 1.0  # rad


def has_goal(policy: Policy) -> bool:
    """Whether a policy observes a goal, and names the body that is to reach it."""
    command = policy.config.command
    return command.kind != "velocity" and bool(command.body) and policy.is_commanded


def follows_velocity(policy: Policy) -> bool:
    """Whether a policy observes the velocity that its base is to have."""
    return policy.config.command.kind == "velocity" and policy.is_commanded


def sample_goals(policy: Policy) -> list[Array]:
    """Goals to go to one after another, which need some motion.

    Positions are drawn from the ranges of the training, if those are known. An orientation alone is the default turned
    about z, and then the default.
    """
    settings, default = policy.config.command, policy.checked_command(None)
    if settings.kind == "orientation":
        return [to_quaternion(axis_angle_matrix((0, 0, 1), _TURN) @ from_quaternion(default)), default]
    if len(settings.ranges or ()) < 3:
        return [default]
    low, high = np.array(settings.ranges)[:3].T
    points = low + (high - low) * np.random.default_rng(0).uniform(0.15, 0.85, (_GOALS, 3))
    return [np.append(point.round(3), default[3:]) for point in points]


def goal_errors(state: RobotState, policy: Policy) -> dict[str, float]:
    """The `distance` in m and the `angle` in rad, where the command has them. Empty for a policy with no goal."""
    if state.body_pose is None or not has_goal(policy):
        return {}
    errors, elements = {}, COMMAND_ELEMENTS[policy.config.command.kind]
    if "x" in elements:
        errors["distance"] = float(np.linalg.norm(state.command[:3] - state.body_pose[:3, 3]))
    if "qw" in elements:
        errors["angle"] = float(angle_of(turn_between(state.body_pose, matrices_of(state.command[-4:]))))
    return errors


def describe_goal_errors(errors: dict[str, float]) -> str:
    """As in "0.012 m and 0.3 rad"."""
    return " and ".join(
        f"{round(value, 4):.2g} {'m' if name == 'distance' else 'rad'}" for name, value in errors.items()
    )
