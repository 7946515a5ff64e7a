"""What a planner hands to the simulator. This module needs no MuJoCo, so it also loads beside Isaac."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.planning.group import JointGroup


class Pace(NamedTuple):
    """How fast to move.

    Attributes:
        seconds: How long the move is to take. If the limits forbid that, it takes as little longer as they allow.
        acceleration: The acceleration limits by joint name, in place of those that are worked out from the drives.
        slowness: How many times as long as usual the move takes.
    """

    seconds: float | None = None
    acceleration: dict[str, float] | None = None
    slowness: float = 1.0


@dataclass(frozen=True, eq=False)
class Trajectory:
    """A timed motion of a joint group. Each array has a row for the start, and one for the end of each physics step.

    Attributes:
        configurations: Where the group is to be.
        sag: How far each target must be beyond that for its drive to carry the weight, in rad or m.
    """

    group: JointGroup
    configurations: Array
    sag: Array

    @property
    def steps(self) -> int:
        return len(self.configurations) - 1

    def backwards(self) -> "Trajectory":
        """The same motion, from its end to its start."""
        return replace(self, configurations=self.configurations[::-1], sag=self.sag[::-1])

    def until(self, step: int) -> "Trajectory":
        """The part of the motion up to a step, where it was stopped."""
        return replace(self, configurations=self.configurations[: step + 1], sag=self.sag[: step + 1])

    def ending_on_the_goal(self, fade_steps: int) -> "Trajectory":
        """The same motion, with targets that end on the goal itself. The arm then sags as far as its gains let it."""
        steps_left = np.arange(self.steps, -1, -1)
        weights = np.sin(np.pi / 2 * np.minimum(steps_left / min(fade_steps, self.steps), 1)) ** 2
        return replace(self, sag=self.sag * weights[:, None])
