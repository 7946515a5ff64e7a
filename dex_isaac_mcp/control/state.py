"""What the observation terms and the actions are computed from."""

from collections.abc import Callable
from dataclasses import dataclass

from dex_isaac_mcp.models.transforms import Array


@dataclass(slots=True)
class RobotState:
    """One robot at one moment, in SI units. Each array may have further axes in front, for any number of envs.

    Attributes:
        time: The seconds since the policy started.
        joint_pos: For every movable joint, in the model's order, as the encoders read it.
        joint_vel: In that order too.
        joint_target: The position targets, in that order too.
        base_pose: (4, 4), in the world frame.
        base_lin_vel: The velocity of the base's origin, in the base frame.
        base_ang_vel: In the base frame.
        gravity: Its direction in the base frame, as a unit vector.
        command: As the policy's `command.kind` has it. A quaternion is w, x, y, z.
        last_action: The network's last output after the clip, in the network's order.
        filtered_action: The moving average of the actions.
        body_pose: (4, 4). The pose of the command's body, in the command's frame. None if it names no body.
        last_body_pose: That pose at the previous action.
        tool_pose: (4, 4). The pose of the command's tool, in the command's frame. None if it names no tool.
        ground: Gives the ground's height at the x and the y of some points. None for a level floor.
    """

    time: Array | float
    joint_pos: Array
    joint_vel: Array
    joint_target: Array
    base_pose: Array
    base_lin_vel: Array
    base_ang_vel: Array
    gravity: Array
    command: Array
    last_action: Array
    filtered_action: Array
    body_pose: Array | None = None
    last_body_pose: Array | None = None
    tool_pose: Array | None = None
    ground: Callable[[Array, Array], Array] | None = None
