"""A guarded change: did a metric get worse by more than its noise, and would that have been seen?"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dex_isaac_mcp.core.rounding import significant
from dex_isaac_mcp.live.changes import Cause, ChangeLog
from dex_isaac_mcp.live.meter import LENGTH, REWARD
from dex_isaac_mcp.live.tools.record import Guard
from dex_isaac_mcp.media.drawable import Array

BASELINE = 10
LOWER_IS_BETTER = "min:"
FEWEST_VALUES = 5  # In the later half of the iterations, for a change to be `kept`.
FEWEST_ITERATIONS = 2 * FEWEST_VALUES - 1

_LONGEST_BASELINE = 30
_SIGMAS = 3.5  # Of the difference of the two means.
_LEAST_SIGMAS = 2.0  # Of one value: neighbours are alike, so a mean is less sure than its count suggests.
_LEAST_SHARE = 0.01  # Of the level, for a metric that has sat at a bound.
_BENT = 1.8
_BLIND = 0.3  # Of the level.
_PATIENCE = 3
_SLIDING_SIGMAS = 3.0
_OF_REWARD = re.compile(r"(?i)rew|return|cost|bonus|penalty")
_OF_STEPS = re.compile(rf"{REWARD}$|Loss|learning_rate|Step_Reward/")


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


def is_sliding(values: Sequence[float], level: float, noise: float) -> bool:
    """Whether they fall steadily, at a pace that would take them beyond the noise in as long again."""
    if len(values) < FEWEST_VALUES:
        return False
    places, left = np.linspace(-1, 1, len(values)), _left(np.array(values), 1)
    slope, middle = np.polyfit(places, values, 1)
    error = math.sqrt(left @ left / (len(values) - 2) / (places @ places))
    return bool(slope < -_SLIDING_SIGMAS * error and middle + 3 * slope < level - noise)


class Watch:
    """It is made just before the change. Only the later half of its iterations counts: metrics lag."""

    def __init__(self, course: ChangeLog, guard: str, iterations: int, knobs: Sequence[str]) -> None:
        self._course, self._iterations, self._first_step = course, iterations, course.meter.steps
        self._sign, metric = -1 if guard.startswith(LOWER_IS_BETTER) else 1, guard.removeprefix(LOWER_IS_BETTER)
        self._before, self.moment = baseline(course, metric), course.moment()
        self.is_moved_by_definition = bool(_OF_REWARD.search(metric)) and any(map(_OF_REWARD.search, knobs))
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
            if doubts := list(self._doubts(values, before, after, noise)):
                unjudged = "The change stays, unjudged: follow it in live_metrics, or undo it with `reset`."
                self.end("inconclusive", f"{went}, with a noise of {noise:.3g}. {' '.join(doubts)} {unjudged}")
            else:
                self.end(
                    "kept",
                    f"{went}: not worse by more than its noise of {noise:.3g}. The change stays. Harm that takes over "
                    f"{self._iterations} iterations to show, or shows only in another metric, was not looked for.",
                )
            return False
        verdict = f"{went}: worse by more than its noise of {noise:.3g}."
        course.go_back(self.moment, Cause("the guard", verdict))
        self.end("rolled_back", f"{verdict} The run is back where it was at iteration {began}.")
        return True

    def end(self, outcome: Any, verdict: str) -> None:
        self.report = replace(self.report, outcome=outcome, verdict=verdict)
        self._course.record("guard", verdict, Cause("the guard"))

    def _doubts(self, values: Sequence[float], before: float, after: float, noise: float) -> Iterator[str]:
        """Why it would mean little that no harm was seen. `values` are those that count."""
        meter, metric, sign = self._course.meter, self.report.metric, self._sign
        if len(values) < FEWEST_VALUES:
            yield f"That rests on {len(values)} value(s), and a verdict needs {FEWEST_VALUES}: guard more iterations."
        since_change = meter.since(metric, self.moment.iteration)
        if any(is_sliding([sign * each for each in part], sign * before, noise) for part in (since_change, values)):
            yield f"It is still getting worse, and was last {values[-1]:.4g}."
        lengths, steps = meter.since(LENGTH, self.moment.iteration), meter.steps - self._first_step
        if lengths and lengths[-1] > steps and not _OF_STEPS.match(metric):
            yield f"Episodes last {lengths[-1]:.0f} steps, and only {steps} have been taken since the change."
        if self.is_moved_by_definition:
            yield "The change moves this reward by definition: guard a success rate or mean_length."
        if sign > 0 and before == after == 0:
            yield "At 0 it may have no way to fall: guard one that has risen."
        elif sign * (before - after) + noise > _BLIND * abs(before):
            yield "A metric this noisy would hide real harm: guard a steadier one, or train more envs."

    def _level_and_noise(self, count_after: int) -> tuple[float, float]:
        level, noise = level_and_noise(self._before, count_after)
        return _rounded(level), _rounded(noise)


def baseline(course: ChangeLog, metric: str) -> list[float]:
    """What was logged under the present settings."""
    return [value for value in course.meter.since(metric, course.changed_at) if math.isfinite(value)]


def _left(values: Array, degree: int) -> Array:
    places = np.linspace(-1, 1, len(values))
    return np.asarray(values - np.polyval(np.polyfit(places, values, degree), places))


def _rounded(value: float) -> float:
    return significant(value, 6)
