"""Puts a policy in control of the first robot of a rig, on any engine."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.control.policy import Policy
from dex_isaac_mcp.control.state import RobotState
from dex_isaac_mcp.engines.base import FreeBody
from dex_isaac_mcp.models.transforms import Array, inverse, transform
from dex_isaac_mcp.scene.bodies import find_place
from dex_isaac_mcp.scene.rig import Rig

_TOPPLED = 0.5  # The cosine of the tilt at which a robot has fallen: 60 degrees.
_SUNK = 0.4  # The share of its first height below which a base has fallen too.


class PolicySource(NamedTuple):
    """Which policy a controller runs: its JSON, and when its network's file was written."""

    path: Path
    network_time: int


class PolicyController:
    """A `Controller` that runs a policy. A shallow copy of it is a snapshot.

    Attributes:
        command: What the policy is told to do. Replace it at any time.
        memory: What it carries from one action to the next.
        reserved_joints: The joints that it acts on. The rig refuses other targets for them.
        down: The direction of gravity in the world.
    """

    def __init__(self, policy: Policy, rig: Rig, command: Array, source: PolicySource | None = None) -> None:
        self.policy = policy
        self.source = source or PolicySource(Path(), 0)
        self.command = command
        self.memory = policy.first_memory()
        self.reserved_joints = frozenset(policy.config.joints)
        self.period = rig.steps_in(policy.config.dt)
        self.down: Array = np.array([0.0, 0.0, -1.0])
        robot = rig.setup.robots[0]
        self.floats = robot.floats
        self._base = robot.base
        self._first_gravity = self.down @ robot.pose[:3, :3]
        self._lowest = _SUNK * robot.pose[2, 3] if rig.setup.ground else -np.inf

    def update(self, rig: Rig) -> None:
        """Take one action."""
        self.act(rig, self.read(rig))

    def read(self, rig: Rig) -> RobotState:
        """The robot's state, as the policy's terms need it."""
        state, memory = rig.engine.read_state(), self.memory
        base = state.bases[self._base] if self.floats else FreeBody(rig.setup.robots[0].pose)
        rotation = base.pose[:3, :3]
        body_pose = self._body_pose(rig, base.pose) if self.policy.config.command.body else None
        return RobotState(
            time=memory.steps * self.policy.config.dt,
            joint_pos=rig.motors.encoder_readings(state.positions),
            joint_vel=state.velocities,
            joint_target=rig.targets,
            base_pose=base.pose,
            base_lin_vel=base.linear.dot(rotation),
            base_ang_vel=base.angular.dot(rotation),
            gravity=self.down.dot(rotation),
            command=self.command,
            last_action=memory.action.clipped,
            filtered_action=memory.action.filtered,
            body_pose=body_pose,
            last_body_pose=body_pose if memory.body_pose is None else memory.body_pose,
        )

    def _body_pose(self, rig: Rig, base_pose: Array) -> Array:
        command = self.policy.config.command
        place = find_place(rig, str(command.body))
        pose = rig.engine.body_poses()[place.body] @ place.in_body @ transform(command.point)
        return np.asarray(inverse(base_pose) @ pose if command.frame == "base" else pose)

    def act(self, rig: Rig, state: RobotState) -> None:
        """Run the policy on this state, and give its targets to the rig."""
        config = self.policy.config
        self.memory = self.policy.act(state, self.memory)
        values = self.memory.action.targets
        if config.action_mode in ("velocity", "effort"):
            by_name = dict(zip(config.joints, values.tolist(), strict=True))
            rig.set_commands(*((by_name, {}) if config.action_mode == "velocity" else ({}, by_name)))
        else:
            targets = rig.targets.copy()
            targets[self.policy.joints.acted] = values
            rig.targets = rig.apply_couplings(targets)

    def tilt(self, gravity: Array) -> Array:
        """How far the base leans from the way that it started, in rad, for any number of a state's `gravity`."""
        return np.asarray(np.arccos(gravity.dot(self._first_gravity).clip(-1, 1)))

    def has_fallen(self, state: RobotState) -> bool:
        """Whether a free base leans by over 60 degrees, or has sunk below 0.4 of its first height."""
        if not self.floats:
            return False
        return bool(state.gravity.dot(self._first_gravity) < _TOPPLED or state.base_pose[2, 3] < self._lowest)
