"""One joint's goal, and its gains as the search moves them.

The search works on the stiffness and the lag, which is all the damping over the stiffness. At a given lag a stiffer
joint rings less and sags less, and tends to settle in 3.9 lags. So the lag is set by the time allowed, and the
stiffness is the least at which the ringing and the sag will do.
"""

import math
from copy import copy
from dataclasses import dataclass, field

from dex_isaac_mcp.measure.response.step import Response, worst
from dex_isaac_mcp.measure.tools.response import Figures
from dex_isaac_mcp.models.model import Joint
from dex_isaac_mcp.scene.stats import round_estimate

# An overshoot that passes the 2% band makes the settling time jump, and other solvers damp less than this one may.
_RING_AIM, _RING_MOST = 0.004, 0.008
_TIME_AIM, _ERROR_AIM = 0.93, 0.88
_NO_RING = 1e-4
_CLOSE = 0.06  # A step of the search that is not worth taking, as a logarithm.
_STIFFEST = 60.0  # The natural frequency, times the settling time, past which more stiffness cures no ringing.


@dataclass(frozen=True)
class Aim:
    settling_time: float
    overshoot: float
    error: float

    def miss(self, figures: Figures) -> float:
        """The worst figure over what is allowed: at most 1 where the goal is met."""
        time = (figures.settling_time or 20 * self.settling_time) / self.settling_time
        return max(time, (figures.overshoot + 1e-3) / (self.overshoot + 1e-3), figures.steady_error / self.error)


@dataclass
class Drive:
    """`inertia` is the most that the joint has in any of the poses, and `weight` the most that it holds.

    One that `is_hopeless` cannot hold the present pose, and keeps its first guess.
    """

    joint: Joint
    aim: Aim
    inertia: float
    weight: float
    dt: float
    is_hopeless: bool
    stiffness: float = field(init=False)
    lag: float = field(init=False)
    _pace: float = 1.0
    _last_change: float = 0.0

    def __post_init__(self) -> None:
        """As if it were a mass on a spring."""
        ratio, seconds = _damping_ratio(self._ring_aim), _TIME_AIM * self.aim.settling_time
        omega = (7.5 * ratio - 2.2 if ratio < 1 else 5.8) / seconds  # A fit to the closed form, near these ratios.
        against_sag = (self.weight + self.joint.friction) / (_ERROR_AIM * self.aim.error)
        self.stiffness = max(self.inertia * omega**2, against_sag)
        self.lag = seconds / 3.9 + self.inertia / self.stiffness * (2 * ratio * omega - omega**2 * seconds / 3.9)
        self._overcome_damping()

    @property
    def gains(self) -> tuple[float, float]:
        """Stiffness and damping, rounded, so that what is reported is what was tried."""
        damping = self.stiffness * (self.lag - self.dt) - self.joint.damping
        return round_estimate(self.stiffness), round_estimate(max(damping, 0.0))

    @property
    def stiffest(self) -> float:
        return self.inertia * (_STIFFEST / self.aim.settling_time) ** 2

    def stiffened(self, lag: float) -> "Drive":
        made = copy(self)
        made.lag, made.stiffness = max(lag, self.dt), max(self.stiffest, self.stiffness)
        made._overcome_damping()
        return made

    def will_do(self, responses: list[Response]) -> bool:
        figures = worst(responses)
        return self.is_hopeless or (
            self.aim.miss(figures) <= 1 and (figures.overshoot <= _RING_MOST or self.stiffness >= self.stiffest)
        )

    def adjust(self, responses: list[Response], may_soften: bool) -> bool:
        """Returns whether the gains changed by much."""
        if self.is_hopeless:
            return False
        figures = worst(responses)
        ringing = (_damping_ratio(self._ring_aim) / _damping_ratio(figures.overshoot)) ** 2.5
        ringing = min(ringing, 3, max(self.stiffest / self.stiffness, 1))
        sag = max((each.figures.steady_error for each in responses if not each.strain.ends_saturated), default=0.0)
        change = math.log(min(max(ringing, sag / (_ERROR_AIM * self.aim.error), 0.6 if may_soften else 1), 10))
        if not may_soften:
            self._pace = 1.0
        elif change * self._last_change < 0:
            self._pace /= 2
        self._last_change = change
        self.stiffness *= math.exp(change * (self._pace if change < 0 else 1))
        arrival = max(each.arrival for each in responses)
        haste = (
            math.log(min(max(_TIME_AIM * self.aim.settling_time / arrival, 0.5), 1.5)) if arrival < math.inf else 0.0
        )
        self.lag = min(max(self.lag * math.exp(0.6 * haste), self.dt), self.aim.settling_time)
        self._overcome_damping()
        return abs(change * self._pace) > _CLOSE or abs(haste) > _CLOSE

    @property
    def _ring_aim(self) -> float:
        return min(_RING_AIM, self.aim.overshoot / 2)

    def _overcome_damping(self) -> None:
        self.stiffness = max(self.stiffness, self.joint.damping / max(self.lag - self.dt, self.dt))


def _damping_ratio(overshoot: float) -> float:
    """Of a second-order system. With no overshoot it cannot be told, and is taken to be well over 1."""
    if overshoot < _NO_RING:
        return 1.05
    decay = -math.log(min(overshoot, 0.9))
    return decay / math.hypot(math.pi, decay)
