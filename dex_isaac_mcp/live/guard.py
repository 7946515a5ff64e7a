"""Judges a guarded change: did a metric get worse by more than its noise, and could such harm have been seen?"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from dex_isaac_mcp.core.rounding import significant
from dex_isaac_mcp.live.meter import LENGTH, REWARD
from dex_isaac_mcp.live.steered_run import Cause, SteeredRun
from dex_isaac_mcp.live.tools.record import GuardOutcome, GuardReport
from dex_isaac_mcp.models.transforms import Array

LOWER_IS_BETTER = "min:"
BASELINE_VALUES = 10  # A guard needs this many values from before the change.
FEWEST_VALUES = 5  # A change is `kept` only with this many values in the second half of the iterations.
FEWEST_ITERATIONS = 2 * FEWEST_VALUES - 1

_MOST_BASELINE_VALUES = 30
_STANDARD_ERRORS = 3.5  # The noise, in standard errors of the difference between the two means.
_LEAST_SIGMAS = 2.0  # Its floor, in deviations of one value: correlated values give a less certain mean.
_LEAST_NOISE_FRACTION = 0.01  # Its floor as a fraction of the level, for a metric that has sat at a bound.
_BEND_RATIO = 1.8  # A curve bends if a line leaves this many times the scatter that a cubic leaves.
_MOST_HIDDEN_HARM = 0.3  # The fraction of the level that a kept change might, at worst, have cost.
_PATIENCE = 3  # A metric that is no longer logged is awaited for this many times the guarded iterations.
_SLOPE_STANDARD_ERRORS = 3.0
_DIGITS = 6
_REWARD_NAME = re.compile(r"(?i)rew|return|cost|bonus|penalty")
_PER_STEP_METRIC = re.compile(rf"{REWARD}$|Loss|learning_rate|Step_Reward/")
_BY = "the guard"


class Guard:
    """Watches one metric after a change, and rolls the run back if the metric gets worse.

    Make it just before the change, because it takes the snapshot to go back to. Only the second half of its iterations
    is judged, since metrics lag behind a change.

    Args:
        metric: As it is logged, with `min:` before it if lower is better.
        knobs: The names of the knobs that are about to change.
    """

    def __init__(self, run: SteeredRun, metric: str, iterations: int, knobs: Sequence[str]) -> None:
        self._run = run
        self._iterations = iterations
        self._first_step = run.meter.steps_read
        self._sign = -1 if metric.startswith(LOWER_IS_BETTER) else 1
        metric = metric.removeprefix(LOWER_IS_BETTER)
        self._baseline = baseline_values(run, metric)
        self.snapshot = run.take_snapshot()
        self.is_reward_guarding_reward = bool(_REWARD_NAME.search(metric)) and any(map(_REWARD_NAME.search, knobs))
        level, noise = self._level_and_noise(iterations // 2)
        self.report = GuardReport("watching", metric, until=run.iteration + iterations, before=level, noise=noise)

    @property
    def is_watching(self) -> bool:
        return self.report.outcome == "watching"

    def judge(self) -> bool:
        """Give the verdict if it is due. Call this after each iteration. Returns whether it rolled the run back."""
        run, metric, began = self._run, self.report.metric, self.snapshot.iteration
        if run.iteration < self.report.until:
            return False
        values = run.meter.values_since(metric, began + self._iterations // 2)
        if not values:
            if run.iteration >= began + _PATIENCE * self._iterations:
                self.end("cancelled", f"{metric} was no longer logged, so the change was not judged. It stays.")
            return False
        before, noise = self._level_and_noise(len(values))
        after = significant(sum(values) / len(values), _DIGITS)
        self.report = replace(self.report, noise=noise, after=after)
        movement = f"{metric} went from {before:.4g} to {after:.4g}"
        if self._sign * (before - after) <= noise:
            self._end_without_harm(movement, noise, list(self._doubts(values, before, after, noise)))
            return False
        verdict = f"{movement}, which is worse by more than its noise of {noise:.3g}."
        run.roll_back(self.snapshot, Cause(_BY, verdict))
        self.end("rolled_back", f"{verdict} The run was rolled back to iteration {began}.")
        return True

    def end(self, outcome: GuardOutcome, verdict: str) -> None:
        """Stop watching, and log the verdict."""
        self.report = replace(self.report, outcome=outcome, verdict=verdict)
        self._run.log_event("guard", verdict, Cause(_BY))

    def _end_without_harm(self, movement: str, noise: float, doubts: list[str]) -> None:
        no_harm = f"{movement}, which is not worse by more than its noise of {noise:.3g}."
        if doubts:
            advice = "The change stays, but is not confirmed. Follow it in live_metrics, or undo it with `reset`."
            self.end("inconclusive", f"{no_harm} {' '.join(doubts)} {advice}")
        else:
            limits = (
                f"The guard did not check for harm that takes over {self._iterations} iterations to show, or that "
                "shows only in another metric."
            )
            self.end("kept", f"{no_harm} The change stays. {limits}")

    def _doubts(self, values: Sequence[float], before: float, after: float, noise: float) -> Iterator[str]:
        """The reasons why harm might have gone unseen. `values` are those of the second half."""
        meter, metric, sign = self._run.meter, self.report.metric, self._sign
        if len(values) < FEWEST_VALUES:
            yield (
                f"The comparison rests on {len(values)} value(s), and needs {FEWEST_VALUES}, so guard for more "
                "iterations next time."
            )
        since_change = meter.values_since(metric, self.snapshot.iteration)
        if any(_is_falling([sign * value for value in part], sign * before, noise) for part in (since_change, values)):
            yield f"The metric is still getting worse, and its last value was {values[-1]:.4g}."
        lengths = meter.values_since(LENGTH, self.snapshot.iteration)
        steps = meter.steps_read - self._first_step
        if lengths and lengths[-1] > steps and not _PER_STEP_METRIC.match(metric):
            yield f"Episodes last {lengths[-1]:.0f} steps, but each env has taken only {steps} since the change."
        if self.is_reward_guarding_reward:
            yield "Changing a reward moves this metric whatever the robot does, so guard a success rate or mean_length."
        if sign > 0 and before == after == 0:
            yield "The metric stayed at 0, where it may have no way to fall, so guard one that has already risen."
        elif sign * (before - after) + noise > _MOST_HIDDEN_HARM * abs(before):
            yield "A metric this noisy would hide real harm, so guard a steadier one, or train with more envs."

    def _level_and_noise(self, count_after: int) -> tuple[float, float]:
        level, noise = level_and_noise(self._baseline, count_after)
        return significant(level, _DIGITS), significant(noise, _DIGITS)


def baseline_values(run: SteeredRun, metric: str) -> list[float]:
    """The finite values that a metric has had since the latest change."""
    return [value for value in run.meter.values_since(metric, run.changed_at) if math.isfinite(value)]


def level_and_noise(before: Sequence[float], count_after: int) -> tuple[float, float]:
    """Estimate a metric's level, and how far the mean of `count_after` later values may stray from it by chance.

    The level is the mean of the latest values. The scatter is measured around a line, because the run is learning.
    If the curve bends, only its later part is used, so that the bend is not taken for noise.
    """
    values = np.array(before[-_MOST_BASELINE_VALUES:])
    while len(values) > BASELINE_VALUES and _residuals(values, 1).std() > _BEND_RATIO * _residuals(values, 3).std():
        values = values[-max(BASELINE_VALUES, 2 * len(values) // 3) :]
    residuals = _residuals(values, 1)
    scatter = math.sqrt(residuals @ residuals / (len(values) - 2))
    correlation = 0.0
    if scatter:
        lag_one = residuals[1:] @ residuals[:-1] / (residuals @ residuals)
        correlation = float(np.clip(lag_one + 2 / len(values), 0, 0.8))  # A short series underestimates it.
    count_before = BASELINE_VALUES // 2
    sigmas = max(_LEAST_SIGMAS, _STANDARD_ERRORS * math.sqrt(1 / count_before + 1 / count_after))
    sigmas /= math.sqrt(1 - correlation)
    level = float(values[-count_before:].mean())
    return level, max(sigmas * scatter, _LEAST_NOISE_FRACTION * abs(level))


def _is_falling(values: Sequence[float], level: float, noise: float) -> bool:
    """Whether the values fall steadily, fast enough to be beyond the noise after the same time again."""
    if len(values) < FEWEST_VALUES:
        return False
    times = np.linspace(-1, 1, len(values))
    residuals = _residuals(np.array(values), 1)
    slope, middle = np.polyfit(times, values, 1)
    slope_error = math.sqrt(residuals @ residuals / (len(values) - 2) / (times @ times))
    return bool(slope < -_SLOPE_STANDARD_ERRORS * slope_error and middle + 3 * slope < level - noise)


def _residuals(values: Array, degree: int) -> Array:
    """What is left of the values after subtracting the polynomial of that degree that fits them best."""
    times = np.linspace(-1, 1, len(values))
    return np.asarray(values - np.polyval(np.polyfit(times, values, degree), times))
