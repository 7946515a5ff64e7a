"""Where a frame of a robot is to go."""

import math
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.models.transforms import Array


class Goal(NamedTuple):
    """A position, a pose, or a position with one axis, in the world frame.

    Attributes:
        link: The link that carries the frame.
        tool: The frame's pose in that link.
        rotation: The frame's 3x3 orientation, if all of it is given.
        direction: The unit vector along which the frame's z axis must point, if only that is given.
    """

    link: str
    tool: Array
    position: Array
    rotation: Array | None = None
    direction: Array | None = None

    @property
    def is_oriented(self) -> bool:
        """Whether it says anything about the orientation."""
        return self.rotation is not None or self.direction is not None

    def shifted(self, by: Array) -> "Goal":
        """The same goal, moved by a vector."""
        return self._replace(position=self.position + by)

    def errors(self, position: Array, rotation: Array) -> tuple[float, float]:
        """How far the frame is from the goal when it has this position and rotation, in m and in rad."""
        if self.rotation is not None:
            chord = math.hypot(*(self.rotation - rotation).ravel().tolist()) / math.sqrt(2)
        elif self.direction is not None:
            chord = math.dist(self.direction, rotation[:, 2])
        else:
            chord = 0.0
        return math.dist(self.position.tolist(), position.tolist()), 2 * math.asin(min(chord / 2, 1.0))

    def errors_at(self, link_pose: Array) -> tuple[float, float]:
        """The same errors, from the link's pose in the world."""
        pose = np.asarray(link_pose @ self.tool)
        return self.errors(pose[:3, 3], pose[:3, :3])
