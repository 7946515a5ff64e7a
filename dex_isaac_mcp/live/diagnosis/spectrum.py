"""Finds the narrow peaks in a motion's spectrum. Noise has a broad spectrum, without any."""

import math
import statistics
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.models.transforms import Array

FEWEST_STEPS = 16

_WINDOW_SECONDS = 2.0
_PROMINENCE = 8.0  # A peak must be this many times the median beside it, if many windows are averaged.
_ONE_WINDOW_PROMINENCE = 40.0  # And this much more for a single window, whose noise has tall peaks of its own.
_ONE_SIDED_PROMINENCE = 300.0  # For a peak so slow that only its upper side can be seen.
_LOBE_BINS = 2  # The half-width of a Hann window's main lobe.
_BURST_SECONDS = 0.25
_FEWEST_BURST_STEPS = 12
_BURST_CONTRAST = 4.0  # How many times rougher than the median stretch a burst must be.
_LEAST_BURST_SHARE = 0.6


class Tone(NamedTuple):
    """A sine wave within a signal.

    Attributes:
        share: Its fraction of the acceleration's power, up to 1.5 times its frequency.
        is_certain: False if it is too slow for the window to tell it from the shoulder of a broad hump.
    """

    hertz: float
    amplitude: float
    share: float
    is_certain: bool = True


class Spectrum:
    """The power spectrum of each column, by Welch's method, over detrended Hann windows that never span a reset.

    Attributes:
        power: Has the shape (frequencies, columns). Each column sums to its signal's variance.
        windows: How many windows the data would fill without overlap.
    """

    def __init__(self, episodes: list[Array], dt: float) -> None:
        lengths = np.array([len(episode) for episode in episodes])
        typical_length = np.median(np.repeat(lengths, lengths))
        preferred_size = max(_WINDOW_SECONDS / dt, 32)
        size = int(max(min(typical_length, preferred_size), FEWEST_STEPS)) // 2 * 2
        window = np.hanning(size + 2)[1:-1, None]
        line_basis = np.linalg.qr(np.vander(np.arange(size), 2))[0]
        self.hertz = np.fft.rfftfreq(size, dt)
        self.windows = 0.0
        total = np.zeros((len(self.hertz), episodes[0].shape[1]))
        count = 0
        for episode in episodes:
            if len(episode) < size:
                continue
            self.windows += len(episode) / size
            half_overlapping = math.ceil(2 * len(episode) / size) - 1
            for start in np.linspace(0, len(episode) - size, half_overlapping).round().astype(int):
                piece = episode[start : start + size]
                detrended = piece - line_basis @ (line_basis.T @ piece)
                total += np.abs(np.fft.rfft(detrended * window, axis=0)) ** 2
                count += 1
        self.power = 2 * total / (max(count, 1) * size * (window**2).sum())
        self.power[-1] /= 2
        self._acceleration_gain = np.sin(np.pi * self.hertz * dt) ** 4  # That of a second difference.

    @property
    def _prominence(self) -> float:
        """How many times the spectrum beside it a peak must be."""
        return _PROMINENCE + _ONE_WINDOW_PROMINENCE / self.windows**2

    def tones(self, column: int) -> Iterator[Tone]:
        """The peaks of one column that stand out from the spectrum beside them."""
        power = self.power[:, column]
        acceleration_power = power * self._acceleration_gain
        nyquist = len(self.hertz) - 1
        for peak in range(_LOBE_BINS, nyquist + 1):
            half_width = max(_LOBE_BINS, round(0.08 * peak))
            band = slice(max(peak - half_width, 0), peak + half_width + 1)
            if not power[peak] or peak != band.start + power[band].argmax():
                continue
            side_width = max(4 * half_width, 8)
            below = power[max(band.start - side_width, 1) : band.start]
            above = power[band.stop : band.stop + side_width]
            floors = [statistics.median(side.tolist()) for side in (below, above) if len(side) > _LOBE_BINS]
            if floors and power[peak] > self._prominence * statistics.fmean(floors):
                band_power = power[band].sum()
                if peak == nyquist:
                    hertz, amplitude = self.hertz[peak], np.sqrt(band_power)
                else:
                    hertz, amplitude = self.hertz[band] @ power[band] / band_power, np.sqrt(2 * band_power)
                share = acceleration_power[band].sum() / acceleration_power[: max(band.stop, int(1.5 * peak))].sum()
                is_certain = len(below) > _LOBE_BINS or power[peak] > _ONE_SIDED_PROMINENCE * above[:_LOBE_BINS].max()
                yield Tone(float(hertz), float(amplitude), float(share), bool(is_certain))

    def above(self, hertz: float) -> tuple[Array, Array]:
        """For each column, the root mean square from that frequency up, and that part's share of the speed's power."""
        is_above = self.hertz >= hertz
        speed_power = self.power * np.sqrt(self._acceleration_gain)[:, None]
        share = speed_power[is_above].sum(axis=0) / np.maximum(speed_power.sum(axis=0), 1e-300)
        return np.sqrt(self.power[is_above].sum(axis=0)), share


def strongest_burst(episodes: list[Array], dt: float) -> Tone | None:
    """Find a short stretch of one column that is far rougher than the rest, and is a single sine.

    The spectrum can miss such a burst, because its windows taper off at their ends.
    """
    size = max(_FEWEST_BURST_STEPS, round(_BURST_SECONDS / dt))
    episodes = [episode for episode in episodes if len(episode) >= size + 2]
    roughness = [np.convolve(np.diff(episode, 2) ** 2, np.ones(size), "valid") for episode in episodes]
    if not episodes or max(map(np.max, roughness)) <= _BURST_CONTRAST**2 * np.median(np.concatenate(roughness)):
        return None
    roughest = int(np.argmax([values.max() for values in roughness]))
    start = roughness[roughest].argmax()
    second_differences = np.diff(episodes[roughest][start : start + size + 2], 2)
    padded_size = 32 * size
    peak = np.abs(np.fft.rfft(second_differences - second_differences.mean(), padded_size)).argmax()
    cycles_per_step = peak / padded_size
    phases = 2 * np.pi * cycles_per_step * np.arange(size + 2)
    waves = np.column_stack([np.cos(phases), np.sin(phases)])
    fitted = waves @ np.linalg.lstsq(np.diff(waves, 2, axis=0), second_differences, rcond=0.05)[0]
    share = 1 - ((second_differences - np.diff(fitted, 2)) ** 2).sum() / (second_differences**2).sum()
    if share >= _LEAST_BURST_SHARE:
        return Tone(float(cycles_per_step / dt), float(np.abs(fitted).max()), float(share))
    return None
