"""Turns a network's outputs into what the drives are told, for any number of envs."""

from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.config.policy import Interval, PolicyConfig
from dex_isaac_mcp.control.joints import PolicyJoints
from dex_isaac_mcp.control.state import RobotState
from dex_isaac_mcp.errors import BadArgumentError, join_names
from dex_isaac_mcp.models.transforms import Array


class Action(NamedTuple):
    """One action on its way to the drives. Each array is in the network's order.

    Attributes:
        clipped: The network's output after the clip.
        filtered: Its moving average.
        targets: The positions, their changes, the velocities or the efforts, as the policy's `action_mode` says.
    """

    clipped: Array
    filtered: Array
    targets: Array


class Actions:
    """A policy's rule from outputs to targets. It keeps no state.

    Attributes:
        scale: The factor on each action.
        offset: What is added in every mode but `increment`.
        limits: (2, joints). The lowest and the highest targets.
    """

    def __init__(self, config: PolicyConfig, joints: PolicyJoints) -> None:
        self._config = config
        self._acted = joints.acted
        self.scale = joints.for_actions(config.action_scale, "action_scale")
        if config.action_offset is not None:
            self.offset = joints.for_actions(config.action_offset, "action_offset")
        else:
            self.offset = joints.default[joints.acted] if config.action_mode == "position" else 0 * self.scale
        limits: dict[str, Interval] = joints.by_name(config.target_limits, "target_limits")
        if backwards := [name for name, (low, high) in limits.items() if low > high]:
            raise BadArgumentError(f"target_limits is upside down for {join_names(backwards)}", "Give [low, high].")
        self.limits = np.array([limits.get(name, (-np.inf, np.inf)) for name in config.joints]).reshape(-1, 2).T

    def apply(self, output: Array, state: RobotState) -> Action:
        """Work out the targets from a network's output."""
        config = self._config
        clipped = filtered = output.clip(-config.action_clip, config.action_clip) if config.action_clip else output
        if config.action_filter < 1:
            filtered = state.filtered_action + config.action_filter * (clipped - state.filtered_action)
        origin = self.offset
        if config.action_mode == "increment":
            origin = state.joint_target.take(self._acted, -1)
        targets = origin + self.scale * filtered
        return Action(clipped, filtered, targets.clip(*self.limits) if config.target_limits else targets)
