"""Finds the narrow peaks in a motion's spectrum. Noise is broad, and has none."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.media.drawable import Array

FEWEST_STEPS = 16

_WINDOW_SECONDS = 2.0
_PROMINENCE = 8.0  # Over the median nearby, where many windows are averaged.
_ONE_WINDOW = 40.0  # And that much more for a single one, whose noise has tall peaks of its own.
_CLEAN = 300.0  # Where only one side can be seen.
_LOBE = 2
_BURST_SECONDS, _BURST_STEPS, _BURST_CONTRAST, _BURST_SHARE = 0.25, 12, 4.0, 0.6


class Tone(NamedTuple):
    """`share` is of the acceleration's power up to half as high again.

    One that is not `is_sure` is too slow for the window to tell it from the shoulder of a broad hump.
    """

    hertz: float
    amplitude: float
    share: float
    is_sure: bool = True


class Spectrum:
    """Welch's mean of Hann windows, each without its straight line. `power` sums to the variance, by column."""

    def __init__(self, episodes: list[Array], dt: float) -> None:
        lengths = np.array([len(each) for each in episodes])
        usual = np.median(np.repeat(lengths, lengths))
        size = int(max(min(usual, max(_WINDOW_SECONDS / dt, 32)), FEWEST_STEPS)) // 2 * 2
        window, line = np.hanning(size + 2)[1:-1, None], np.linalg.qr(np.vander(np.arange(size), 2))[0]
        self.hertz, self.windows = np.fft.rfftfreq(size, dt), 0.0
        total, count = np.zeros((len(self.hertz), episodes[0].shape[1])), 0
        for episode in (each for each in episodes if len(each) >= size):
            self.windows += len(episode) / size
            for start in np.linspace(0, len(episode) - size, -(-2 * len(episode) // size) - 1).round().astype(int):
                piece = episode[start : start + size]
                total += np.abs(np.fft.rfft((piece - line @ (line.T @ piece)) * window, axis=0)) ** 2
                count += 1
        self.power = 2 * total / (max(count, 1) * size * (window**2).sum())
        self.power[-1] /= 2
        self._gain = np.sin(np.pi * self.hertz * dt) ** 4  # Of a second difference.

    def tones(self, column: int) -> Iterator[Tone]:
        """A peak must stand out from what is beside it."""
        power, last = self.power[:, column], len(self.hertz) - 1
        pushed = power * self._gain
        for peak in range(_LOBE, last + 1):
            reach = max(_LOBE, round(0.08 * peak))
            band = slice(max(peak - reach, 0), peak + reach + 1)
            if not power[peak] or peak != band.start + power[band].argmax():
                continue
            wide = max(4 * reach, 8)
            sides = power[max(band.start - wide, 1) : band.start], power[band.stop : band.stop + wide]
            floors = [float(np.median(side)) for side in sides if len(side) > _LOBE]
            if floors and power[peak] > (_PROMINENCE + _ONE_WINDOW / self.windows**2) * np.mean(floors):
                hertz = float(self.hertz[band] @ power[band] / power[band].sum())
                amplitude = float(np.sqrt(power[band].sum() * (1 if peak == last else 2)))
                share = pushed[band].sum() / pushed[: max(band.stop, int(1.5 * peak))].sum()
                is_sure = len(sides[0]) > _LOBE or power[peak] > _CLEAN * sides[1][:_LOBE].max()
                yield Tone(float(self.hertz[peak]) if peak == last else hertz, amplitude, float(share), bool(is_sure))

    def above(self, hertz: float) -> tuple[Array, Array]:
        """By column, the root mean square from that frequency up, and its share of the speed's power."""
        high, speeds = self.hertz >= hertz, self.power * np.sqrt(self._gain)[:, None]
        return np.sqrt(self.power[high].sum(axis=0)), speeds[high].sum(axis=0) / np.maximum(speeds.sum(axis=0), 1e-300)


def loudest_burst(episodes: list[Array], dt: float) -> Tone | None:
    """Of one column: a short stretch that is far rougher than the rest, and is one sine. A taper would hide it."""
    size = max(_BURST_STEPS, round(_BURST_SECONDS / dt))
    long = [each for each in episodes if len(each) >= size + 2]
    roughness = [np.convolve(np.diff(each, 2) ** 2, np.ones(size), "valid") for each in long]
    if not long or max(map(np.max, roughness)) <= _BURST_CONTRAST**2 * np.median(np.concatenate(roughness)):
        return None
    episode = int(np.argmax([each.max() for each in roughness]))
    piece, steps = long[episode][roughness[episode].argmax() :][: size + 2], np.arange(size + 2)
    bends = np.diff(piece, 2)
    cycles = np.abs(np.fft.rfft(bends - bends.mean(), 32 * size)).argmax() / (32 * size)
    waves = np.column_stack([np.cos(2 * np.pi * cycles * steps), np.sin(2 * np.pi * cycles * steps)])
    fitted = waves @ np.linalg.lstsq(np.diff(waves, 2, axis=0), bends, rcond=0.05)[0]
    share = 1 - ((bends - np.diff(fitted, 2)) ** 2).sum() / (bends**2).sum()
    return Tone(float(cycles / dt), float(np.abs(fitted).max()), float(share)) if share >= _BURST_SHARE else None
