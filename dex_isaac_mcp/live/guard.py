"""A guarded change: did a metric get worse by more than its noise?"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dex_isaac_mcp.commands.live.record import Guard
from dex_isaac_mcp.digits import significant
from dex_isaac_mcp.live.course import Cause, Course
from dex_isaac_mcp.media.scene import Array

BASELINE = 10
LOWER_IS_BETTER = "min:"

_LONGEST_BASELINE = 30
_SIGMAS = 3.5  # Of the difference of the two means.
_LEAST_SIGMAS = 2.0  # Of one value: neighbours are alike, so a mean is less sure than its count suggests.
_LEAST_SHARE = 0.01  # Of the level, for a metric that has sat at a bound.
_BENT = 1.8
_BLIND = 0.3  # Of the level.
_PATIENCE = 3


def level_and_noise(before: Sequence[float], count_after: int) -> tuple[float, float]:
    """The level is the mean of the latest values; the scatter is taken about a line, since a run is learning.

    Where the curve bends, only its later part is used: the bend is no noise.
    """
    values = np.array(before[-_LONGEST_BASELINE:])
    while len(values) > BASELINE and _left(values, 1).std() > _BENT * _left(values, 3).std():
        values = values[-max(BASELINE, 2 * len(values) // 3) :]
    left = _left(values, 1)
    scatter, count = math.sqrt(left @ left / (len(values) - 2)), BASELINE // 2
    alike = float(np.clip(left[1:] @ left[:-1] / (left @ left) + 2 / len(values), 0, 0.8)) if scatter else 0.0
    sigmas = max(_LEAST_SIGMAS, _SIGMAS * math.sqrt(1 / count + 1 / count_after)) / math.sqrt(1 - alike)
    level = float(values[-count:].mean())
    return level, max(sigmas * scatter, _LEAST_SHARE * abs(level))


class Watch:
    """It is made just before the change. Only the later half of its iterations counts: metrics lag."""

    def __init__(self, course: Course, guard: str, iterations: int) -> None:
        self._course, self._iterations = course, iterations
        self._sign, metric = -1 if guard.startswith(LOWER_IS_BETTER) else 1, guard.removeprefix(LOWER_IS_BETTER)
        self._before, self.moment = baseline(course, metric), course.moment()
        self.report = Guard("watching", metric, course.iteration + iterations, *self._level_and_noise(iterations // 2))

    @property
    def is_on(self) -> bool:
        return self.report.outcome == "watching"

    def judge(self) -> bool:
        """Returns whether it has rolled the run back."""
        course, metric, began = self._course, self.report.metric, self.moment.iteration
        if course.iteration < self.report.until:
            return False
        if not (values := course.meter.since(metric, began + self._iterations // 2)):
            if course.iteration >= began + _PATIENCE * self._iterations:
                self.end("cancelled", f"{metric} was no longer logged, so the change stays, and was not judged.")
            return False
        (before, noise), after = self._level_and_noise(len(values)), _rounded(sum(values) / len(values))
        self.report = replace(self.report, noise=noise, after=after)
        went = f"{metric} went from {before:.4g} to {after:.4g}"
        if self._sign * (before - after) <= noise:
            blind = " A metric this noisy would hide real harm: guard a steadier one, or train more envs."
            blind *= noise > _BLIND * abs(before) > 0
            if self._sign > 0 and before == after == 0:
                blind = " At 0 it may have no way to fall: guard one that has risen."
            self.end("kept", f"{went}: not worse by more than its noise of {noise:.3g}. The change stays.{blind}")
            return False
        verdict = f"{went}: worse by more than its noise of {noise:.3g}."
        course.go_back(self.moment, Cause("the guard", verdict))
        self.end("rolled_back", f"{verdict} The run is back where it was at iteration {began}.")
        return True

    def end(self, outcome: Any, verdict: str) -> None:
        self.report = replace(self.report, outcome=outcome, verdict=verdict)
        self._course.record("guard", verdict, Cause("the guard"))

    def _level_and_noise(self, count_after: int) -> tuple[float, float]:
        level, noise = level_and_noise(self._before, count_after)
        return _rounded(level), _rounded(noise)


def baseline(course: Course, metric: str) -> list[float]:
    """What was logged under the present settings."""
    return [value for value in course.meter.since(metric, course.changed_at) if math.isfinite(value)]


def _left(values: Array, degree: int) -> Array:
    places = np.linspace(-1, 1, len(values))
    return np.asarray(values - np.polyval(np.polyfit(places, values, degree), places))


def _rounded(value: float) -> float:
    return significant(value, 6)
