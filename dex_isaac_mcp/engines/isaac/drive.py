"""The law of a joint's drive: how commands are put to Isaac Lab, and which effort results.

Arrays are by joint, in SI units.
"""

from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.models.transforms import Array


class Drives(NamedTuple):
    """The gains and the commands of all drives.

    Attributes:
        velocities: The velocity targets.
        efforts: The feed-forward efforts.
    """

    stiffness: Array
    damping: Array
    effort_limit: Array
    velocities: Array
    efforts: Array

    def lab_commands(self, errors: Array) -> tuple[Array, Array]:
        """Give the velocity targets and the joint efforts for Isaac Lab, at these position errors.

        Isaac Lab adds an effort to the drive's, outside the effort limit. So the feed-forward goes through the damper
        where there is one, as a higher velocity target. Elsewhere it is cut to what the spring leaves of the limit.
        """
        is_damped = self.damping > 0
        velocities = self.velocities + np.where(is_damped, self.efforts / np.where(is_damped, self.damping, 1), 0)
        spring = self.stiffness * errors
        return velocities, np.where(is_damped, 0, self.limited(spring + self.efforts) - self.limited(spring))

    def demand(self, errors: Array, speeds: Array) -> Array:
        """The efforts that the law asks for at these position errors and joint velocities, before the limit."""
        return np.asarray(self.stiffness * errors + self.damping * (self.velocities - speeds) + self.efforts)

    def limited(self, efforts: Array) -> Array:
        """Cut efforts to the limit."""
        return np.asarray(np.clip(efforts, -self.effort_limit, self.effort_limit))
