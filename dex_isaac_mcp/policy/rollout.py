"""Runs a policy until the time is up or the robot falls or drops its prop, and records each action."""

from contextlib import suppress
from functools import cached_property

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.control.controller import PolicyController
from dex_isaac_mcp.control.state import RobotState
from dex_isaac_mcp.errors import LimitError
from dex_isaac_mcp.media.clip import ClipBuffer
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig

SETTLE_SECONDS = 2.0
"""The start of a run, which its velocity and its gait leave out."""

_LEAST_FORCE = 0.01  # N. A contact with less is only near.


class _Failed(Exception):
    """Ends a rollout."""


class Rollout:
    """A `Controller` that records another.

    Attributes:
        states: The state at each action, and last the one in which the run ended.
        actions: The network's output at each action, after the clip.
        efforts: What the drives applied just before each state, for all joints.
        touching: At each state, the robot's links that touch something other than the robot.
        clip: The frames, if it is filmed.
    """

    def __init__(self, rig: Rig, controller: PolicyController, seconds: float, is_filmed: bool = False) -> None:
        dt = controller.policy.config.dt
        if seconds / dt > limits.POLICY_STEPS:
            message = f"{seconds:g} s are over the limit of {limits.POLICY_STEPS:,} actions for one run"
            raise LimitError(message, f"Run for at most {limits.POLICY_STEPS * dt:g} s at a time.")
        self.rig = rig
        self.controller = controller
        self.period = controller.period
        self.dt = dt
        self.fell = self.dropped = False
        self.states: list[RobotState] = []
        self.actions: list[Array] = []
        self.efforts: list[Array] = []
        self.touching: list[set[int]] = []
        self.clip = ClipBuffer.lasting(min(seconds, limits.CLIP_SECONDS), dt) if is_filmed and seconds else None
        self._physics_steps = max(1, round(seconds / dt)) * controller.steps_per_action if seconds else 0
        self._links = rig.setup.robots[0].links

    def run(self, progress: Progress) -> "Rollout":
        """Run the policy. It is the rig's controller afterwards."""
        progress.expect(self._physics_steps, "running the policy")
        self.rig.controller = self
        try:
            with suppress(_Failed):
                self.rig.run(self._physics_steps, progress)
                self._record()
        finally:
            self.rig.controller = self.controller
        return self

    def update(self, rig: Rig) -> None:
        """Record the state and take one action, if one is due."""
        if rig.steps % self.controller.steps_per_action:
            self.controller.send_targets(rig)
            return
        self.controller.act(rig, self._record())
        self.actions.append(self.controller.memory.action.clipped)

    def _record(self) -> RobotState:
        engine, controller = self.rig.engine, self.controller
        state = controller.read(self.rig)
        if self.clip and len(self.clip.frames) < self.clip.wanted:
            self.clip.show(lambda: (engine.scene(), engine.body_poses()), f"{state.time:.1f} s")
        has_stepped = bool(self.states)  # Until then, an engine has no efforts or contacts to give.
        self.states.append(state)
        self.efforts.append(engine.drive_efforts() if has_stepped else 0 * state.joint_pos)
        self.touching.append(self._touching_links() if has_stepped and controller.floats else set())
        self.fell, self.dropped = controller.has_fallen(state), controller.has_dropped(state)
        if self.fell or self.dropped:
            raise _Failed
        return state

    def _touching_links(self) -> set[int]:
        own = self._links
        return {
            contact.first if contact.first in own else int(contact.second or 0)
            for contact in self.rig.engine.contacts()
            if (contact.first in own) != (contact.second in own) and contact.force.dot(contact.force) > _LEAST_FORCE**2
        }

    @property
    def seconds(self) -> float:
        return round(len(self.actions) * self.dt, 9)

    @property
    def settled(self) -> slice:
        """The actions after the first 2 s."""
        return slice(round(SETTLE_SECONDS / self.dt), len(self.actions))

    def signal(self, name: str) -> Array:
        """One attribute of every state."""
        return np.array([getattr(state, name) for state in self.states])

    @cached_property
    def velocities(self) -> Array:
        """vx, vy and the yaw rate in the base frame, at each state."""
        return np.hstack([self.signal("base_lin_vel")[:, :2], self.signal("base_ang_vel")[:, 2:]])
