"""Each chosen joint in turn, with a verdict and a chart."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from dex_isaac_mcp.errors import BadArgumentError, join_names
from dex_isaac_mcp.measure.parallel import parallel_map
from dex_isaac_mcp.measure.response.sine import HALF_POWER, highest_hertz, sweep_sine
from dex_isaac_mcp.measure.response.step import BAND, Response, fitted, respond
from dex_isaac_mcp.measure.tools.response import Figures, Responses, StepResponse
from dex_isaac_mcp.media.charts import Curves, Line, Panel
from dex_isaac_mcp.scene.moves import distances_by_joint, select_joints, settle
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig

_SMALLEST = 1e-6
_SINE_PART = 0.2


def survey(rig: Rig, command: StepResponse, progress: Progress) -> tuple[Responses, Curves]:
    names = select_joints(rig, command.joints, rig.roles.for_gains() if command.signal == "step" else None)
    asked = distances_by_joint(rig, names, command.step, 1.0, "step")
    sizes = {name: size for name in names if abs(size := fitted(rig, name, asked[name])) >= _SMALLEST}
    if not sizes:
        hint = "Give a `step` of at least 1e-6, and joints whose limits differ."
        raise BadArgumentError(f"there is no step to take for {join_names(names)}", hint)
    warnings = _about("These have no room for a step", (name for name in names if name not in sizes))
    progress.expect(len(sizes), f"{command.signal} response")
    with rig.trial():
        if not settle(rig, command.seconds, progress.aside()):
            warnings.append(
                f"The robot had not come to rest after {command.seconds:g} s, and the figures include that."
            )
        responses, chart = (_steps if command.signal == "step" else _sines)(rig, sizes, command.seconds, progress)
    return replace(responses, warnings=warnings), chart


def step_panel(rig: Rig, name: str, response: Response, before: Response | None = None) -> Panel:
    """Positions are from the target before the step, so that sag shows."""
    figures, band = response.figures, BAND * abs(response.size)
    end = max(2 * (figures.settling_time or response.times[-1]), 4 * response.dt)
    end = max(end, min(2 * end, before.figures.settling_time or np.inf)) if before else min(end, response.times[-1])
    lines = [Line("target", [0, 0, end], [0, response.size, response.size], "asked")]
    for each in filter(None, (before, response)):
        shown = np.append(each.times[each.times < end], [end] * bool(each.settles or each.times[-1] > end))
        label = "before" if each is before else "after" if before else "position"
        path = np.interp(shown, each.times, each.path) - each.origin
        lines.append(Line(label, shown, path, "before" if each is before else "result"))
    final = response.final - response.origin
    return Panel(
        panel_title(name, figures),
        lines,
        rig.joint(name).unit,
        band=("2% band", final - band, final + band),
        mark=("settled", figures.settling_time) if figures.settling_time else None,
    )


def panel_title(name: str, figures: Figures) -> str:
    settles = "does not settle" if figures.settling_time is None else f"settles in {figures.settling_time:.2f} s"
    return f"{name}\n{settles}, overshoot {figures.overshoot:.1%}"


def _about(what: str, names: Iterable[str]) -> list[str]:
    found = list(names)
    return [f"{what}: {join_names(found)}."] if found else []


def _steps(rig: Rig, sizes: dict[str, float], seconds: float, progress: Progress) -> tuple[Responses, Curves]:
    responses = parallel_map(
        rig, lambda name, aside: respond(rig, name, sizes[name], seconds, aside), list(sizes), progress
    )
    rows = [response.row(name) for name, response in zip(sizes, responses, strict=True)]
    verdict = []
    if settled := [row for row in rows if row.figures.settling_time is not None]:
        slowest = max(settled, key=lambda row: row.figures.settling_time or 0)
        verdict.append(f"{slowest.joint} is the slowest to settle, in {slowest.figures.settling_time:.3g} s.")
    wildest = max(rows, key=lambda row: row.figures.overshoot)
    if wildest.figures.overshoot > BAND:
        verdict.append(f"{wildest.joint} overshoots most, by {wildest.figures.overshoot:.0%}.")
    named = dict(zip(sizes, responses, strict=True))
    verdict += _about("These hardly move", (name for name, each in named.items() if each.is_stuck))
    verdict += _about(f"Not settled in {seconds:g} s", (name for name, each in named.items() if not each.settles))
    off = (row.joint for row in settled if row.figures.steady_error > abs(row.step) / 10)
    verdict += _about("Off by over 10% of the step", off)
    verdict += _about("At the effort limit for a time", (row.joint for row in rows if row.saturated))
    verdict += _about("These chatter", (row.joint for row in rows if row.chatter))
    verdict += _about("These end in a contact", (row.joint for row in rows if row.touches))
    panels = [step_panel(rig, name, response) for name, response in zip(sizes, responses, strict=True)]
    return Responses(" ".join(verdict), [*rows]), Curves(f"Step response on {rig.engine.name}", "seconds", panels)


def _sines(rig: Rig, sizes: dict[str, float], seconds: float, progress: Progress) -> tuple[Responses, Curves]:
    spectra = parallel_map(
        rig, lambda n, aside: sweep_sine(rig, n, _SINE_PART * sizes[n], seconds, aside), list(sizes), progress
    )
    verdict, panels = [], []
    if measured := [each.row for each in spectra if each.row.bandwidth_hz]:
        lowest = min(measured, key=lambda row: row.bandwidth_hz or 0)
        verdict.append(f"{lowest.joint} has the least bandwidth, {lowest.bandwidth_hz:g} Hz.")
    outside = [each for each in spectra if each.rests and not each.row.bandwidth_hz]
    verdict += _about(
        f"Above {highest_hertz(rig):g} Hz", (each.row.joint for each in outside if each.gains.min() > HALF_POWER)
    )
    verdict += _about("Under -3 dB from the start", (each.row.joint for each in outside if each.gains[0] < HALF_POWER))
    restless = (each.row.joint for each in spectra if not each.rests)
    verdict += _about(f"Still moving {seconds:g} s after the sweep, so the gains are not to be trusted", restless)
    verdict += _about(
        "A resonance of over 3 dB", (each.row.joint for each in spectra if each.rests and each.row.peak_gain > 1.414)
    )
    verdict += _about(
        "At a limit, so a smaller step gives another figure", (s.row.joint for s in spectra if s.row.saturated)
    )
    for hertz, gains, row, _ in spectra:
        decibels = 20 * np.log10(np.maximum(gains, 1e-3))
        lines = [Line("-3 dB", hertz[[0, -1]], [-3, -3], "asked"), Line("gain", hertz, decibels)]
        title = f"{row.joint}\nbandwidth {row.bandwidth_hz:g} Hz" if row.bandwidth_hz else row.joint
        panels.append(Panel(title, lines, "dB", mark=("bandwidth", row.bandwidth_hz) if row.bandwidth_hz else None))
    responses = Responses(" ".join(verdict), [each.row for each in spectra])
    return responses, Curves(f"Sine sweep on {rig.engine.name}", "Hz", panels, log_x=True)
