"""The parameters of one joint's model, and the coordinates in which they are fitted."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from dex_isaac_mcp.models.transforms import Array

Values = dict[str, float]
"""A value for each parameter of `Parameter`, in SI units."""

LONGEST_DELAY = 0.5  # seconds
LARGEST_BIAS = 1.0  # In usual steps, which makes 0.1 rad. With more, it would only stand in for wrong masses.

# What a model can have beyond a plain drive, each with its parameters.
EFFECTS = {
    "encoder_bias": ("encoder_bias",),
    "saturation": ("effort",),
    "torque_speed_curve": ("stall_torque", "no_load_speed"),
    "load_friction": ("load_friction",),
    "backlash": ("backlash",),
    "static_friction": ("static_friction",),
    "friction_slope": ("friction_slope",),
}
PLAIN = ("stiffness", "damping", "friction", "armature", "delay")
SIGNED = ("encoder_bias", "friction_slope")  # No other parameter can be negative.

_POSITIVE = ("stiffness", "effort", "stall_torque", "no_load_speed")  # These are fitted as logarithms.
_HIGHEST = {"delay": LONGEST_DELAY, "load_friction": 0.9, "static_friction": 5.0, "gravity_compensation": 2.0}
_WIDEST_CHANGE = 10.0  # In coordinates.


class Coordinates:
    """Maps each parameter to a number in which a change of 1 is large: asinh(value / scale).

    That is linear below the scale, so a value can be 0, and logarithmic above it.

    Args:
        stiffness: A first guess.
        motion: The standard deviation of the joint's position.
        inertia: That of the links which it moves.
        usual_step: That of its unit.
    """

    def __init__(self, stiffness: float, motion: float, inertia: float, usual_step: float) -> None:
        self._highest = _HIGHEST | {"encoder_bias": LARGEST_BIAS * usual_step, "friction_slope": 2 / motion}
        self._scales = dict.fromkeys(_POSITIVE, 1e-9) | {
            "damping": 0.005 * stiffness,
            "joint_damping": 0.02 * stiffness,
            "friction": 0.05 * stiffness * motion,
            "armature": inertia,
            "delay": 0.02,
            "backlash": 0.1 * motion,
            "encoder_bias": 0.1 * motion,
            "load_friction": 0.2,
            "static_friction": 0.5,
            "friction_slope": 0.5 / motion,
            "gravity_compensation": 1.0,
        }

    def of(self, parameter: str, value: float) -> float:
        """The coordinate of a value."""
        return math.asinh(value / self._scales[parameter])

    def value(self, parameter: str, coordinate: Array | float) -> Array:
        """The value at a coordinate."""
        return np.asarray(self._scales[parameter] * np.sinh(coordinate))

    def slope(self, parameter: str, value: float) -> float:
        """How much the value changes for each unit of the coordinate."""
        return math.hypot(self._scales[parameter], value)

    def bounds(self, parameter: str, value: float) -> tuple[float, float]:
        """The lowest and the highest coordinate for a fit that starts from this value."""
        start = self.of(parameter, value)
        highest = min(start + _WIDEST_CHANGE, self.of(parameter, self._highest.get(parameter, math.inf)))
        if parameter in SIGNED:
            return -highest, highest
        return start - _WIDEST_CHANGE if parameter in _POSITIVE else 0.0, highest


def as_columns(rows: Sequence[Mapping[str, float]]) -> dict[str, Array]:
    """Turn several sets of values into one array for each parameter."""
    return {parameter: np.array([row[parameter] for row in rows]) for parameter in rows[0]}
