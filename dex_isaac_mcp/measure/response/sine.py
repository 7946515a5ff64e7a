"""A sine of rising frequency on one joint, and the gain at each frequency."""

import math
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.measure.response.step import Strain
from dex_isaac_mcp.measure.tools.response import SineRow
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.moves import concatenate_motions, move_to, settle
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.stats import round_estimate

_SWEEP_SECONDS, _AT_REST = 6.0, 5e-3
_LOWEST_HERTZ, _FADE_HERTZ = 0.2, 2.0
_POINTS = 160
HALF_POWER = math.sqrt(0.5)


class Spectrum(NamedTuple):
    hertz: Array
    gains: Array
    row: SineRow
    rests: bool


def highest_hertz(rig: Rig) -> float:
    return min(0.25 / rig.setup.dt, 200.0)


def chirp(times: Array, seconds: float, lowest: float, highest: float) -> Array:
    """It starts and ends at 0. Its amplitude falls from 1 as the frequency rises, to spare the speed limit."""
    rate = math.log(highest / lowest) / seconds
    hertz = lowest * np.exp(rate * np.minimum(times, seconds))
    fade = np.clip((seconds - times) / (0.02 * seconds), 0, 1) / np.hypot(1, hertz / _FADE_HERTZ)
    return np.asarray(np.sin(math.tau * (hertz - lowest) / rate) * fade)


def sweep_sine(rig: Rig, name: str, amplitude: float, seconds: float, progress: Progress) -> Spectrum:
    """The ratio of the two Fourier transforms, which is exact for a linear joint that has come back to rest."""
    joint, index, dt, top = rig.joint(name), rig.index[name], rig.setup.dt, highest_hertz(rig)
    amplitude = min(abs(amplitude), (joint.upper - joint.lower) / 10)
    centre = float(np.clip(rig.targets[index], joint.lower + 4 * amplitude, joint.upper - 4 * amplitude))
    alone = np.array(rig.driven == index, float)
    with rig.trial():
        if centre != rig.targets[index]:
            move_to(rig, {name: centre}, 0.2, progress)
            settle(rig, seconds, progress)
        held, steps = rig.targets[rig.driven], rig.steps_in(_SWEEP_SECONDS)
        wave = amplitude * chirp(np.arange(1, steps + 1) * dt, steps * dt, _LOWEST_HERTZ, 1.3 * top)
        parts = [rig.record(steps, progress, lambda at: held + np.outer(wave[at - 1], alone))]
        for _ in range(math.ceil(seconds)):
            parts.append(rig.record(rig.steps_in(1), progress))
            if rests := bool(np.ptp(parts[-1].positions[:, index]) < _AT_REST * amplitude):
                break
    hertz, motion = np.geomspace(_LOWEST_HERTZ, top, _POINTS), concatenate_motions(parts)
    # Changes, not positions: friction leaves an offset at the end, which would leak into every frequency.
    gains = _transform(np.diff(motion.positions[:, index]), hertz * dt) / _transform(
        np.diff(wave, prepend=0), hertz * dt
    )
    below, bandwidth = int(np.argmax(gains < HALF_POWER)), None
    if below and rests:
        bandwidth = round_estimate(float(np.interp(HALF_POWER, gains[[below, below - 1]], hertz[[below, below - 1]])))
    strain, peak = Strain.of(rig, name, motion), int(np.argmax(gains))
    figures = gains[peak], hertz[peak], amplitude, max(strain.saturated, strain.speed_limited)
    return Spectrum(hertz, gains, SineRow(name, bandwidth, *map(round_estimate, figures)), rests)


def _transform(values: Array, turns_a_step: Array) -> Array:
    steps = np.arange(len(values))
    return np.abs([np.exp(-1j * math.tau * turns * steps) @ values for turns in turns_a_step])
