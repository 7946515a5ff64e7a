"""Fits one model to one joint, or to several like joints, and works out how far the fit can be trusted.

The fit is least squares on the simulated positions. The fitted part of the logs is cut into stretches, and each is left
out in turn. That gives a spread of the parameters that does not assume that the model is right, and an error on data
that the fit has not seen. Those refits are linear, around the fit to all the stretches.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

from dex_isaac_mcp.measure.fitting.parameters import SIGNED, Coordinates, Values, as_columns
from dex_isaac_mcp.measure.fitting.simulator import Simulated, Simulator
from dex_isaac_mcp.measure.fitting.tracks import Track
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.moves import USUAL_STEP
from dex_isaac_mcp.scene.progress import Progress

_WINDOW_SECONDS = 1.0
_LONG_WINDOW_SECONDS = 6.0  # A joint that sticks, or swings at its effort limit, remembers an error for seconds.
_STRETCHES = 12
_MOST_POSITIONS = 5_000_000  # Sets of values are compared in batches of this many positions, to bound the memory.
_FINITE_DIFFERENCE = 0.005  # In coordinates. Dry friction makes the errors too rough for a smaller one.
_MOST_ITERATIONS = 15
_LEAST_PROGRESS = 0.007  # An iteration that lowers the square error by less than this share is the last.
_DAMPINGS = (1e-4, 3e-3, 0.03, 0.3)  # Levenberg's, as fractions of the Jacobian's largest singular value.
_STEP_LENGTHS = (0.4, 1.0, 2.0)
_PRIOR_WIDTH = 1.5  # The standard error, in coordinates, of a parameter of which a log says nothing.
_MODEL_ERROR = 1e-3  # As a fraction of the motion. No model is closer than this, whatever the residuals say.
_GUESSED_FREQUENCIES = np.geomspace(1, 300, 12)  # rad/s
_GUESSED_LAGS = (0.005, 0.02, 0.06, 0.2)  # The damping over the stiffness, in seconds.
_GUESSED_FRICTIONS = (0.003, 0.1)  # As fractions of the stiffness times the motion.


class Key(NamedTuple):
    """One fitted number: a parameter, and the joints that share it."""

    parameter: str
    joints: tuple[str, ...]


class Fit(NamedTuple):
    """A fitted model.

    Attributes:
        values: Every parameter, by joint.
        keys: Those that were fitted.
        covariance: Of their coordinates.
        sensitivity: How those change with each measurement: (keys, measurements).
        fitted_error: The mean square error of the fitted part.
        changes: How the coordinates change when each stretch is left out: (stretches, keys).
    """

    values: dict[str, Values]
    keys: list[Key]
    covariance: Array
    sensitivity: Array
    fitted_error: float
    changes: Array


class Fitter:
    """Fits some tracks. Their joints share all the fitted values but the encoder's bias.

    Args:
        held_out: The share of each track, at its end, that is not fitted.
        present: Each joint's values as far as they are known, and otherwise the model's.
        free: The parameters for which a first guess is needed.

    Attributes:
        motion: The standard deviation of the joints' positions.
        noise: That of their sensors' noise.
        top_speed: Their highest speed.
    """

    def __init__(
        self,
        tracks: Sequence[Track],
        held_out: float,
        present: Mapping[str, Values],
        free: Sequence[str],
        progress: Progress,
    ) -> None:
        self._seconds = [(1 - held_out) * track.seconds for track in tracks]
        self._tracks = tracks
        self._window_seconds = _WINDOW_SECONDS
        self._simulator = simulator = Simulator(tracks, self._seconds, _WINDOW_SECONDS)
        self._whole = Simulator(tracks, [track.seconds for track in tracks], _LONG_WINDOW_SECONDS)
        self._is_end = np.concatenate([track.is_held_out(held_out) for track in tracks])
        self.noise = min(track.noise for track in tracks)
        self.top_speed = max(float(np.abs(track.velocity).max()) for track in tracks)
        self._owners = [track.joint.name for track in tracks]
        self._joints = tuple(present)
        self._present = present
        self._progress = progress
        self._owner_of_row = np.array(self._owners)[simulator.track_of]
        spreads = [simulator.measured[self._owner_of_row == name].std() for name in present]
        self.motion = max(float(np.mean(spreads)), 1e-2 * USUAL_STEP[tracks[0].joint.unit])
        self._inertia = max(float(np.mean([track.inertia.mean() for track in tracks])), 1e-9)
        self._stretches = np.array_split(np.arange(len(simulator.measured)), _STRETCHES)
        self.first_guess = self._guess(free)
        self.coordinates = Coordinates(
            self.first_guess[self._joints[0]]["stiffness"], self.motion, self._inertia, USUAL_STEP[tracks[0].joint.unit]
        )

    def use_long_windows(self) -> None:
        """From now on, fit in long windows. That is slower, but the noise in each window's start biases it less."""
        self._window_seconds = _LONG_WINDOW_SECONDS
        self._simulator = Simulator(self._tracks, self._seconds, _LONG_WINDOW_SECONDS)

    def simulate(self, sets: Sequence[Mapping[str, Values]], simulator: Simulator | None = None) -> Simulated:
        """Simulate with each of these sets of values by joint. By default it is the fitted part of the tracks."""
        self._progress.add(0)
        by_joint = {name: as_columns([values[name] for values in sets]) for name in self._joints}
        parameters = by_joint[self._joints[0]]
        return (simulator or self._simulator).run(
            {key: np.array([by_joint[name][key] for name in self._owners]) for key in parameters}
        )

    def best_of(self, sets: Sequence[dict[str, Values]]) -> dict[str, Values]:
        """The set of values with the least error."""
        return sets[int(np.argmin(self._costs(sets)))]

    def fit(self, start: Mapping[str, Values], free: Sequence[str], iterations: int = _MOST_ITERATIONS) -> Fit:
        """Fit the `free` parameters, from `start`."""
        coordinates = self.coordinates
        keys = [
            Key(parameter, joints)
            for parameter in free
            for joints in ([(name,) for name in self._joints] if parameter == "encoder_bias" else [self._joints])
        ]
        first_values = [start[key.joints[0]][key.parameter] for key in keys]
        origin = np.array([coordinates.of(key.parameter, value) for key, value in zip(keys, first_values, strict=True)])
        bounds = np.array(
            [coordinates.bounds(key.parameter, value) for key, value in zip(keys, first_values, strict=True)]
        )
        point = origin.clip(*bounds.T)
        errors, jacobian = self._errors_and_jacobian(start, keys, point)
        for _ in range(iterations if keys else 0):
            points = np.array([point, *_steps_from(point, errors, jacobian, bounds)])
            costs = self._costs([self._values_at(start, keys, each) for each in points])
            point = points[np.argmin(costs)]
            errors, jacobian = self._errors_and_jacobian(start, keys, point)
            if costs.min() > (1 - _LEAST_PROGRESS) * costs[0]:
                break
        return self._judged(self._values_at(start, keys, point), keys, errors, jacobian)

    def unseen_error(self, fit: Fit) -> float:
        """The mean square error on the stretches while each is left out, averaged with that on the held-out ends."""
        point = np.array(
            [self.coordinates.of(key.parameter, fit.values[key.joints[0]][key.parameter]) for key in fit.keys]
        )
        refits = [self._values_at(fit.values, fit.keys, point + change) for change in fit.changes]
        squares = np.square(self.simulate([*refits, fit.values]).positions - self._simulator.measured[:, None])
        of_stretches = 0.0
        for number, rows in enumerate(self._stretches):
            # A linear refit can overshoot. If it suits the other stretches worse than the fit does, the fit stands.
            on_others = squares[:, [number, -1]].sum(axis=0) - squares[rows][:, [number, -1]].sum(axis=0)
            of_stretches += squares[rows, number if on_others[0] < on_others[1] else -1].sum() / len(squares)
        of_ends = (self.simulate([fit.values], self._whole).positions[:, 0] - self._whole.measured)[self._is_end]
        return float(of_stretches + np.mean(of_ends**2)) / 2

    def variances_between(self, fit: Fit, base: Sequence[Track], versions: Sequence[Sequence[Track]]) -> Array:
        """The mean square change of each coordinate from one version of the tracks to each of some others."""
        if not versions:
            return np.zeros(len(fit.keys))
        simulators = (Simulator(tracks, self._seconds, self._window_seconds) for tracks in (base, *versions))
        first, *others = (self.simulate([fit.values], simulator).positions[:, 0] for simulator in simulators)
        return np.asarray(np.mean(np.square((np.array(others) - first) @ fit.sensitivity.T), axis=0))

    def _costs(self, sets: Sequence[Mapping[str, Values]]) -> Array:
        """The sum of the square errors with each set of values."""
        at_once = max(_MOST_POSITIONS // self._simulator.size, 1)
        costs = []
        for first in range(0, len(sets), at_once):
            positions = self.simulate(sets[first : first + at_once]).positions
            costs.append(np.square(positions - self._simulator.measured[:, None]).sum(axis=0))
        return np.concatenate(costs)

    def _guess(self, free: Sequence[str]) -> dict[str, Values]:
        """The best of a grid of gains and frictions. The present gains would not do, as they may be far off, or 0."""
        present = self._present[self._joints[0]]
        guesses = []
        for omega, lag, friction in product(_GUESSED_FREQUENCIES, _GUESSED_LAGS, _GUESSED_FRICTIONS):
            stiffness = (
                (self._inertia + present["armature"]) * omega**2 if "stiffness" in free else present["stiffness"]
            )
            guess = {"stiffness": stiffness, "damping": lag * stiffness, "friction": friction * stiffness * self.motion}
            guesses.append({parameter: float(value) for parameter, value in guess.items() if parameter in free})
        distinct = [guess for number, guess in enumerate(guesses) if guess not in guesses[:number]]
        return self.best_of([{name: values | guess for name, values in self._present.items()} for guess in distinct])

    def _values_at(self, start: Mapping[str, Values], keys: list[Key], point: Array) -> dict[str, Values]:
        values = {name: dict(start[name]) for name in self._joints}
        for key, coordinate in zip(keys, point, strict=True):
            value = float(self.coordinates.value(key.parameter, coordinate))
            for name in key.joints:
                values[name][key.parameter] = value if key.parameter in SIGNED else max(value, 0.0)
        return values

    def _errors_and_jacobian(self, start: Mapping[str, Values], keys: list[Key], point: Array) -> tuple[Array, Array]:
        """One simulation gives both. Joints do not affect each other in it, so their biases are all varied at once."""
        parameters = list(dict.fromkeys(key.parameter for key in keys))
        changes = [_FINITE_DIFFERENCE * np.array([key.parameter == each for key in keys]) for each in parameters]
        sets = [self._values_at(start, keys, each) for each in [point, *(point + change for change in changes)]]
        positions = self.simulate(sets).positions
        slopes = (positions[:, 1:] - positions[:, :1]) / _FINITE_DIFFERENCE
        jacobian = slopes[:, [parameters.index(key.parameter) for key in keys]]
        for column, key in enumerate(keys):
            if key.joints != self._joints:
                jacobian[self._owner_of_row != key.joints[0], column] = 0
        return positions[:, 0] - self._simulator.measured, jacobian

    def _judged(self, values: dict[str, Values], keys: list[Key], errors: Array, jacobian: Array) -> Fit:
        """Leave out each stretch in turn. Each variance is the greater of that spread's and of the usual formula's."""
        variance = _noise_scale(errors, self.motion) ** 2
        information = jacobian.T @ jacobian + variance / _PRIOR_WIDTH**2 * np.eye(len(keys))
        changes = []
        for rows in self._stretches:
            own = jacobian[rows]
            changes.append(np.linalg.solve(information - own.T @ own, own.T @ errors[rows]))
        covariance = variance * np.linalg.inv(information)
        jackknife = (_STRETCHES - 1) * np.var(changes, axis=0)
        widening = np.sqrt(np.maximum(jackknife / np.diag(covariance), 1))
        return Fit(
            values,
            keys,
            covariance * np.outer(widening, widening),
            sensitivity=np.linalg.solve(information, jacobian.T),
            fitted_error=float(np.mean(errors**2)),
            changes=np.array(changes),
        )


def _steps_from(point: Array, errors: Array, jacobian: Array, bounds: Array) -> list[Array]:
    """Points to try: Gauss-Newton steps within the bounds, with several dampings and lengths.

    SciPy's `least_squares` tries one step at a time, and gives up early on errors as rough as dry friction makes them.
    Here a dozen steps cost little more than one, because they are simulated together.
    """
    triangle = np.asarray(np.linalg.qr(np.column_stack([jacobian, errors]), mode="r"))
    largest = np.linalg.norm(triangle[:, :-1], 2)
    room = bounds.T - point
    points = []
    for damping in _DAMPINGS:
        matrix = np.vstack([triangle[:, :-1] / (largest + 1e-30), damping * np.eye(len(point))])
        wanted = np.append(-triangle[:, -1] / (largest + 1e-30), np.zeros(len(point)))
        step = lsq_linear(matrix, wanted, (np.maximum(room[0], -1) - 1e-9, np.minimum(room[1], 1) + 1e-9), "bvls").x
        points += [(point + length * step).clip(*bounds.T) for length in _STEP_LENGTHS]
    return points


def _noise_scale(errors: Array, motion: float) -> float:
    """The size of independent errors that would say as little as these.

    Noise averages out over the measurements. What successive errors have in common is the model's own fault, which may
    be the same in every stretch. Any values that change the motion by no more than that are to lie within two standard
    errors, so it counts as 2² measurements, however long the log is.
    """
    systematic = max(float(np.mean(errors[1:] * errors[:-1])), (_MODEL_ERROR * motion) ** 2)
    return math.sqrt(np.mean(errors**2) + systematic * len(errors) / 2**2)
