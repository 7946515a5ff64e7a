"""Gives a path its timing, within the joints' speed and acceleration limits."""

import math
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.errors import LimitError
from dex_isaac_mcp.limits import MOVE_SECONDS
from dex_isaac_mcp.models.transforms import Array

_GRID_SECONDS = 0.004  # The path is cut into pieces that take this long at full speed.
_FEWEST_PIECES, _MOST_PIECES = 20, 20_000
_TURNING_SHARE = 0.7  # Bends may take this much of the acceleration. The rest is for speeding up and slowing down.
_SMOOTHING_SECONDS = 0.1  # The acceleration builds up over this time, which keeps a drive from ringing.


class MotionLimits(NamedTuple):
    """The most speed and acceleration of each joint of a group, in rad or m, and seconds."""

    speed: Array
    acceleration: Array

    def slowed(self, factor: float) -> "MotionLimits":
        """The limits under which any path takes this many times as long."""
        return MotionLimits(self.speed / factor, self.acceleration / factor**2)


def time_path(path: Array, limits: MotionLimits, dt: float, seconds: float = 0.0) -> Array:
    """Give the configuration at every physics step, from rest at the path's start to rest at its end.

    Args:
        seconds: The least time that it is to take.
    """
    scaled = path / limits.speed  # In these units, the speed limit of every joint is 1.
    lengths = np.concatenate([[0], np.linalg.norm(np.diff(scaled, axis=0), axis=1).cumsum()])
    if lengths[-1] < 1e-9:
        return np.linspace(path[0], path[-1], max(round(seconds / dt), 1) + 1)
    grid = np.linspace(0, lengths[-1], int(np.clip(lengths[-1] / _GRID_SECONDS, _FEWEST_PIECES, _MOST_PIECES)) + 1)
    speeds = _fastest_speeds(resample(grid, lengths, scaled), grid[1], limits.acceleration / limits.speed)
    durations = 2 * grid[1] / (speeds[:-1] + speeds[1:])
    times = np.concatenate([[0], durations.cumsum()])
    if times[-1] > MOVE_SECONDS:
        message = f"the move would take {times[-1]:,.0f} s, which is over the limit of {MOVE_SECONDS} s"
        raise LimitError(message, "Raise the joints' velocity limits with sim_set_params, or `acceleration`.")
    window = max(round(_SMOOTHING_SECONDS / dt), 1)
    steps = max(math.ceil(times[-1] / dt), round(seconds / dt) - window + 1)
    while True:
        now = np.linspace(0, times[-1], steps + 1)
        piece = (np.searchsorted(times, now, "right") - 1).clip(max=len(durations) - 1)
        since = now - times[piece]
        covered = grid[piece] + since * (speeds[piece] + np.diff(speeds)[piece] * since / durations[piece] / 2)
        samples = _smoothed(resample(covered, lengths, path), window)
        excess = _excess(samples, limits, dt)
        if excess <= 1:
            return samples
        steps = math.ceil(steps * excess)  # The grid missed a little of a sharp bend.


def resample(at: Array, known_at: Array, rows: Array) -> Array:
    """Interpolate linearly between rows, each of which belongs to one value of `known_at`."""
    return np.column_stack([np.interp(at, known_at, column) for column in rows.T])


def _fastest_speeds(points: Array, spacing: float, acceleration: Array) -> Array:
    """The greatest speed along the path at each point, by one pass forwards and one backwards."""
    slopes = np.abs(np.gradient(points, spacing, axis=0)).clip(1e-9)
    bends = np.pad(np.abs(np.diff(points, 2, axis=0)) / spacing**2, ((1, 1), (0, 0))).clip(1e-9)
    squares = np.minimum(1 / slopes**2, _TURNING_SHARE * acceleration / bends).min(axis=1)
    gains = (2 * spacing * ((acceleration - bends * squares[:, None]) / slopes).min(axis=1)).tolist()
    squared_speeds = [0.0, *squares[1:-1].tolist(), 0.0]
    for index in range(1, len(points)):
        squared_speeds[index] = min(squared_speeds[index], squared_speeds[index - 1] + gains[index])
    for index in reversed(range(len(points) - 1)):
        squared_speeds[index] = min(squared_speeds[index], squared_speeds[index + 1] + gains[index])
    return np.sqrt(squared_speeds)


def _smoothed(samples: Array, window: int) -> Array:
    """A moving average, which never adds speed or acceleration. The motion gets longer by the window."""
    padded = np.pad(samples, ((window - 1, window - 1), (0, 0)), "edge")
    return np.asarray(np.lib.stride_tricks.sliding_window_view(padded, window, axis=0).mean(axis=2))


def _excess(samples: Array, limits: MotionLimits, dt: float) -> float:
    """How many times as long the motion must take to keep within the limits."""
    at_rest = np.pad(samples, ((1, 1), (0, 0)), "edge")
    speed = np.abs(np.diff(at_rest, axis=0) / dt / limits.speed).max()
    acceleration = np.abs(np.diff(at_rest, 2, axis=0) / dt**2 / limits.acceleration).max()
    return float(max(speed, math.sqrt(acceleration)))
