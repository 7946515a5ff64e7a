"""What a model file says of a joint, in SI."""

import math
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Drive:
    """None is a value that the file does not give. The gains of an acceleration drive are per unit of inertia.

    `is_motor` is an actuator that is commanded in torque or speed, and so has no stiffness.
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
    """`damping` and `friction` (N·m or N) are the joint's own. They add to the drive, and no effort limit caps them.

    `reference` is its position where the file draws it.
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
        return math.isfinite(self.upper - self.lower)

    @property
    def type(self) -> str:
        is_free = math.isinf(self.lower) and math.isinf(self.upper)
        return "continuous" if self.kind == "revolute" and is_free else self.kind

    @property
    def unit(self) -> str:
        return "m" if self.kind == "prismatic" else "rad"

    @property
    def effort_unit(self) -> str:
        return "N" if self.kind == "prismatic" else "N·m"

    def clamp(self, position: float) -> float:
        return min(max(position, self.lower), self.upper)

    def allows(self, position: float) -> bool:
        """Whether a position is within the limits, give or take the rounding of a printed limit."""
        return math.isclose(position, self.clamp(position), rel_tol=2e-6, abs_tol=1e-6)
