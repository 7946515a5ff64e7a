"""Simulates the tracks of a joint, with many sets of parameters at once.

The drive, its limits and its backlash follow the same laws as in `scene.motors`. Positions are kept at whole steps and
velocities at half steps, which makes the error of the time step second order: unlike an engine's, it adds no damping.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.measure.fitting.log import TimeSeries
from dex_isaac_mcp.measure.fitting.tracks import Track
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.moves import USUAL_STEP

_LEAD_IN = 0.15  # The share of a window that overlaps the one before. By its end, the start's noise has died away.
_STICKING_SPEED = 1.0  # The speed by which static friction has fallen to a third, in usual steps per second.


class Simulated(NamedTuple):
    """What a simulation gives at each measurement: (measurements, sets).

    Attributes:
        positions: As the encoder would read them.
        efforts: The drive's.
        frictions: The most that dry friction can hold.
    """

    positions: Array
    efforts: Array
    frictions: Array


class Simulator:
    """Simulates the start of each track, in overlapping windows side by side. Each begins in the measured state.

    Attributes:
        measured: The positions of all the tracks, one after the other.
        track_of: The index of the track of each of them.
        times: The time of each in its track.
        size: The positions that a simulation keeps for each set of values.
    """

    def __init__(self, tracks: Sequence[Track], seconds: Sequence[float], window_seconds: float = math.inf) -> None:
        """Prepare the first `seconds` of each track."""
        self._tracks = tracks
        self._dt = dt = tracks[0].dt
        counts = [min(int(end / dt) + 1, len(track.position) - 1) for track, end in zip(tracks, seconds, strict=True)]
        self._length = length = int(min(*counts, window_seconds / dt))
        self._steps: list[Array] = []  # For each track, the number of each step of its windows: (length, windows).
        times, measured, rows, windows, states = [], [], [], [], []
        for track, count, end in zip(tracks, counts, seconds, strict=True):
            number = 1 + math.ceil((count - length) / (length * (1 - _LEAD_IN)))
            starts = np.linspace(0, count - length, number).round().astype(int)
            is_used = track.measured.times <= end
            times.append(track.measured.times[is_used])
            measured.append(track.measured.values[is_used])
            window = np.searchsorted(starts + length, times[-1] / dt).clip(max=number - 1)
            rows.append(times[-1] / dt - starts[window])
            windows.append(window + sum(steps.shape[1] for steps in self._steps))
            self._steps.append(np.arange(length)[:, None] + starts)
            states += [track.state_at(start) for start in starts]
        self._start_positions, self._start_velocities = np.array(states).T[..., None]
        self.times, self.measured = np.concatenate(times), np.concatenate(measured)
        self.track_of = np.repeat(np.arange(len(tracks)), [len(each) for each in times])
        self._windows = np.concatenate(windows)
        self._rows = np.concatenate(rows).astype(int).clip(0, length - 1)
        self._fractions = (np.concatenate(rows) - self._rows)[:, None]
        self._track_of_window = np.repeat(np.arange(len(tracks)), [steps.shape[1] for steps in self._steps])
        self.size = length * len(self._track_of_window) + len(self.measured)

    def run(self, values: Mapping[str, Array]) -> Simulated:
        """Simulate with several sets of values. Each parameter has an array (sets,), or (tracks, sets)."""
        sets = max(each.shape[-1] for each in values.values())
        by_window = {
            name: np.broadcast_to(each, (len(self._tracks), sets))[self._track_of_window]
            for name, each in values.items()
        }
        with np.errstate(all="ignore"):
            positions, efforts, frictions = self._integrate(by_window, self._commands(by_window["delay"]))
        at = self._rows, self._windows
        interpolated = positions[at] + self._fractions * (positions[self._rows + 1, self._windows] - positions[at])
        return Simulated(np.nan_to_num(interpolated).clip(-1e3, 1e3), efforts[at], frictions[at])

    def _gather(self, field: str) -> Array:
        """An array of the tracks, at each step of each window: (length, windows, 1)."""
        parts = [getattr(track, field)[steps] for track, steps in zip(self._tracks, self._steps, strict=True)]
        return np.concatenate(parts, axis=1)[..., None]

    def _of_joints(self, values: Sequence[float]) -> Array:
        """From one number for each track to (windows, 1)."""
        return np.array(values)[self._track_of_window, None]

    def _commands(self, delays: Array) -> Array:
        """The mean command around each step, after each delay: (length, windows, sets)."""
        commands = np.empty((self._length, *delays.shape))
        for number, (track, steps) in enumerate(zip(self._tracks, self._steps, strict=True)):
            windows = np.flatnonzero(self._track_of_window == number)
            edges = (np.arange(steps.max() + 2) - 0.5) * self._dt
            distinct, which = np.unique(delays[windows[0]], return_inverse=True)
            means = np.array([mean_over_steps(track.commanded, edges - delay) for delay in distinct]).T
            commands[:, windows] = means[:, which][steps]
        return commands

    def _integrate(self, values: Mapping[str, Array], commands: Array) -> tuple[Array, Array, Array]:
        """Give the positions before each step and after the last, and the efforts and frictions in each."""
        dt = self._dt
        joints = [track.joint for track in self._tracks]
        stiffness, damping, bias = values["stiffness"], values["damping"], values["encoder_bias"]
        reference = self._gather("position")
        inertia = self._gather("inertia") + values["armature"]

        # The dampers act on the mean of the velocities before and after, unless that would ring on a light joint.
        after = np.maximum(0.5, 1 - inertia.min(axis=0) / (dt * (damping + values["joint_damping"]) + 1e-30))
        drag_after = after * damping + dt * stiffness / 4
        drag_before = damping - drag_after
        mobility = 1 / (inertia / dt + after * values["joint_damping"])
        kept_speed = 1 - mobility * values["joint_damping"]
        share = 1 / (1 + mobility * drag_after)

        is_revolute = self._of_joints([joint.kind == "revolute" for joint in joints])
        weight, weight_slope = self._gather("weight"), self._gather("weight_slope")
        amplitude = np.hypot(weight, weight_slope) * is_revolute
        phase = np.arctan2(weight, weight_slope) - reference - bias
        spring = self._of_joints([joint.spring for joint in joints])
        steady_load = self._gather("coupling") + weight * ~is_revolute
        steady_load = steady_load - spring * (bias + self._of_joints([joint.spring_rest for joint in joints]))
        pull = stiffness * commands + values["gravity_compensation"] * (weight - self._gather("payload_weight"))

        stall = np.where(values["stall_torque"] > 0, values["stall_torque"], values["effort"])
        slope = np.where(values["no_load_speed"] > 0, stall / values["no_load_speed"], 0)
        limit = np.where(slope > 0, values["effort"], np.minimum(values["effort"], stall))
        half_play, resistance = values["backlash"] / 2, damping / dt
        play_stiffness = stiffness + resistance
        middle = self._of_joints([(joint.lower + joint.upper) / 2 if joint.limited else 0.0 for joint in joints])
        friction = values["friction"] * np.exp(values["friction_slope"] * (reference - middle))
        load_friction, static = values["load_friction"], values["static_friction"]
        sticking_speed = self._of_joints([_STICKING_SPEED * USUAL_STEP[joint.unit] for joint in joints])
        lowest = self._of_joints([min(track.joint.lower, track.position.min()) for track in self._tracks])
        highest = self._of_joints([max(track.joint.upper, track.position.max()) for track in self._tracks])
        has_spring, has_curve, has_play = spring.any(), slope.any(), half_play.any()
        has_load_friction, has_static = load_friction.any(), static.any()
        minimum, maximum = np.minimum, np.maximum  # The loop is the hot path, and `clip` is slower than these two.

        positions = np.empty((self._length + 1, *commands.shape[1:]))
        efforts, frictions = np.empty(commands.shape), np.empty(commands.shape)
        zeros = np.zeros(commands.shape[1:])
        position = positions[0] = self._start_positions + zeros
        velocity, slack, effort = self._start_velocities + zeros, zeros, zeros
        for step in range(self._length):
            load = steady_load[step] + amplitude[step] * np.sin(position + phase[step])
            if has_spring:
                load = load + spring * position
            coasting = kept_speed[step] * velocity - mobility[step] * load
            demand = pull[step] - stiffness * position - drag_before * velocity
            # Friction opposes the motion that there would be without it. It holds the joint if it can.
            at_rest = demand
            if has_play:
                demand = demand + resistance * slack
                at_rest = demand - minimum(maximum(demand, -play_stiffness * half_play), play_stiffness * half_play)
            at_rest = minimum(maximum(at_rest, -limit), limit)
            if has_curve:
                at_rest = minimum(maximum(at_rest, -stall), stall)
            holding = friction[step]
            if has_load_friction:
                holding = holding + load_friction * np.abs(effort + load)
            if has_static:
                holding = holding * (1 + static * np.exp(-np.abs(velocity) / sticking_speed))
            coasting -= mobility[step] * minimum(maximum(coasting / mobility[step] + at_rest, -holding), holding)
            demand = demand - drag_after * coasting
            if has_play:
                slack = minimum(maximum(demand / play_stiffness, -half_play), half_play)
                demand = demand - play_stiffness * slack
            effort = demand * share[step]
            if has_curve:
                lost, line_share = slope * (velocity + coasting) / 2, 1 / (1 + mobility[step] * slope / 2)
                effort = minimum(maximum(effort, (-stall - lost) * line_share), (stall - lost) * line_share)
            effort = efforts[step] = minimum(maximum(effort, -limit), limit)
            frictions[step] = holding
            reached = minimum(maximum(position + dt * (coasting + mobility[step] * effort), lowest), highest)
            velocity = (reached - position) / dt
            position = positions[step + 1] = reached
        return positions, efforts, frictions


def mean_over_steps(series: TimeSeries, edges: Array) -> Array:
    """The mean of a held command between each two of these times. It varies smoothly with a delay, as a fit needs."""
    before_all = min(edges[0], series.times[0]) - 1
    after_all = max(edges[-1], series.times[-1]) + 1
    times = np.concatenate([[before_all], series.times[1:], [after_all]])
    integral = np.concatenate([[0], np.cumsum(series.values * np.diff(times))])
    return np.asarray(np.diff(np.interp(edges, times, integral)) / np.diff(edges))
