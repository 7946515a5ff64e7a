"""Expresses the engine protocol's drive as a PhysX drive, which has no feed-forward effort.

An effort that is applied to a PhysX joint directly does not count towards the drive's effort limit. So the commands go
into the drive wherever it has a gain that can carry them. With push = damping * velocity target + feed-forward,

    stiffness * (target - position) - damping * velocity + push

is a drive whose position target is further by push / stiffness, or, with no stiffness, one whose velocity target is
push / damping. Only a joint with neither gain gets its effort directly, and then that effort alone is what is limited.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.engines.base import Setup, gain_arrays
from dex_isaac_mcp.engines.physx.build import NO_LIMIT
from dex_isaac_mcp.engines.physx.tendons import speeds_moved_to_leaders
from dex_isaac_mcp.models.transforms import Array

_LEAST_GAIN = 1e-9  # A smaller gain has no effect, and a command that is divided by it could overflow.


class Drives:
    """The drives of all joints, and the joints' own springs and dampers. Arrays are by joint.

    Attributes:
        has_direct_efforts: Whether `direct_efforts` can be other than 0.
    """

    def __init__(self, joints: Sequence[Any], setup: Setup, spring_at: float) -> None:
        """Take over these PhysX joints, which are in the order of `model.movable`."""
        self._joints = joints
        self._setup = setup
        self._spring_seconds = spring_at * setup.dt
        properties = [
            (joint.spring, joint.spring_rest, joint.stepped_damping(setup.dt), joint.bias)
            for joint in setup.model.movable
        ]
        self._spring, self._spring_rest, self._own_damping, self._bias = np.array(properties).T
        zeros = np.zeros(len(joints))
        self._stiffness = self._damping = self._effort_limit = zeros
        self._velocity_targets = self._feed_forward = self._sent_velocities = self._efforts = zeros
        self._sent_targets = np.full(len(joints), np.nan)
        self._use_commands()

    def set_gains(self, gains: Gains) -> None:
        """Set the gains and the limits."""
        speeds = speeds_moved_to_leaders(self._setup.model.movable, gains.velocity)
        for joint, name in zip(self._joints, gains.stiffness, strict=True):
            joint.set_drive_properties(gains.stiffness[name], gains.damping[name], min(gains.effort[name], NO_LIMIT))
            joint.max_velocity = min(speeds[name], NO_LIMIT)
        self._stiffness, self._damping, self._effort_limit, _ = gain_arrays(gains)
        self._use_commands()

    def set_commands(self, velocities: Array, efforts: Array) -> None:
        """Set the velocity targets and the feed-forward efforts."""
        self._velocity_targets, self._feed_forward = velocities, efforts
        self._use_commands()

    def target_changes(self, targets: Array) -> Iterator[list[tuple[Any, float]]]:
        """For each row of position targets, give the PhysX joints that must get a new target, each with that target."""
        shifted = targets + self._target_offsets
        changes = np.diff(shifted, axis=0, prepend=[self._sent_targets]) != 0
        self._sent_targets = shifted[-1]
        for row, changed in zip(shifted.tolist(), changes, strict=True):
            yield [(self._joints[index], row[index]) for index in changed.nonzero()[0]]

    def direct_efforts(self, positions: Array, velocities: Array) -> Array:
        """The efforts that act on the joints past the PhysX drives, in a step that starts from this state."""
        passive = self._spring * (self._spring_rest - positions)
        return np.asarray(self._constant_efforts + passive - self._own_damping * velocities)

    def stepped(self, targets: Array, positions_before: Array, velocities: Array) -> None:
        """Work out `efforts` for a step with these targets, which began at these positions and had these velocities."""
        errors = targets - positions_before - velocities * self._spring_seconds
        efforts = self._stiffness * errors - self._damping * velocities + self._push
        self._efforts = efforts.clip(-self._effort_limit, self._effort_limit) + self._bias

    def efforts(self) -> Array:
        """Each drive's effort in the last step, by its law. PhysX reports only its sum with what the limits apply."""
        return self._efforts

    def forget_last_step(self) -> None:
        """Make `efforts` 0, as it is before the first step."""
        self._efforts = np.zeros(len(self._joints))

    def _use_commands(self) -> None:
        self._push = push = self._damping * self._velocity_targets + self._feed_forward
        by_spring = self._stiffness >= _LEAST_GAIN
        by_damper = ~by_spring & (self._damping >= _LEAST_GAIN)
        self._target_offsets = np.divide(push, self._stiffness, out=np.zeros_like(push), where=by_spring)
        velocities = np.divide(push, self._damping, out=np.zeros_like(push), where=by_damper)
        for index in np.flatnonzero(velocities != self._sent_velocities).tolist():
            self._joints[index].set_drive_velocity_target(float(velocities[index]))
        self._sent_velocities = velocities
        motor_efforts = np.where(by_spring | by_damper, 0.0, push.clip(-self._effort_limit, self._effort_limit))
        self._constant_efforts = self._bias + motor_efforts
        self.has_direct_efforts = bool(self._own_damping.any() or self._constant_efforts.any())
