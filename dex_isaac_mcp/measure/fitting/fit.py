"""Least squares on the replayed positions, with an estimate of how well the log determines each parameter."""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from dex_isaac_mcp.errors import DivergedError
from dex_isaac_mcp.measure.fitting.log import RobotLog
from dex_isaac_mcp.measure.fitting.replay import DELAY, LogReplay, ParameterKey, ParameterValues
from dex_isaac_mcp.measure.parallel import parallel_map
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.moves import USUAL_STEP
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig

_LOGARITHMIC = ("stiffness", "damping")
_LARGEST_LOG_CHANGE = 12.0
_LOWEST_DELAY, _HIGHEST_DELAY = -0.02, 0.5
_FINITE_DIFFERENCE = 2e-3
_REGULARISATION = 1e-5  # A slight pull towards the start, so that what the log does not determine stays there.
_MOST_EVALUATIONS = 25
# As a fraction of a joint's motion. No model follows a robot more closely than this, whatever the residuals say.
_MODEL_ERROR = 1e-3


class Fit(NamedTuple):
    """Fitted values with their uncertainty.

    Attributes:
        free: The parameters that were fitted.
        scales: What counts as a large change of each free parameter.
        covariance: That of the free parameters, each divided by its scale.
        offset_sensitivity: By joint, the relative change of its stiffness for each rad or m of a constant offset in
            its measurements.
    """

    values: ParameterValues
    free: list[ParameterKey]
    scales: Array
    covariance: Array
    offset_sensitivity: dict[str, float]

    def relative_error(self, key: ParameterKey) -> float:
        """A free parameter's standard error, as a fraction of its scale."""
        index = self.free.index(key)
        return math.sqrt(self.covariance[index, index])

    def standard_error(self, key: ParameterKey) -> float:
        """A free parameter's standard error, in its own units."""
        return self.relative_error(key) * float(self.scales[self.free.index(key)])

    def correlation(self, first: ParameterKey, second: ParameterKey) -> float:
        """The correlation of the errors of two free parameters."""
        covariance = float(self.covariance[self.free.index(first), self.free.index(second)])
        return covariance / (self.relative_error(first) * self.relative_error(second))


class Fitter:
    """Fits parameters to the first `seconds` of a log.

    Args:
        inertias: The joints to fit, each with its inertia without armature.
    """

    def __init__(
        self, rig: Rig, replay: LogReplay, log: RobotLog, inertias: dict[str, float], seconds: float, progress: Progress
    ) -> None:
        self._rig = rig
        self._replay = replay
        self._inertias = inertias
        self._seconds = seconds
        self._progress = progress
        self._measured = {name: log.measured[name].values[log.measured[name].times <= seconds] for name in inertias}
        self._motion_size = {
            name: max(float(positions.std()), 1e-2 * USUAL_STEP[rig.joint(name).unit])
            for name, positions in self._measured.items()
        }
        self._time_step_corrections: dict[str, Array] = {}

    def correct_for_time_step(self, values: ParameterValues) -> None:
        """From now on, allow for the coarse time step's error near these values. Fine steps throughout are slow."""
        continuous = self._replay.continuous_positions(values, self._seconds, self._progress.uncounted())
        coarse = self._replay.positions(values, self._seconds, self._progress.uncounted())
        self._time_step_corrections = {name: continuous[name] - coarse[name] for name in self._measured}

    def residuals(self, values: ParameterValues, progress: Progress) -> list[Array]:
        """Each joint's position errors, relative to its motion, and scaled so that their squares sum to their mean."""
        try:
            simulated = self._replay.positions(values, self._seconds, progress)
        except DivergedError:
            simulated = {name: measured + 100 * self._motion_size[name] for name, measured in self._measured.items()}
        residuals = []
        for name, measured in self._measured.items():
            errors = simulated[name] + self._time_step_corrections.get(name, 0) - measured
            residuals.append(errors / self._motion_size[name] / math.sqrt(len(measured)))
        return residuals

    def fit(self, start: ParameterValues, free: list[ParameterKey]) -> Fit:
        """Fit the `free` parameters, from `start`.

        The optimiser works on offsets from the start: logarithms for gains, and multiples of the scale for the rest.
        """
        progress = self._progress
        start_values = np.array([start[key] for key in free])
        scales = self._scales(start, free)
        is_logarithmic = np.array([key.parameter in _LOGARITHMIC for key in free])
        lowest = np.array([_LOWEST_DELAY if key == DELAY else 0.0 for key in free])
        highest = np.array([_HIGHEST_DELAY if key == DELAY else np.inf for key in free])

        def values_at(offsets: Array) -> ParameterValues:
            multiplied = start_values * np.exp(np.where(is_logarithmic, offsets, 0))
            shifted = np.maximum(start_values + offsets * scales, lowest)
            return start | dict(zip(free, np.where(is_logarithmic, multiplied, shifted).tolist(), strict=True))

        def residuals_at(offsets: Array, aside: Progress) -> Array:
            return np.concatenate([*self.residuals(values_at(offsets), aside), _REGULARISATION * offsets])

        def jacobian_at(offsets: Array) -> Array:
            progress.expect(max(progress.total, progress.done + 2 * len(offsets)), "fitting")
            points = [offsets, *(offsets + _FINITE_DIFFERENCE * np.eye(len(offsets)))]
            centre, *perturbed = parallel_map(self._rig, residuals_at, points, progress)
            return np.asarray((np.array(perturbed) - centre).T / _FINITE_DIFFERENCE)

        lower_bounds = np.where(is_logarithmic, -_LARGEST_LOG_CHANGE, (lowest - start_values) / scales - 1e-9)
        upper_bounds = np.where(is_logarithmic, _LARGEST_LOG_CHANGE, (highest - start_values) / scales + 1e-9)
        # SciPy's first trust region is as wide as the start is far from 0, so it is given the offsets plus 1.
        solution = least_squares(
            lambda x: residuals_at(x - 1, progress.uncounted()),
            np.ones(len(free)),
            jac=lambda x: jacobian_at(x - 1),
            bounds=(lower_bounds + 1, upper_bounds + 1),
            ftol=2e-3,
            gtol=None,
            max_nfev=_MOST_EVALUATIONS,
        )
        best = values_at(solution.x - 1)
        final_scales = self._scales(best, free)
        jacobian = solution.jac * np.where(is_logarithmic, 1, final_scales / scales)
        return self._with_uncertainty(best, free, final_scales, jacobian, solution.fun)

    def _with_uncertainty(
        self, values: ParameterValues, free: list[ParameterKey], scales: Array, jacobian: Array, residuals: Array
    ) -> Fit:
        """Residuals that are correlated in time count as fewer samples than they are."""
        information = 1e-4 * np.eye(len(free))
        offset_gradients = {}
        first_row = 0
        for name, measured in self._measured.items():
            rows = slice(first_row, first_row + len(measured))
            first_row = rows.stop
            mean_square = float(residuals[rows] @ residuals[rows])
            weight = _effective_sample_count(residuals[rows]) / (mean_square + _MODEL_ERROR**2)
            information += weight * jacobian[rows].T @ jacobian[rows]
            gradient = weight * jacobian[rows].sum(axis=0)
            offset_gradients[name] = gradient / self._motion_size[name] / math.sqrt(len(measured))
        covariance = np.linalg.inv(information)
        offset_sensitivity = {
            key.joint: float(covariance[index] @ offset_gradients[key.joint])
            for index, key in enumerate(free)
            if key.parameter == "stiffness"
        }
        return Fit(values, free, scales, covariance, offset_sensitivity)

    def _scales(self, values: ParameterValues, free: list[ParameterKey]) -> Array:
        """What counts as a large change of each parameter: its own value, unless that is too small to matter."""

        def scale(key: ParameterKey) -> float:
            if key == DELAY:
                return max(values[key], 0.02)
            if key.parameter == "armature":
                return self._inertias[key.joint] + values[key]
            if key.parameter == "friction":
                stiffness = values[ParameterKey(key.joint, "stiffness")]
                return max(values[key], 0.2 * stiffness * self._motion_size[key.joint])
            return values[key]

        return np.array([scale(key) for key in free])


def _effective_sample_count(residuals: Array) -> float:
    """How many independent samples the residuals are worth, from their autocorrelation up to its first zero."""
    autocorrelation = np.fft.irfft(np.abs(np.fft.rfft(residuals, 2 * len(residuals))) ** 2)[: len(residuals)]
    if not autocorrelation[0]:
        return len(residuals)
    first_zero = np.argmax(autocorrelation <= 0)
    correlation_time = 2 * float(autocorrelation[:first_zero].sum() / autocorrelation[0]) - 1
    return len(residuals) / max(correlation_time, 1)
