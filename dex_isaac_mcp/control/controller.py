"""Puts a policy in control of the first robot of a rig, on any engine."""

from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.control.policy import Policy
from dex_isaac_mcp.control.state import RobotState
from dex_isaac_mcp.core.schema import Vec3
from dex_isaac_mcp.engines.base import FreeBody, Setup
from dex_isaac_mcp.models.transforms import Array, inverse, transform
from dex_isaac_mcp.scene.bodies import find_place
from dex_isaac_mcp.scene.clearance import lowest_point
from dex_isaac_mcp.scene.rig import ResidentController, Rig

_TOPPLED = 0.5  # The cosine of the tilt at which a robot has fallen: 60 degrees.
_SUNK = 0.4  # The share of its standing height below which a base has fallen too.
_LEAST_SINKING = 0.02  # m. It matters for a base whose origin is at its underside.
_DROPPED = 0.1  # m below where a prop starts.


class PolicySource(NamedTuple):
    """Which policy a controller runs: its JSON, and when its network's file was written."""

    path: Path
    network_time: int


class PolicyController(ResidentController):
    """A `Controller` that runs a policy. Make it while the robot is at its start. A shallow copy is a snapshot.

    Attributes:
        command: What the policy is told to do. Replace it at any time.
        memory: What it carries from one action to the next.
        steps_per_action: The physics steps from one action to the next.
        down: The direction of gravity in the world.
    """

    def __init__(self, policy: Policy, rig: Rig, command: Array, source: PolicySource | None = None) -> None:
        self.policy = policy
        self.source = source or PolicySource(Path(), 0)
        self.command = command
        self.memory = policy.first_memory()
        self.reserved_joints = frozenset(policy.config.joints)
        self.steps_per_action = rig.steps_in(policy.config.dt)
        self.period = 1 if policy.config.action_mode == "relative" else self.steps_per_action
        self.down: Array = np.array([0.0, 0.0, -1.0])
        robot = rig.setup.robots[0]
        self.floats = robot.floats
        self._base = robot.base
        self._first_gravity = self.down @ rig.engine.body_poses()[0, :3, :3]
        standing = _standing_height(rig.setup) if self.floats else 0.0
        self._lowest = min(_SUNK * standing, standing - _LEAST_SINKING)

    def update(self, rig: Rig) -> None:
        """Take one action, if one is due."""
        if rig.steps % self.steps_per_action:
            self.send_targets(rig)
        else:
            self.act(rig, self.read(rig))

    def read(self, rig: Rig) -> RobotState:
        """The robot's state, as the policy's terms need it."""
        state, memory = rig.engine.read_state(), self.memory
        base = state.bases[self._base] if self.floats else FreeBody(rig.setup.robots[0].pose)
        rotation = base.pose[:3, :3]
        command = self.policy.config.command
        body_pose = self._pose_of(command.body, command.point, rig, base.pose)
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
            tool_pose=self._pose_of(command.tool, command.tool_point, rig, base.pose),
        )

    def _pose_of(self, body: str | None, point: Vec3, rig: Rig, base_pose: Array) -> Array | None:
        if not body:
            return None
        place = find_place(rig, body)
        pose = rig.engine.body_poses()[place.body] @ place.in_body @ transform(point)
        return np.asarray(inverse(base_pose) @ pose if self.policy.config.command.frame == "base" else pose)

    def act(self, rig: Rig, state: RobotState) -> None:
        """Run the policy on this state, and give its targets to the rig."""
        self.memory = self.policy.act(state, self.memory)
        self.send_targets(rig)

    def send_targets(self, rig: Rig) -> None:
        """Give the last action to the rig. A relative one counts from the position at each physics step."""
        config, values = self.policy.config, self.memory.action.targets
        if config.action_mode == "relative":
            values = values + rig.motors.encoder_readings(rig.positions())[self.policy.joints.acted]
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
        """Whether a free base leans by over 60 degrees, or has sunk below 0.4 of its standing height."""
        if not self.floats:
            return False
        return bool(state.gravity.dot(self._first_gravity) < _TOPPLED or state.base_pose[2, 3] < self._lowest)

    def has_dropped(self, state: RobotState) -> bool:
        """Whether the prop that the policy handles is over 0.1 m below where it started."""
        config = self.policy.config
        if state.body_pose is None or not config.prop or config.prop.name != config.command.body:
            return False
        pose = state.base_pose @ state.body_pose if config.command.frame == "base" else state.body_pose
        return bool(pose[2, 3] < config.prop.pos[2] - _DROPPED)


@lru_cache(maxsize=8)
def _standing_height(setup: Setup) -> float:
    """How high the first robot's base is above its lowest point, in the start pose."""
    model = setup.model
    return float(model.root_pose[2, 3]) - lowest_point(model, setup.start_by_name(), model.subtree(model.links[0].name))
