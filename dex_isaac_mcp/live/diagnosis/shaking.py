"""Chatter, oscillation and jitter."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.live.diagnosis.spectrum import Spectrum, Tone, loudest_burst
from dex_isaac_mcp.live.diagnosis.trace import Trace
from dex_isaac_mcp.live.tools.watching import Code, Finding

_CHATTER_HERTZ, _OSCILLATION_HERTZ = 10.0, 3.5
_NEAR_NYQUIST = 0.8
_SHARE = {"chatter": 0.05, "oscillation": 0.25}
_SMALLEST = {"joint_pos": {"chatter": 1e-3, "oscillation": 0.02}, "action": {"chatter": 0.05, "oscillation": 0.25}}
_JITTER, _BURSTS_LARGER = 5e-3, 5
_ADVICE = {
    "chatter": "Penalise the action's rate, filter it, or lower the stiffness.",
    "oscillation": "Unless the task needs it: add damping, or penalise the joints' speed.",
}


class _Shake(NamedTuple):
    code: Code
    name: str
    key: str
    tone: Tone
    is_burst: bool = False


def shaking(trace: Trace) -> Iterator[Finding]:
    """One finding for each frequency. An action is named only where its joint is not."""
    fast = min(_CHATTER_HERTZ, _NEAR_NYQUIST / (2 * trace.dt))
    spectra = {key: Spectrum(trace.episodes(trace.arrays[key]), trace.dt) for key in _SMALLEST if key in trace.arrays}
    shakes: dict[tuple[str, str], _Shake] = {}
    for key, spectrum in spectra.items():
        for shake in _shakes(trace, key, spectrum, fast):
            shakes.setdefault((shake.code, shake.name), shake)
    left = sorted(shakes.values(), key=lambda each: (each.key != "joint_pos", -each.tone.amplitude))
    while left:
        alike = [each for each in left if _is_alike(each, left[0])]
        left = [each for each in left if each not in alike]
        yield _finding(alike, trace.dt)
    if "joint_pos" in spectra and "action_noise" not in trace.arrays:
        yield from _jitter(trace, spectra["joint_pos"], fast, {name for _, name in shakes})


def _shakes(trace: Trace, key: str, spectrum: Spectrum, fast: float) -> Iterator[_Shake]:
    for column, name in enumerate(trace.columns(key)):
        burst = loudest_burst(trace.episodes(trace.arrays[key][:, column]), trace.dt)
        if burst and burst.hertz >= fast and burst.amplitude >= _BURSTS_LARGER * _SMALLEST[key]["chatter"]:
            yield _Shake("chatter", name, key, burst, True)
        for tone in sorted(spectrum.tones(column), key=lambda each: -each.amplitude):
            code: Code = "chatter" if tone.hertz >= fast else "oscillation"
            least = max(_SMALLEST[key][code] * min(1, (6 / tone.hertz) ** 4), _SMALLEST[key]["chatter"])
            is_large = tone.is_sure and tone.amplitude >= least and tone.share >= _SHARE[code]
            if is_large and tone.hertz >= min(_OSCILLATION_HERTZ, fast) and not _is_overtone(spectrum, column, tone):
                yield _Shake(code, name, key, tone)


def _is_alike(one: _Shake, other: _Shake) -> bool:
    is_near = abs(one.tone.hertz / other.tone.hertz - 1) < 0.1
    return is_near and (one.code, one.key, one.is_burst) == (other.code, other.key, other.is_burst)


def _finding(alike: list[_Shake], dt: float) -> Finding:
    (code, _, key, tone, is_burst), names = alike[0], [each.name for each in alike]
    what = (
        f"{join_names(names)} move{'s' * (len(names) == 1)}"
        if key == "joint_pos"
        else f"The action for {join_names(names)} swings"
    )
    each_step = ", turning at every step," * (tone.hertz > 0.95 / (2 * dt))
    reach = f"{'up to ' * (len(names) > 1)}±{tone.amplitude:.2g} {'in its worst burst' if is_burst else 'on average'}"
    message = f"{what} at {tone.hertz:.1f} Hz{each_step} by {reach}. {_ADVICE[code]}"
    return Finding(code, names, message, hertz=round(tone.hertz, 2))


def _jitter(trace: Trace, spectrum: Spectrum, fast: float, explained: set[str]) -> Iterator[Finding]:
    size, share = spectrum.above(fast)
    bends = np.concatenate([np.diff(each, 2, axis=0) for each in trace.episodes(trace.arrays["joint_pos"])])
    is_lasting = np.quantile(np.abs(bends), 0.75, axis=0) > _JITTER  # One jump is broad too.
    rough = np.array(trace.columns("joint_pos"))[(size > _JITTER) & (share > 0.5) & is_lasting].tolist()
    if names := [name for name in rough if name not in explained]:
        message = f"Most of the speed of {join_names(names)} is above {fast:.3g} Hz, at no one frequency."
        yield Finding("jerk", names, f"{message} If that is not a sensor's noise, penalise the acceleration.")


def _is_overtone(spectrum: Spectrum, column: int, tone: Tone) -> bool:
    """A gait is no sine. Its overtones fall off, as a triangle wave's do, with the square of their order.

    Any fast tone is near some multiple of a slow one, so a high overtone must have a neighbour too.
    """
    tones = list(spectrum.tones(column))
    for base in (each for each in tones if each.hertz < _OSCILLATION_HERTZ):
        order = round(tone.hertz / base.hertz)
        if order < 2 or tone.amplitude > 1.6 * base.amplitude / order**2:
            continue
        gaps = [abs(each.hertz - tone.hertz) / base.hertz for each in tones if each.amplitude > tone.amplitude / 4]
        has_neighbour = any(abs(gap - count) < 0.15 for gap in gaps for count in (1, 2))
        if has_neighbour or (order < 4 and abs(tone.hertz / order / base.hertz - 1) < 0.06):
            return True
    return False
