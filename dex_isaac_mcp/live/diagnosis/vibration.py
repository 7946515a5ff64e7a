"""Checks for vibration: fast chatter, slower oscillation, and jitter at no one frequency."""

from collections.abc import Iterator
from statistics import median_low
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.live.diagnosis.spectrum import Spectrum, Tone, strongest_burst
from dex_isaac_mcp.live.diagnosis.trace import MotionTrace
from dex_isaac_mcp.live.tools.watching import FaultCode, MotionFinding

_CHATTER_HERTZ = 10.0
_OSCILLATION_HERTZ = 3.5
_NEAR_NYQUIST = 0.8  # From this fraction of the Nyquist frequency, a tone is chatter even below 10 Hz.
_LEAST_SHARE = {"chatter": 0.05, "oscillation": 0.25}
_LEAST_AMPLITUDE = {
    "joint_pos": {"chatter": 1e-3, "oscillation": 0.02},
    "action": {"chatter": 0.05, "oscillation": 0.25},
}
_BURST_FACTOR = 5  # A short burst must be this many times larger than a lasting chatter.
_LEAST_JITTER = 5e-3  # rad or m
_NEAR_MULTIPLE = 0.08  # How near a whole number a tone's ratio to the stride's frequency must be.
_ADVICE = {
    "chatter": "Penalise the action rate, filter the actions, or lower the stiffness.",
    "oscillation": "Unless the task needs this motion, add damping or penalise the joints' speed.",
}


class _Vibration(NamedTuple):
    """A tone in the column `name` of the signal `key`."""

    code: FaultCode
    name: str
    key: str
    tone: Tone
    is_burst: bool = False


def find_vibration(trace: MotionTrace) -> Iterator[MotionFinding]:
    """Give one finding for each frequency. An action is reported only if its joint is not."""
    chatter_hertz = min(_CHATTER_HERTZ, _NEAR_NYQUIST / (2 * trace.dt))
    spectra = {
        key: Spectrum(trace.episodes(trace.arrays[key]), trace.dt) for key in _LEAST_AMPLITUDE if key in trace.arrays
    }
    vibrations: dict[tuple[str, str], _Vibration] = {}
    for key, spectrum in spectra.items():
        for vibration in _vibrations_in(trace, key, spectrum, chatter_hertz):
            vibrations.setdefault((vibration.code, vibration.name), vibration)
    remaining = sorted(vibrations.values(), key=lambda found: (found.key != "joint_pos", -found.tone.amplitude))
    stride_hertz = _stride_hertz(trace) if remaining else None
    while remaining:
        group = [vibration for vibration in remaining if _is_alike(vibration, remaining[0])]
        remaining = [vibration for vibration in remaining if vibration not in group]
        yield _describe(group, trace.dt, stride_hertz)
    if "joint_pos" in spectra and "action_noise" not in trace.arrays:  # Exploration noise causes jitter by itself.
        yield from _find_jitter(trace, spectra["joint_pos"], chatter_hertz, {name for _, name in vibrations})


def _vibrations_in(trace: MotionTrace, key: str, spectrum: Spectrum, chatter_hertz: float) -> Iterator[_Vibration]:
    least = _LEAST_AMPLITUDE[key]
    for column, name in enumerate(trace.columns(key)):
        burst = strongest_burst(trace.episodes(trace.arrays[key][:, column]), trace.dt)
        if burst and burst.hertz >= chatter_hertz and burst.amplitude >= _BURST_FACTOR * least["chatter"]:
            yield _Vibration("chatter", name, key, burst, is_burst=True)
        for tone in sorted(spectrum.tones(column), key=lambda tone: -tone.amplitude):
            code: FaultCode = "chatter" if tone.hertz >= chatter_hertz else "oscillation"
            # Above 6 Hz, the threshold of an oscillation falls towards that of chatter.
            threshold = max(least[code] * min(1, (6 / tone.hertz) ** 4), least["chatter"])
            is_large = tone.is_certain and tone.amplitude >= threshold and tone.share >= _LEAST_SHARE[code]
            is_fast = tone.hertz >= min(_OSCILLATION_HERTZ, chatter_hertz)
            if is_large and is_fast and not _is_overtone(spectrum, column, tone):
                yield _Vibration(code, name, key, tone)


def _is_alike(one: _Vibration, other: _Vibration) -> bool:
    has_same_frequency = abs(one.tone.hertz / other.tone.hertz - 1) < 0.1
    return has_same_frequency and (one.code, one.key, one.is_burst) == (other.code, other.key, other.is_burst)


def _stride_hertz(trace: MotionTrace) -> float | None:
    """The median over the feet of the strongest tone in their contact. None if no foot steps in a rhythm."""
    contact = trace.get("foot_contact")
    if contact is None:
        return None
    spectrum = Spectrum(trace.episodes(contact), trace.dt)
    tones_by_foot = [list(spectrum.tones(foot)) for foot in range(contact.shape[1])]
    strongest = [max(tones, key=lambda tone: tone.amplitude).hertz for tones in tones_by_foot if tones]
    return median_low(strongest) if strongest else None


def _describe(group: list[_Vibration], dt: float, stride_hertz: float | None) -> MotionFinding:
    """Make one finding of vibrations that are alike. The first is the largest."""
    largest, tone = group[0], group[0].tone
    names = [vibration.name for vibration in group]
    size = f"±{tone.amplitude:.2g}" if len(names) == 1 else f"up to ±{tone.amplitude:.2g}"
    if largest.key == "joint_pos":
        subject = f"The position of {join_names(names)}"
        size += " rad or m"
    else:
        subject = f"The action for {join_names(names)}"
    extent = "in its worst burst" if largest.is_burst else "on average"
    message = f"{subject} swings at {tone.hertz:.1f} Hz, by {size} {extent}."
    if tone.hertz > 0.95 / (2 * dt):
        message += " It reverses at every step."
    harmonic = _stride_harmonic(tone, stride_hertz) if stride_hertz and not largest.is_burst else None
    if harmonic:
        message += (
            f" That is {harmonic} times the stride's {stride_hertz:.2f} Hz, so it may be only the shape of the gait. "
            "Watch the gait before you change anything."
        )
    message += f" {_ADVICE[largest.code]}"
    return MotionFinding(largest.code, names, message, hertz=round(tone.hertz, 2), stride_harmonic=harmonic)


def _stride_harmonic(tone: Tone, stride_hertz: float) -> int | None:
    """Which harmonic of the stride a tone is, from the second up. Feet that shake at the tone itself are no stride."""
    ratio = tone.hertz / stride_hertz
    return round(ratio) if round(ratio) >= 2 and abs(ratio - round(ratio)) < _NEAR_MULTIPLE else None


def _find_jitter(
    trace: MotionTrace, spectrum: Spectrum, chatter_hertz: float, already_reported: set[str]
) -> Iterator[MotionFinding]:
    size, speed_share = spectrum.above(chatter_hertz)
    episodes = trace.episodes(trace.arrays["joint_pos"])
    second_differences = np.concatenate([np.diff(episode, 2, axis=0) for episode in episodes])
    # A single jump has a broad spectrum too, so the roughness must also last.
    is_lasting = np.quantile(np.abs(second_differences), 0.75, axis=0) > _LEAST_JITTER
    rough = trace.names_where("joint_pos", (size > _LEAST_JITTER) & (speed_share > 0.5) & is_lasting)
    if names := [name for name in rough if name not in already_reported]:
        message = (
            f"The motion of {join_names(names)} is rough: most of the speed is above {chatter_hertz:.3g} Hz, at no "
            "one frequency. Unless that is a sensor's noise, penalise the joints' acceleration."
        )
        yield MotionFinding("jerk", names, message)


def _is_overtone(spectrum: Spectrum, column: int, tone: Tone) -> bool:
    """Whether a tone belongs to a slow gait, which is not a pure sine.

    A gait's overtones fall off with the square of their order, as a triangle wave's do. Any fast tone is near some
    multiple of a slow one, so a high overtone must also have a neighbouring overtone.
    """
    tones = list(spectrum.tones(column))
    neighbours = [other for other in tones if other.amplitude > tone.amplitude / 4]
    for fundamental in tones:
        if fundamental.hertz >= _OSCILLATION_HERTZ:
            continue
        order = round(tone.hertz / fundamental.hertz)
        if order < 2 or tone.amplitude > 1.6 * fundamental.amplitude / order**2:
            continue
        gaps = [abs(other.hertz - tone.hertz) / fundamental.hertz for other in neighbours]
        has_neighbour = any(abs(gap - orders_apart) < 0.15 for gap in gaps for orders_apart in (1, 2))
        is_low_multiple = order < 4 and abs(tone.hertz / order / fundamental.hertz - 1) < 0.06
        if has_neighbour or is_low_multiple:
            return True
    return False
