"""How far an arm or a hand is from its goal."""

import numpy as np

from dex_isaac_mcp.config.policy import COMMAND_ELEMENTS, CommandKind
from dex_isaac_mcp.control.rotations import angle_of, matrices_of, turn_between
from dex_isaac_mcp.control.state import RobotState


def goal_errors(state: RobotState, kind: CommandKind) -> dict[str, float]:
    """The `distance` in m and the `angle` in rad, where the command has them. Empty if it names no body."""
    errors = {}
    if state.body_pose is not None and "x" in COMMAND_ELEMENTS[kind]:
        errors["distance"] = float(np.linalg.norm(state.command[:3] - state.body_pose[:3, 3]))
    if state.body_pose is not None and "qw" in COMMAND_ELEMENTS[kind]:
        errors["angle"] = float(angle_of(turn_between(state.body_pose, matrices_of(state.command[-4:]))))
    return errors


def describe_goal_errors(errors: dict[str, float]) -> str:
    """As in "0.012 m and 0.3 rad"."""
    return " and ".join(f"{value:.2g} {'m' if name == 'distance' else 'rad'}" for name, value in errors.items())
