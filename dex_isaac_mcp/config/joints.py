"""What a model file says about a joint, in SI units."""

import math
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Drive:
    """A joint's drive as the file gives it. None is a value that the file does not give.

    Attributes:
        stiffness: In N·m/rad or N/m.
        damping: In N·m·s/rad or N·s/m.
        effort: The effort limit, in N·m or N.
        velocity: The speed limit, in rad/s or m/s.
        acceleration: Whether it is an acceleration drive, whose gains are per unit of inertia.
        is_motor: Whether it is an actuator that is commanded in torque or speed, and so has no stiffness.
    """

    stiffness: float | None = None
    damping: float | None = None
    effort: float | None = None
    velocity: float | None = None
    acceleration: bool = False
    is_motor: bool = False


@dataclass(frozen=True)
class Mimic:
    """A hard constraint: position = multiplier * the leader's position + offset."""

    leader: str
    multiplier: float = 1.0
    offset: float = 0.0


@dataclass(frozen=True, kw_only=True, eq=False)
class JointSpec:
    """A joint's limits and dynamics, without its place in the tree. Positions are in rad or m.

    Attributes:
        damping: The joint's own viscous damping. It adds to the drive's, and the effort limit does not cap it.
        friction: The joint's own friction, in N·m or N, which the effort limit does not cap either.
        reference: The joint's position in the pose in which the file places the links.
    """

    name: str
    kind: Literal["revolute", "prismatic", "fixed"]
    lower: float = -math.inf
    upper: float = math.inf
    drive: Drive = Drive()
    damping: float = 0.0
    friction: float = 0.0
    mimic: Mimic | None = None
    reference: float = 0.0

    @property
    def limited(self) -> bool:
        """Whether both limits are finite."""
        return math.isfinite(self.upper - self.lower)

    @property
    def type(self) -> str:
        """The joint's type as URDF names it: its `kind`, or `continuous` for a revolute joint with no limits."""
        is_free = math.isinf(self.lower) and math.isinf(self.upper)
        return "continuous" if self.kind == "revolute" and is_free else self.kind

    @property
    def unit(self) -> str:
        """The unit of the joint's position."""
        return "m" if self.kind == "prismatic" else "rad"

    @property
    def effort_unit(self) -> str:
        """The unit of the joint's effort."""
        return "N" if self.kind == "prismatic" else "N·m"

    def clamp(self, position: float) -> float:
        """Return the nearest position within the limits."""
        return min(max(position, self.lower), self.upper)

    def allows(self, position: float) -> bool:
        """Return whether a position is within the limits, allowing for the rounding of a printed limit."""
        return math.isclose(position, self.clamp(position), rel_tol=2e-6, abs_tol=1e-6)
