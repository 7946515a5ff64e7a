"""Drives one joint with a sine of rising frequency, and measures its gain at each frequency."""

import math
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.measure.response.step import DriveUsage
from dex_isaac_mcp.measure.tools.response import SineRow
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.moves import move_to, settle
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig, concatenate_motions
from dex_isaac_mcp.scene.stats import round_estimate

HALF_POWER = math.sqrt(0.5)  # The gain at -3 dB.
LOWEST_HERTZ = 0.2

_SWEEP_SECONDS = 6.0
_REST_TOLERANCE = 5e-3  # How far a joint at rest may move in a second, as a fraction of the amplitude.
_FADE_HERTZ = 2.0  # Above this frequency the amplitude falls.
_FREQUENCY_COUNT = 160


class FrequencyResponse(NamedTuple):
    """A joint's gain at each frequency. The gains cannot be trusted unless the joint `came_to_rest` afterwards."""

    hertz: Array
    gains: Array
    row: SineRow
    came_to_rest: bool


def highest_hertz(rig: Rig) -> float:
    """The highest frequency at which the gain is measured."""
    return min(0.25 / rig.setup.dt, 200.0)


def chirp(times: Array, seconds: float, lowest: float, highest: float) -> Array:
    """A sine whose frequency rises exponentially from `lowest` to `highest` Hz over `seconds`.

    It starts and ends at 0. Its amplitude falls from 1 as the frequency rises, to stay within the velocity limit.
    """
    rate = math.log(highest / lowest) / seconds
    hertz = lowest * np.exp(rate * np.minimum(times, seconds))
    envelope = np.clip((seconds - times) / (0.02 * seconds), 0, 1) / np.hypot(1, hertz / _FADE_HERTZ)
    return np.asarray(np.sin(math.tau * (hertz - lowest) / rate) * envelope)


def measure_frequency_response(
    rig: Rig, name: str, amplitude: float, seconds: float, progress: Progress
) -> FrequencyResponse:
    """Measure the gain as the ratio of the Fourier transforms of the position and of the target.

    That is exact for a linear joint that has come back to rest.

    Args:
        amplitude: In rad or m. It is lowered to a tenth of the joint's range if it is more than that.
        seconds: The longest wait for the joint to come to rest.
    """
    joint = rig.joint(name)
    index = rig.index[name]
    dt = rig.setup.dt
    amplitude = min(abs(amplitude), (joint.upper - joint.lower) / 10)
    centre = float(np.clip(rig.targets[index], joint.lower + 4 * amplitude, joint.upper - 4 * amplitude))
    only_this_joint = np.array(rig.driven == index, float)
    steps = rig.steps_in(_SWEEP_SECONDS)
    wave = amplitude * chirp(np.arange(1, steps + 1) * dt, steps * dt, LOWEST_HERTZ, 1.3 * highest_hertz(rig))
    with rig.trial():
        if centre != rig.targets[index]:
            move_to(rig, {name: centre}, 0.2, progress)
            settle(rig, seconds, progress)
        held_targets = rig.targets[rig.driven]
        chunks = [rig.record(steps, progress, lambda at: held_targets + np.outer(wave[at - 1], only_this_joint))]
        for _ in range(math.ceil(seconds)):
            chunks.append(rig.record(rig.steps_in(1), progress))
            came_to_rest = bool(np.ptp(chunks[-1].positions[:, index]) < _REST_TOLERANCE * amplitude)
            if came_to_rest:
                break
    motion = concatenate_motions(chunks)
    hertz = np.geomspace(LOWEST_HERTZ, highest_hertz(rig), _FREQUENCY_COUNT)
    # These use changes, not positions: friction leaves an offset at the end, which would leak into every frequency.
    position_spectrum = _fourier_magnitudes(np.diff(motion.positions[:, index]), hertz * dt)
    target_spectrum = _fourier_magnitudes(np.diff(wave, prepend=0), hertz * dt)
    gains = position_spectrum / target_spectrum
    usage = DriveUsage.of(rig, name, motion)
    peak = int(np.argmax(gains))
    row = SineRow(
        joint=name,
        bandwidth_hz=_bandwidth(hertz, gains) if came_to_rest else None,
        peak_gain=round_estimate(gains[peak]),
        peak_hz=round_estimate(hertz[peak]),
        amplitude=round_estimate(amplitude),
        saturated=round_estimate(max(usage.seconds_at_effort_limit, usage.seconds_at_velocity_limit)),
    )
    return FrequencyResponse(hertz, gains, row, came_to_rest)


def _bandwidth(hertz: Array, gains: Array) -> float | None:
    """Where the gain first falls to -3 dB. None if it never does, or is below that from the start."""
    first_below = int(np.argmax(gains < HALF_POWER))
    if first_below == 0:
        return None
    around = [first_below, first_below - 1]
    return round_estimate(float(np.interp(HALF_POWER, gains[around], hertz[around])))


def _fourier_magnitudes(values: Array, cycles_per_step: Array) -> Array:
    steps = np.arange(len(values))
    return np.abs([np.exp(-1j * math.tau * cycles * steps) @ values for cycles in cycles_per_step])
