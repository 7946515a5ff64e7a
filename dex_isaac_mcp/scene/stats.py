"""Travel and tracking error, gathered as physics runs."""

from dataclasses import dataclass

import numpy as np

from dex_isaac_mcp.config.roles import Roles
from dex_isaac_mcp.core.rounding import significant
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.reports import JointStats, Stats


def round_measurement(value: float) -> float:
    """A measurement, without the digits that are only noise to a reader."""
    return round(significant(value, 7), 9) + 0.0


def round_estimate(value: float, digits: int = 3) -> float:
    """A figure that is known to a few digits only."""
    return round(significant(value, digits), 12) + 0.0


def round_measurements(values: Array) -> list[float | None]:
    return [round_measurement(value) for value in values.tolist()]


@dataclass(frozen=True)
class JointStatsAccumulator:
    steps: int
    lowest: Array
    highest: Array
    summed_error: Array

    @classmethod
    def starting_at(cls, positions: Array) -> "JointStatsAccumulator":
        return cls(0, positions, positions, np.zeros_like(positions))

    def after(self, targets: Array, positions: Array) -> "JointStatsAccumulator":
        errors = np.abs(targets - positions)
        errors[0] += self.summed_error
        return JointStatsAccumulator(
            self.steps + len(positions),
            np.minimum(self.lowest, positions.min(axis=0)),
            np.maximum(self.highest, positions.max(axis=0)),
            errors.cumsum(axis=0)[-1],  # Strictly in step order, so the sum does not depend on the batching.
        )

    def report(self, roles: Roles) -> Stats:
        rows = zip(roles.names, self.highest - self.lowest, self.summed_error / max(self.steps, 1), strict=True)
        return Stats(
            self.steps,
            [
                JointStats(
                    name,
                    round_measurement(travel),
                    name in roles.driven,
                    None if name in roles.passive else round_measurement(error),
                )
                for name, travel, error in rows
            ],
        )
