"""`sim_step_response` from end to end: it tests each chosen joint in turn, and gives the verdict and the chart."""

from dataclasses import replace

import numpy as np

from dex_isaac_mcp.errors import BadArgumentError, join_names
from dex_isaac_mcp.measure.parallel import parallel_map
from dex_isaac_mcp.measure.response.sine import (
    HALF_POWER,
    LOWEST_HERTZ,
    FrequencyResponse,
    highest_hertz,
    measure_frequency_response,
)
from dex_isaac_mcp.measure.response.step import SETTLING_BAND, StepRecording, measure_step, step_within_limits
from dex_isaac_mcp.measure.tools.response import ResponseResult, StepMetrics, StepResponse, StepRow
from dex_isaac_mcp.measure.wording import sentence_listing
from dex_isaac_mcp.media.charts import Curves, Line, LineRole, Marker, Panel, Span
from dex_isaac_mcp.scene.moves import distances_by_joint, select_joints, settle
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig

_SMALLEST_STEP = 1e-6
_SINE_AMPLITUDE = 0.2  # As a fraction of the step.
_RESONANT_GAIN = 1.414  # +3 dB


def measure_responses(rig: Rig, command: StepResponse, progress: Progress) -> tuple[ResponseResult, Curves]:
    """Let the robot come to rest, and measure each joint's response to a step or a sine from there."""
    is_step = command.signal == "step"
    names = select_joints(rig, command.joints, rig.roles.for_gains() if is_step else None)
    sizes = {}
    for name, asked in distances_by_joint(rig, names, command.step, 1.0, "step").items():
        size = step_within_limits(rig, name, asked)
        if abs(size) >= _SMALLEST_STEP:
            sizes[name] = size
    if not sizes:
        hint = "Give a `step` of at least 1e-6, and choose joints whose lower and upper limits differ."
        raise BadArgumentError(f"the step is too small to measure for {join_names(names)}", hint)
    warnings = sentence_listing(
        "These joints were not tested, because their step is too small or their limits leave no room for it",
        (name for name in names if name not in sizes),
    )
    progress.expect(len(sizes), f"{command.signal} response")
    with rig.trial():
        if not settle(rig, command.seconds, progress.uncounted()):
            warnings.append(
                f"The robot was still moving after a wait of {command.seconds:g} s before the test, so the figures "
                "include that motion."
            )
        measure = _measure_steps if is_step else _measure_sines
        result, chart = measure(rig, sizes, command.seconds, progress)
    return replace(result, warnings=warnings), chart


def step_panel(rig: Rig, name: str, response: StepRecording, before: StepRecording | None = None) -> Panel:
    """Plot a step, and optionally the same step `before` tuning. Zero is the initial target, so that sag shows."""
    settling_time = response.metrics.settling_time
    end = max(2 * (settling_time or response.times[-1]), 4 * response.dt)
    if before:  # Show where the old gains settle too, unless that is much later.
        old_settling_time = before.metrics.settling_time or np.inf
        end = max(end, min(2 * end, old_settling_time))
    else:
        end = min(end, response.times[-1])
    lines = [Line("target", [0, 0, end], [0, response.size, response.size], "reference")]
    if before:
        lines.append(_position_line("before", before, end, "before"))
    lines.append(_position_line("after" if before else "position", response, end, "result"))
    final = response.final_position - response.initial_target
    half_band = SETTLING_BAND * abs(response.size)
    return Panel(
        panel_title(name, response.metrics),
        lines,
        rig.joint(name).unit,
        y_span=Span("2% band", final - half_band, final + half_band),
        marker=Marker("settled", settling_time) if settling_time else None,
    )


def panel_title(name: str, metrics: StepMetrics) -> str:
    """The joint's name, over its settling time and overshoot."""
    settling = "does not settle" if metrics.settling_time is None else f"settles in {metrics.settling_time:.2f} s"
    return f"{name}\n{settling}, overshoot {metrics.overshoot:.1%}"


def _position_line(label: str, response: StepRecording, end: float, role: LineRole) -> Line:
    """The positions up to the time `end`. A joint that settled sooner is drawn on to the end."""
    times = response.times[response.times < end]
    if response.settles or response.times[-1] > end:
        times = np.append(times, end)
    return Line(label, times, np.interp(times, response.times, response.path) - response.initial_target, role)


def _measure_steps(
    rig: Rig, sizes: dict[str, float], seconds: float, progress: Progress
) -> tuple[ResponseResult, Curves]:
    def measure(name: str, aside: Progress) -> StepRecording:
        return measure_step(rig, name, sizes[name], seconds, aside)

    responses = dict(zip(sizes, parallel_map(rig, measure, list(sizes), progress), strict=True))
    rows = [response.row(name) for name, response in responses.items()]
    panels = [step_panel(rig, name, response) for name, response in responses.items()]
    result = ResponseResult(_step_verdict(responses, rows, seconds), [*rows])
    return result, Curves(f"Step response on {rig.engine.name}", "seconds", panels)


def _step_verdict(responses: dict[str, StepRecording], rows: list[StepRow], seconds: float) -> str:
    sentences = []
    settled = [row for row in rows if row.metrics.settling_time is not None]
    if settled:
        slowest = max(settled, key=lambda row: row.metrics.settling_time or 0)
        sentences.append(f"The longest settling time is {slowest.metrics.settling_time:.3g} s, for {slowest.joint}.")
    highest = max(rows, key=lambda row: row.metrics.overshoot)
    if highest.metrics.overshoot > SETTLING_BAND:
        sentences.append(f"The largest overshoot is {highest.metrics.overshoot:.0%} of the step, for {highest.joint}.")
    sentences += sentence_listing(
        "These joints moved less than a tenth of the step",
        (name for name, response in responses.items() if response.is_stuck),
        "Run sim_range_test to find what holds them.",
    )
    sentences += sentence_listing(
        f"These joints did not settle within {seconds:g} s",
        (name for name, response in responses.items() if not response.settles),
        "Raise `seconds`, or find better gains with sim_autotune.",
    )
    sentences += sentence_listing(
        "These joints settled more than 10% of the step away from their targets",
        (row.joint for row in settled if row.metrics.steady_error > abs(row.step) / 10),
    )
    sentences += sentence_listing(
        "These joints reached their effort limits during the step", (row.joint for row in rows if row.saturated)
    )
    sentences += sentence_listing(
        "These joints keep vibrating at a high frequency (see `chatter`)", (row.joint for row in rows if row.chatter)
    )
    sentences += sentence_listing(
        "These joints ended against a contact, which affects their figures (see `touches`)",
        (row.joint for row in rows if row.touches),
    )
    return " ".join(sentences)


def _measure_sines(
    rig: Rig, sizes: dict[str, float], seconds: float, progress: Progress
) -> tuple[ResponseResult, Curves]:
    def measure(name: str, aside: Progress) -> FrequencyResponse:
        return measure_frequency_response(rig, name, _SINE_AMPLITUDE * sizes[name], seconds, aside)

    responses = parallel_map(rig, measure, list(sizes), progress)
    result = ResponseResult(_sine_verdict(rig, responses, seconds), [response.row for response in responses])
    panels = [_gain_panel(response) for response in responses]
    return result, Curves(f"Sine sweep on {rig.engine.name}", "Hz", panels, log_x=True)


def _sine_verdict(rig: Rig, responses: list[FrequencyResponse], seconds: float) -> str:
    sentences = []
    measured = [response.row for response in responses if response.row.bandwidth_hz]
    if measured:
        lowest = min(measured, key=lambda row: row.bandwidth_hz or 0)
        sentences.append(f"The lowest bandwidth measured is {lowest.bandwidth_hz:g} Hz, for {lowest.joint}.")
    at_rest = [response for response in responses if response.came_to_rest]
    outside_sweep = [response for response in at_rest if not response.row.bandwidth_hz]
    sentences += sentence_listing(
        f"These joints have a bandwidth above {highest_hertz(rig):g} Hz, the highest frequency measured",
        (response.row.joint for response in outside_sweep if response.gains.min() > HALF_POWER),
    )
    sentences += sentence_listing(
        f"These joints are already below -3 dB at {LOWEST_HERTZ:g} Hz, the lowest frequency measured",
        (response.row.joint for response in outside_sweep if response.gains[0] < HALF_POWER),
    )
    sentences += sentence_listing(
        f"These joints were still moving {seconds:g} s after the sweep, so do not trust their figures",
        (response.row.joint for response in responses if not response.came_to_rest),
        "Raise `seconds` or their damping.",
    )
    sentences += sentence_listing(
        "These joints have a resonance of more than 3 dB",
        (response.row.joint for response in at_rest if response.row.peak_gain > _RESONANT_GAIN),
    )
    sentences += sentence_listing(
        "These joints reached an effort or velocity limit, so a smaller `step` would give them other figures",
        (response.row.joint for response in responses if response.row.saturated),
    )
    return " ".join(sentences)


def _gain_panel(response: FrequencyResponse) -> Panel:
    row = response.row
    decibels = 20 * np.log10(np.maximum(response.gains, 1e-3))
    lines = [Line("-3 dB", response.hertz[[0, -1]], [-3, -3], "reference"), Line("gain", response.hertz, decibels)]
    if not row.bandwidth_hz:
        return Panel(row.joint, lines, "dB")
    title = f"{row.joint}\nbandwidth {row.bandwidth_hz:g} Hz"
    return Panel(title, lines, "dB", marker=Marker("bandwidth", row.bandwidth_hz))
