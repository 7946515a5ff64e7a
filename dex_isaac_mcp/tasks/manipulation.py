"""What the tasks for arms and hands share."""

from collections.abc import Sequence

import numpy as np

from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.load import LoadedRobot
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.tasks.env import TaskEnv
from dex_isaac_mcp.tasks.mdp import rewards
from dex_isaac_mcp.tasks.terms import ObservationTerm, RewardTerm

CUBE_DENSITY = 400.0  # kg/m³
GOAL_COLOR = (0.15, 0.75, 0.3)

_RESTARTS = 5
_ANGLE_TOLERANCE = 0.05  # rad


def joint_observations() -> dict[str, ObservationTerm]:
    """The moved joints' positions, speeds and errors, all in joint ranges, and the filtered action."""

    def per_range(env: TaskEnv) -> Array:
        return 1 / env.actions.spans

    return {
        "joint_pos": ObservationTerm(
            "joint_pos_abs", {"offset": lambda env: env.actions.ranges[0], "scale": per_range}
        ),
        "joint_vel": ObservationTerm("joint_vel", {"scale": per_range}),
        "joint_target_error": ObservationTerm("joint_target_error", {"scale": per_range}),
        "filtered_action": ObservationTerm("filtered_action"),
    }


def motion_rewards() -> dict[str, RewardTerm]:
    """The costs of jerky and of fast motion."""
    return {
        "action_rate": RewardTerm(rewards.action_rate_mean, -0.1),
        "joint_speed": RewardTerm(rewards.joint_speed_mean, -0.1),
    }


def cube_edge(env: TaskEnv) -> float:
    """The edge of the task's cube, in m."""
    return float(env.scene.constants["edge"])


def solve_ik(
    robot: LoadedRobot,
    link: str,
    tool: Array,
    joints: Sequence[str],
    position: Array,
    tolerance: float,
    direction: Array | None = None,
) -> tuple[Array, bool]:
    """Give these joints' positions with which a tool is nearest to a goal, and whether that is within the tolerance.

    Args:
        tool: Its pose in the link.
        direction: Where its z axis must point, if that matters.
    """
    # Isaac Lab's Python, in which a policy can be scored, lacks the planner's libraries.
    from dex_isaac_mcp.planning.goal import Goal
    from dex_isaac_mcp.planning.group import joint_group
    from dex_isaac_mcp.planning.ik import attempts
    from dex_isaac_mcp.planning.kinematics import Kinematics

    setup, roles = robot.setup, robot.roles
    group = joint_group(roles, joints)
    kinematics = Kinematics(setup.model, group, [link], setup.start, np.eye(4))
    goal = Goal(link, tool, position, direction=direction)
    for attempt in attempts(kinematics, goal, group.configuration(setup.start), _RESTARTS, Progress()):
        is_reached = attempt.position_error < tolerance and (attempt.rotation_error or 0) < _ANGLE_TOLERANCE
        if is_reached:
            break
    positions = group.placed(setup.start, attempt.configuration)
    return positions[[roles.names.index(name) for name in joints]], is_reached


def towards(env: TaskEnv, aim: Array, pace: float) -> Array:
    """The action that moves the first env's targets straight towards these positions, at this share of full speed."""
    travel = np.maximum(env.actions.rule.scale, 1e-9)
    action = (aim - env.joint_pos_target[0, env.actions.joint_ids]) / travel / 2
    return np.asarray(action * pace / max(np.abs(action).max(), pace))
