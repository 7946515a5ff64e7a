"""Steps one joint's target, and computes the standard figures of its response."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dex_isaac_mcp.measure.tools.response import StepMetrics, StepRow
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.moves import WATCH_SECONDS, drive_efforts, joint_speeds
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Motion, Rig, concatenate_motions
from dex_isaac_mcp.scene.stats import round_estimate
from dex_isaac_mcp.sim.contacts import contacts_loading_joint, describe_contact

# These five are fractions of the step.
SETTLING_BAND = 0.02
_REST_TOLERANCE = 1e-3  # The test ends early once the joint moves less than this.
_SETTLED_TOLERANCE = 0.01  # A joint that moves more than this in the last third of the test has not settled.
_LEAST_MOVEMENT = 0.1  # A joint that moves less than this has no rise time or settling time.
_LEAST_CHATTER = 2e-3

_LOWEST_CHATTER_HERTZ = 8.0
_USABLE_ROOM = 0.8  # A step goes at most this fraction of the way to a limit. The rest is left for an overshoot.


@dataclass(frozen=True)
class DriveUsage:
    """How hard one drive worked during a motion. It `ends_saturated` if it was for most of the second half."""

    peak_effort: float
    seconds_at_effort_limit: float
    seconds_at_velocity_limit: float
    ends_saturated: bool

    @classmethod
    def of(cls, rig: Rig, name: str, motion: Motion) -> "DriveUsage":
        """Measure it for the joint `name`."""
        efforts = drive_efforts(rig, motion)[:, rig.index[name]]
        velocities = joint_speeds(rig, motion)[:, rig.index[name]]
        stall, slope = rig.gains.torque_speed_line(name)
        at_effort_limit = np.abs(efforts) >= 0.999 * rig.gains.effort[name]
        at_effort_limit |= np.abs(efforts + slope * velocities) >= 0.999 * stall
        at_velocity_limit = np.abs(velocities) >= 0.99 * rig.gains.velocity[name]
        return cls(
            peak_effort=float(np.abs(efforts).max()),
            seconds_at_effort_limit=float(at_effort_limit.sum() * rig.setup.dt),
            seconds_at_velocity_limit=float(at_velocity_limit.sum() * rig.setup.dt),
            ends_saturated=bool(at_effort_limit[len(efforts) // 2 :].mean() > 0.5),
        )


@dataclass(frozen=True)
class StepRecording:
    """One joint's response to one step.

    Attributes:
        initial_target: The target before the step, in rad or m.
        size: The signed step, in rad or m.
        path: The position before the step, and then after each physics step.
        touches: The bodies of a contact that the joint feels at the end.
    """

    initial_target: float
    size: float
    dt: float
    path: Array
    usage: DriveUsage
    touches: list[str] | None

    @property
    def times(self) -> Array:
        """The time of each position in `path`, in seconds."""
        return np.arange(len(self.path)) * self.dt

    @cached_property
    def settles(self) -> bool:
        """Whether the joint was all but still in the last third of the test."""
        return bool(np.ptp(self._last_third) <= _SETTLED_TOLERANCE * abs(self.size))

    @property
    def is_stuck(self) -> bool:
        """Whether the joint came to rest almost where it began."""
        return self.settles and not self._moves

    @cached_property
    def final_position(self) -> float:
        """Where the joint is going to rest: the last position if it creeps, and the mean if it oscillates."""
        return float(self._last_third.mean() if self._oscillates else self.path[-1])

    @property
    def arrival_time(self) -> float:
        """When the joint first enters the settling band. Unlike the settling time, it is smooth in the gains."""
        return self._first_time_at(SETTLING_BAND) if self._moves else math.inf

    @cached_property
    def metrics(self) -> StepMetrics:
        """The rise time, overshoot, settling time and steady-state error."""
        remaining = self._remaining
        rise_time = settling_time = None
        if self._moves and (self.settles or self._oscillates):
            rise_time = self._first_time_at(0.1 * remaining[0]) - self._first_time_at(0.9 * remaining[0])
            rise_time = round_estimate(rise_time, 4)
        if self._moves and self.settles:
            last_outside = min(int(np.flatnonzero(np.abs(remaining) > SETTLING_BAND)[-1]), len(remaining) - 2)
            band_edge = math.copysign(SETTLING_BAND, remaining[last_outside])
            settling_time = round_estimate(self._crossing_time(last_outside, band_edge), 4)
        overshoot = round(max(-float(remaining.min()), 0.0), 4) + 0.0
        steady_error = round(round_estimate(abs(self.initial_target + self.size - self.final_position), 4), 7)
        return StepMetrics(rise_time, overshoot, settling_time, steady_error)

    def row(self, name: str) -> StepRow:
        """The row of `sim_step_response` for the joint `name`."""
        chatter, chatter_hertz = self._chatter()
        return StepRow(
            joint=name,
            metrics=self.metrics,
            step=round_estimate(self.size),
            peak_effort=round_estimate(self.usage.peak_effort),
            saturated=round_estimate(self.usage.seconds_at_effort_limit),
            speed_limited=round_estimate(self.usage.seconds_at_velocity_limit) or None,
            chatter=chatter,
            chatter_hz=chatter_hertz,
            touches=self.touches,
        )

    @property
    def _last_third(self) -> Array:
        return self.path[-max(2, len(self.path) // 3) :]

    @cached_property
    def _oscillates(self) -> bool:
        reversals = np.count_nonzero(np.diff(np.sign(np.diff(self._last_third))))
        return bool(reversals > 2)

    @cached_property
    def _remaining(self) -> Array:
        """The way still to go to the final position at each time, as a fraction of the step."""
        return np.asarray((self.final_position - self.path) / self.size)

    @property
    def _moves(self) -> bool:
        return bool(self._remaining[0] > _LEAST_MOVEMENT)

    def _chatter(self) -> tuple[float | None, float | None]:
        """The peak-to-peak size and the frequency of a fast vibration in the last third, or two Nones."""
        ripple = self._last_third - self._last_third.mean()
        if np.ptp(ripple) < _LEAST_CHATTER * abs(self.size) or len(ripple) < 8:
            return None, None
        hertz = float(np.fft.rfftfreq(len(ripple), self.dt)[np.argmax(np.abs(np.fft.rfft(ripple)))])
        if hertz < _LOWEST_CHATTER_HERTZ:
            return None, None
        return round_estimate(float(np.ptp(ripple))), round_estimate(hertz)

    def _first_time_at(self, remaining: float) -> float:
        return self._crossing_time(int(np.argmax(self._remaining <= remaining)) - 1, remaining)

    def _crossing_time(self, index: int, remaining: float) -> float:
        """Interpolate the time at which this much remains, between the sample `index` and the next."""
        before, after = self._remaining[index : index + 2]
        return float(index + (before - remaining) / (before - after)) * self.dt


def step_within_limits(rig: Rig, name: str, size: float) -> float:
    """The step as asked if the joint has room for it. Otherwise it goes the way with more room, shortened to fit."""
    joint = rig.joint(name)
    target = float(rig.targets[rig.index[name]])
    room_up = _USABLE_ROOM * max(joint.upper - target, 0.0)
    room_down = _USABLE_ROOM * max(target - joint.lower, 0.0)
    if -room_down <= size <= room_up:
        return size
    return min(abs(size), room_up) if room_up >= room_down else -min(abs(size), room_down)


def measure_step(rig: Rig, name: str, size: float, seconds: float, progress: Progress) -> StepRecording:
    """Step the joint's target from the present state, as a trial.

    It ends when the joint has been at rest for the last third of the time so far, or after `seconds`.
    """
    index = rig.index[name]
    watch_steps = max(2, rig.steps_in(WATCH_SECONDS))
    most_samples = max(rig.steps_in(seconds), 4) + 1
    initial_target = float(rig.targets[index])
    rest_tolerance = _REST_TOLERANCE * abs(size) + rig.gains.value("encoder_step", name) / 4
    path = rig.positions()[index : index + 1]
    chunks = []
    with rig.trial():
        rig.couplings = tuple(coupling for coupling in rig.couplings if coupling.follower != name)
        rig.set_targets({name: initial_target + size})
        while len(path) < most_samples:
            steps = min(max(watch_steps, len(path) // 8), most_samples - len(path))
            chunks.append(rig.record(steps, progress))
            path = np.append(path, chunks[-1].positions[1:, index])
            recent = path[-max(watch_steps, len(path) // 3) :]
            if np.ptp(recent) <= rest_tolerance and len(path) > rig.motors.latency + 2 * watch_steps + 1:
                break
        contacts = contacts_loading_joint(rig, name)
        touches = describe_contact(rig, contacts[0]).links if contacts else None
    usage = DriveUsage.of(rig, name, concatenate_motions(chunks))
    return StepRecording(initial_target, size, rig.setup.dt, path, usage, touches)


def worst_metrics(responses: list[StepRecording]) -> StepMetrics:
    """The worst value of each figure over several steps. A time is None if any of the steps lacks it."""
    metrics = [response.metrics for response in responses]
    return StepMetrics(
        rise_time=_longest([one.rise_time for one in metrics]),
        overshoot=max(one.overshoot for one in metrics),
        settling_time=_longest([one.settling_time for one in metrics]),
        steady_error=max(one.steady_error for one in metrics),
    )


def _longest(times: list[float | None]) -> float | None:
    known = [time for time in times if time is not None]
    return max(known) if len(known) == len(times) else None
