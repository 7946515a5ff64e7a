"""Each joint's travel and tracking error, gathered as physics runs, and the rounding of reported numbers."""

from dataclasses import dataclass

import numpy as np

from dex_isaac_mcp.config.roles import Roles
from dex_isaac_mcp.core.rounding import significant
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.reports import JointStats, Stats


def round_measurement(value: float) -> float:
    """Round to 7 significant digits and at most 9 decimals, past which a measurement is noise. -0.0 becomes 0.0."""
    return round(significant(value, 7), 9) + 0.0


def round_estimate(value: float, digits: int = 3) -> float:
    """Round a figure that is known to only a few significant digits."""
    return round(significant(value, digits), 12) + 0.0


def round_measurements(values: Array) -> list[float | None]:
    """Round each value of an array. The type allows None because JSON has null where a value is not finite."""
    return [round_measurement(value) for value in values.tolist()]


@dataclass(frozen=True)
class JointStatsAccumulator:
    """Running totals over some steps. It is never changed, so a saved state can share it.

    Attributes:
        steps: The number of steps that are counted.
        lowest: The lowest position so far, by movable joint, in rad or m.
        highest: The highest position so far.
        summed_error: The sum over the steps of |target - position|.
    """

    steps: int
    lowest: Array
    highest: Array
    summed_error: Array

    @classmethod
    def starting_at(cls, positions: Array) -> "JointStatsAccumulator":
        """The totals before any step."""
        return cls(0, positions, positions, np.zeros_like(positions))

    def after(self, targets: Array, positions: Array) -> "JointStatsAccumulator":
        """The totals with some more steps counted. Both arrays are (steps, joints)."""
        errors = np.abs(targets - positions)
        errors[0] += self.summed_error
        return JointStatsAccumulator(
            self.steps + len(positions),
            np.minimum(self.lowest, positions.min(axis=0)),
            np.maximum(self.highest, positions.max(axis=0)),
            errors.cumsum(axis=0)[-1],  # Strictly in step order, so the sum does not depend on the batching.
        )

    def report(self, roles: Roles) -> Stats:
        """Report each joint's travel and mean error, as tools return them."""
        travels = self.highest - self.lowest
        mean_errors = self.summed_error / max(self.steps, 1)
        joints = [
            JointStats(
                joint=name,
                travel=round_measurement(travel),
                driven=name in roles.driven,
                mean_err=None if name in roles.passive else round_measurement(error),
            )
            for name, travel, error in zip(roles.names, travels, mean_errors, strict=True)
        ]
        return Stats(self.steps, joints)
