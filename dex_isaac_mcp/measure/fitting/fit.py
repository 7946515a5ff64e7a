"""Least squares on the replayed positions, and how well that pins each parameter down."""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from dex_isaac_mcp.errors import DivergedError
from dex_isaac_mcp.measure.fitting.log import Log
from dex_isaac_mcp.measure.fitting.replay import DELAY, Replay
from dex_isaac_mcp.measure.parallel import parallel_map
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.moves import USUAL_STEP
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig

Key = tuple[str, str]

_LOGARITHMIC = ("stiffness", "damping")
_NUDGE = 2e-3
_WIDEST = 12.0  # as a logarithm, from the start
_DELAYS = (-0.02, 0.5)
_ANCHOR = 1e-5  # A slight pull towards the start, so that what the data does not decide stays there.
_EVALUATIONS = 25
_MODEL_ERROR = 1e-3  # Of a joint's motion: no model follows a robot more closely, whatever the residuals say.


class Fit(NamedTuple):
    """`covariance` is of the `free` parameters, each over its `sizes`.

    `leverage` is by joint: the part of its stiffness that a constant offset of its measurements adds, per rad or m.
    """

    values: dict[Key, float]
    free: list[Key]
    sizes: Array
    covariance: Array
    leverage: dict[str, float]

    def doubt(self, key: Key) -> float:
        """A standard error, as a part of the parameter's size."""
        return math.sqrt(self.covariance[self.free.index(key), self.free.index(key)])


class Fitter:
    """Fits the first `seconds` of the log, for these joints. `inertias` are theirs without armature."""

    def __init__(
        self, rig: Rig, replay: Replay, log: Log, inertias: dict[str, float], seconds: float, progress: Progress
    ) -> None:
        self._rig, self._replay, self._inertias, self._seconds, self._progress = (
            rig,
            replay,
            inertias,
            seconds,
            progress,
        )
        self._measured = {name: log.measured[name].values[log.measured[name].times <= seconds] for name in inertias}
        self._defects: dict[str, Array] = {}
        self._motion = {n: max(float(v.std()), 1e-2 * USUAL_STEP[rig.joint(n).unit]) for n, v in self._measured.items()}

    def correct(self, values: dict[Key, float]) -> None:
        """Allow for what the coarse step gets wrong near these values. Fine steps throughout are slow."""
        exact, coarse = (
            each(values, self._seconds, self._progress.aside()) for each in (self._replay.exact, self._replay.positions)
        )
        self._defects = {name: exact[name] - coarse[name] for name in self._measured}

    def residuals(self, values: dict[Key, float], progress: Progress) -> list[Array]:
        """For each joint, over its own motion and so that its squares sum to their mean."""
        try:
            positions = self._replay.positions(values, self._seconds, progress)
        except DivergedError:
            positions = {name: measured + 100 * self._motion[name] for name, measured in self._measured.items()}
        return [
            (positions[n] + self._defects.get(n, 0) - v) / self._motion[n] / math.sqrt(len(v))
            for n, v in self._measured.items()
        ]

    def fit(self, start: dict[Key, float], free: list[Key], evaluations: int = _EVALUATIONS) -> Fit:
        sizes, is_log = self._sizes(start, free), np.array([key[1] in _LOGARITHMIC for key in free])
        origin, progress = np.array([start[key] for key in free]), self._progress

        def values(x: Array) -> dict[Key, float]:
            moved = np.where(is_log, origin * np.exp(np.where(is_log, x, 0)), np.maximum(origin + x * sizes, floors))
            return start | dict(zip(free, moved.tolist(), strict=True))

        def residuals(x: Array, aside: Progress) -> Array:
            return np.concatenate([*self.residuals(values(x), aside), _ANCHOR * x])

        def slopes(x: Array) -> Array:
            progress.expect(max(progress.total, progress.done + 2 * len(x)), "fitting")
            points = [x, *(x + _NUDGE * np.eye(len(x)))]
            here, *nudged = parallel_map(self._rig, residuals, points, progress)
            return np.asarray((np.array(nudged) - here).T / _NUDGE)

        floors = np.array([_DELAYS[0] if key == DELAY else 0.0 for key in free])
        ceilings = np.array([_DELAYS[1] if key == DELAY else np.inf for key in free])
        low, high = (
            np.where(is_log, way * _WIDEST, (ends - origin) / sizes + way * 1e-9)
            for way, ends in ((-1, floors), (1, ceilings))
        )
        limits = {"ftol": 2e-3, "gtol": None, "max_nfev": evaluations}
        # The first trust region is as wide as the start is far from 0.
        found = least_squares(
            lambda x: residuals(x - 1, progress.aside()),
            np.ones(len(free)),
            lambda x: slopes(x - 1),
            (low + 1, high + 1),
            **limits,
        )
        best = values(found.x - 1)
        final_sizes = self._sizes(best, free)
        return self._judged(best, free, final_sizes, found.jac * np.where(is_log, 1, final_sizes / sizes), found.fun)

    def _judged(self, values: dict[Key, float], free: list[Key], sizes: Array, slopes: Array, residuals: Array) -> Fit:
        """Residuals that follow each other count as fewer than they are."""
        information, pulls, row = 1e-4 * np.eye(len(free)), {}, 0
        for name, measured in self._measured.items():
            part, own = residuals[row : row + len(measured)], slopes[row : row + len(measured)]
            square, row = float(part @ part), row + len(measured)
            weight = _independent(part) / (square + _MODEL_ERROR**2)
            information += weight * own.T @ own
            pulls[name] = weight * own.sum(axis=0) / self._motion[name] / math.sqrt(len(measured))
        covariance = np.linalg.inv(information)
        leverage = {
            n: float(covariance[i] @ pulls[n]) for i, (n, parameter) in enumerate(free) if parameter == "stiffness"
        }
        return Fit(values, free, sizes, covariance, leverage)

    def _sizes(self, values: dict[Key, float], free: list[Key]) -> Array:
        """What counts as large for each: itself, unless that is too small to matter."""

        def size(name: str, parameter: str) -> float:
            if parameter == "delay":
                return max(values[DELAY], 0.02)
            if parameter == "armature":
                return self._inertias[name] + values[name, parameter]
            if parameter == "friction":
                return max(values[name, parameter], 0.2 * values[name, "stiffness"] * self._motion[name])
            return values[name, parameter]

        return np.array([size(*key) for key in free])


def _independent(residuals: Array) -> float:
    """How many independent samples they are worth, from their autocorrelation up to its first zero."""
    correlation = np.fft.irfft(np.abs(np.fft.rfft(residuals, 2 * len(residuals))) ** 2)[: len(residuals)]
    if not correlation[0]:
        return len(residuals)
    return len(residuals) / max(2 * float(correlation[: np.argmax(correlation <= 0)].sum() / correlation[0]) - 1, 1)
