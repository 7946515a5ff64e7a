"""One joint's goal, and the gains that the search is trying for it.

The search varies the stiffness and the lag, which is the total damping divided by the stiffness. At a given lag, a
stiffer joint overshoots less and sags less, and its settling time tends to 3.9 lags. So the lag follows from the time
allowed, and the stiffness is the lowest at which the overshoot and the sag are acceptable.
"""

import math
from copy import copy
from dataclasses import dataclass, field
from typing import NamedTuple

from dex_isaac_mcp.measure.response.step import StepRecording, worst_metrics
from dex_isaac_mcp.measure.tools.response import StepMetrics
from dex_isaac_mcp.models.model import Joint
from dex_isaac_mcp.scene.stats import round_estimate

# The search leaves a margin. The settling time jumps once the overshoot leaves the 2% band, and other solvers may damp
# less than this one does.
_AIMED_OVERSHOOT = 0.004
_ACCEPTED_OVERSHOOT = 0.008
_AIMED_TIME = 0.93  # As a fraction of the goal's settling time.
AIMED_ERROR = 0.88  # As a fraction of the goal's steady-state error.

_LAGS_TO_SETTLE = 3.9
_LAG_GROWTH = 1.3
_NO_OVERSHOOT = 1e-4
_NEGLIGIBLE_LOG_CHANGE = 0.06  # A change of the gains that is not worth another round.
_STIFFEST = 60.0  # The natural frequency times the settling time, beyond which more stiffness cures no overshoot.


@dataclass(frozen=True)
class JointGoal:
    """The most that one joint's step response may have of each figure."""

    settling_time: float
    overshoot: float
    steady_error: float

    def worst_ratio(self, metrics: StepMetrics) -> float:
        """The largest ratio of a figure to what is allowed. The goal is met if this is at most 1."""
        return max(
            (metrics.settling_time or 20 * self.settling_time) / self.settling_time,
            (metrics.overshoot + 1e-3) / (self.overshoot + 1e-3),
            metrics.steady_error / self.steady_error,
        )


class DriveGains(NamedTuple):
    """The gains of one drive."""

    stiffness: float
    damping: float


@dataclass
class CandidateDrive:
    """The gains that are being tried for one joint.

    Attributes:
        inertia: The largest inertia that the joint moves in any of the poses.
        least_stiffness: What its loads demand.
        most_damping: What its controller's rate bears.
        preferred_lag: If set, the search starts from this short lag, and lengthens it only to cure an overshoot.
        is_hopeless: It cannot hold a pose, or its controller cannot damp it, so it keeps the first guess.
        lag: The total damping divided by the stiffness, in seconds.
    """

    joint: Joint
    goal: JointGoal
    inertia: float
    least_stiffness: float
    preferred_lag: float | None
    dt: float
    is_hopeless: bool
    most_damping: float = math.inf
    stiffness: float = field(init=False)
    lag: float = field(init=False)
    _softening_rate: float = 1.0
    _last_log_change: float = 0.0

    def __post_init__(self) -> None:
        """Make the first guess, as if the joint were a mass on a spring."""
        ratio = _damping_ratio(self._aimed_overshoot)
        seconds = _AIMED_TIME * self.goal.settling_time
        omega = (7.5 * ratio - 2.2 if ratio < 1 else 5.8) / seconds  # A fit to the closed form, near these ratios.
        self.stiffness = max(self.inertia * omega**2, self.least_stiffness)
        inertia_term = 2 * ratio * omega - omega**2 * seconds / _LAGS_TO_SETTLE
        self.lag = seconds / _LAGS_TO_SETTLE + self.inertia / self.stiffness * inertia_term
        if self.preferred_lag is not None:
            critical = 2 * math.sqrt(self.inertia / self.stiffness)
            self.lag = min(self.lag, max(self.preferred_lag, critical) + self.dt)
        self._bound_stiffness()

    @property
    def gains(self) -> DriveGains:
        """The gains, rounded so that what is reported is exactly what was tried.

        The time step and the joint's own damping supply part of the lag, and the drive's damping supplies the rest.
        """
        damping = self.stiffness * (self.lag - self.dt) - self.joint.damping
        return DriveGains(round_estimate(self.stiffness), round_estimate(min(max(damping, 0.0), self.most_damping)))

    @property
    def best_damping_ratio(self) -> float:
        """The damping ratio with the least stiffness and the most damping."""
        critical = 2 * math.sqrt(self.least_stiffness * self.inertia)
        return (self.most_damping + self.joint.damping) / critical if critical else math.inf

    def limit_damping(self, most: float) -> None:
        """Keep to this damping from now on."""
        self.most_damping = most
        self._bound_stiffness()

    def stiffest_with_lag(self, lag: float, has_ideal_controller: bool) -> "CandidateDrive":
        """A copy with this lag, and with as much stiffness as can be of use."""
        candidate = copy(self)
        candidate.most_damping = math.inf if has_ideal_controller else self.most_damping
        candidate.lag = max(lag, self.dt)
        candidate.stiffness = max(self._highest_useful_stiffness, self.stiffness)
        candidate._bound_stiffness()
        return candidate

    def worst_ratio(self, responses: list[StepRecording]) -> float:
        """The goal's `worst_ratio` over the steps in all poses."""
        return self.goal.worst_ratio(worst_metrics(responses))

    def is_finished(self, responses: list[StepRecording]) -> bool:
        """Whether the goal is met, with the margin on overshoot where stiffness can give one; or cannot be met."""
        if self.is_hopeless:
            return True
        metrics = worst_metrics(responses)
        has_margin = metrics.overshoot <= _ACCEPTED_OVERSHOOT or self.stiffness >= self._highest_useful_stiffness
        return self.goal.worst_ratio(metrics) <= 1 and has_margin

    def adjust(self, responses: list[StepRecording], may_soften: bool) -> bool:
        """Move the gains towards the goal, given the responses that they gave. Return whether they changed much."""
        if self.is_hopeless:
            return False
        if self.preferred_lag is not None and self.lag < _AIMED_TIME * self.goal.settling_time / _LAGS_TO_SETTLE:
            if self.is_finished(responses):
                return False
            self.lag *= _LAG_GROWTH
            self._bound_stiffness()
            return True
        stiffness_change = self._adjust_stiffness(responses, may_soften)
        lag_change = self._adjust_lag(responses)
        self._bound_stiffness()
        return abs(stiffness_change) > _NEGLIGIBLE_LOG_CHANGE or abs(lag_change) > _NEGLIGIBLE_LOG_CHANGE

    def _adjust_stiffness(self, responses: list[StepRecording], may_soften: bool) -> float:
        """Scale the stiffness by what the overshoot or the sag calls for. Return the change, as a logarithm."""
        overshoot = worst_metrics(responses).overshoot
        for_overshoot = (_damping_ratio(self._aimed_overshoot) / _damping_ratio(overshoot)) ** 2.5
        for_overshoot = min(for_overshoot, 3, max(self._highest_useful_stiffness / self.stiffness, 1))
        # More stiffness does not cure the error of a drive that is at its effort limit.
        errors = [response.metrics.steady_error for response in responses if not response.usage.ends_saturated]
        for_sag = max(errors, default=0.0) / (AIMED_ERROR * self.goal.steady_error)
        least_factor = 0.6 if may_soften else 1
        log_change = math.log(min(max(for_overshoot, for_sag, least_factor), 10))
        if not may_soften:
            self._softening_rate = 1.0
        elif log_change * self._last_log_change < 0:  # The search has turned round, so it takes smaller steps.
            self._softening_rate /= 2
        self._last_log_change = log_change
        self.stiffness *= math.exp(log_change * self._softening_rate if log_change < 0 else log_change)
        return log_change * self._softening_rate

    def _adjust_lag(self, responses: list[StepRecording]) -> float:
        """Scale the lag towards the aimed time. Return the logarithm of the aimed time over the time taken."""
        arrival_time = max(response.arrival_time for response in responses)
        log_ratio = 0.0
        if arrival_time < math.inf:
            log_ratio = math.log(min(max(_AIMED_TIME * self.goal.settling_time / arrival_time, 0.5), 1.5))
        self.lag = min(max(self.lag * math.exp(0.6 * log_ratio), self.dt), self.goal.settling_time)
        return log_ratio

    @property
    def _highest_useful_stiffness(self) -> float:
        return self.inertia * (_STIFFEST / self.goal.settling_time) ** 2

    @property
    def _aimed_overshoot(self) -> float:
        return min(_AIMED_OVERSHOOT, self.goal.overshoot / 2)

    def _bound_stiffness(self) -> None:
        """Keep the stiffness low enough for the controller to damp, but above all at what the loads demand.

        It must also be so high that the joint's own damping does not make the lag too long by itself.
        """
        lag = max(self.lag - self.dt, self.dt)
        highest = (self.most_damping + self.joint.damping) / lag
        self.stiffness = max(min(self.stiffness, highest), self.least_stiffness, self.joint.damping / lag)


def _damping_ratio(overshoot: float) -> float:
    """The damping ratio of a second-order system with this overshoot. With no overshoot it is taken to be over 1."""
    if overshoot < _NO_OVERSHOOT:
        return 1.05
    decay = -math.log(min(overshoot, 0.9))
    return decay / math.hypot(math.pi, decay)
