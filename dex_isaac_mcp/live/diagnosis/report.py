"""Puts a trace through every check that its signals allow."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.live.diagnosis.behaviour import feet_of, gait, lost, rewards_of, stuck, tilted, tracking_of
from dex_isaac_mcp.live.diagnosis.failing import falls, idle, no_nearer, unexplained_resets
from dex_isaac_mcp.live.diagnosis.faults import (
    before_divergence,
    diverged,
    frozen,
    saturated,
    shares_at_limit,
    without_broken_columns,
)
from dex_isaac_mcp.live.diagnosis.shaking import shaking
from dex_isaac_mcp.live.diagnosis.spectrum import FEWEST_STEPS
from dex_isaac_mcp.live.diagnosis.trace import Trace, read_trace, rms, short
from dex_isaac_mcp.live.tools.watching import Diagnosis, Finding, JointFigures
from dex_isaac_mcp.media.drawable import Array

_MOST_JOINTS = 8
_NEEDS = {
    "joint motion": ("joint_pos",),
    "saturation": ("torque", "effort_limit"),
    "tracking": ("command_error",),
    "posture": ("tilt",),
    "foot contact": ("foot_contact",),
    "reward shares": ("reward_terms",),
}


def diagnose(path: Path) -> Diagnosis:
    whole = read_trace(path)
    findings, notes = list(diverged(whole)), list(whole.notes)
    whole = _unwrapped(whole)
    trace = before_divergence(whole)
    absent = [name for name, keys in _NEEDS.items() if not all(key in trace.arrays for key in keys)]
    if not {"terminated", "tilt", "height"}.intersection(trace.arrays):
        absent.append("falls")
    shaken = trace if 2 * trace.steps > whole.steps else without_broken_columns(whole)
    unchecked, noise = [], whole.get("action_noise")
    if max(map(len, shaken.episodes(np.zeros(shaken.steps))), default=0) >= FEWEST_STEPS:
        findings += shaking(shaken)
    else:
        unchecked = ["chatter and oscillation"]
        notes.append(f"No episode in it lasts {FEWEST_STEPS} steps, which a spectrum needs.")
    if trace.steps < 4:
        return Diagnosis(
            _verdict(findings, trace, []), findings, short(whole.steps * whole.dt) or 0, str(path), notes=notes
        )
    notes += [f"The figures are of the first {trace.steps} steps."] * (trace.steps < whole.steps)
    if noise is not None:
        notes.append(
            f"The policy explores, with noise of {noise.mean():.2g} on its actions, which adds to the jerk and the "
            "effort. The action that is judged is the one without it."
        )
    shares, tracking, feet = shares_at_limit(trace), tracking_of(trace), feet_of(trace)
    findings += [
        *falls(trace),
        *(list(frozen(trace)) or idle(trace)),
        *saturated(trace, shares),
        *lost(tracking),
        *no_nearer(trace),
        *stuck(trace),
        *tilted(trace),
        *gait(feet),
    ]
    paid, per_step = rewards_of(trace)
    posture = {key: short(values.mean()) for key in ("tilt", "height") if (values := trace.get(key)) is not None}
    return Diagnosis(
        _verdict(findings, trace, [*unchecked, *absent]),
        findings,
        short(whole.steps * whole.dt) or 0,
        str(path),
        joints=_joints(trace, shares),
        tracking=tracking,
        posture=posture,
        feet=feet,
        reward_shares=paid,
        reward_per_step=per_step,
        absent=[*unchecked, *absent],
        notes=notes,
    )


def _unwrapped(trace: Trace) -> Trace:
    """The angle of a wheel may start again at each turn."""
    if (positions := trace.get("joint_pos")) is None:
        return trace
    with np.errstate(invalid="ignore"):
        steps = np.diff(positions, axis=0, prepend=positions[:1])
        wraps = (np.abs(np.abs(steps) - 2 * np.pi) < 1.5) & (np.abs(positions) < 2.001 * np.pi)
    wraps[np.flatnonzero(trace.arrays.get("reset", ()))] = False
    turns = np.where(wraps, np.sign(steps), 0).cumsum(axis=0)
    return replace(trace, arrays=trace.arrays | {"joint_pos": positions - 2 * np.pi * turns})


def _verdict(findings: list[Finding], trace: Trace, unchecked: list[str]) -> str:
    seconds = trace.steps * trace.dt
    if findings:
        told = [f"Found: {'; '.join(f'{each.code} ({join_names(each.subjects, 3)})' for each in findings)}."]
    elif resets := unexplained_resets(trace):
        told = [
            f"{resets} episode(s) ended in {seconds:.3g} s, and without `terminated` the trace does not say whether by "
            "a fall or by the time limit. The other checks found nothing."
        ]
    else:
        told = [f"Nothing was found in {seconds:.3g} s of one robot."]
    if unchecked:
        told.append(f"For lack of signals, these could not be checked: {', '.join(unchecked)}.")
    told.append(f"Nothing above {1 / (2 * trace.dt):.3g} Hz can be seen at this step.")
    if not findings:
        told.append("Whether the robot does its task is not checked: train_eval measures that.")
    return " ".join(told)


def _joints(trace: Trace, shares: Array | None) -> list[JointFigures]:
    if (positions := trace.get("joint_pos")) is None:
        return []
    pieces = [np.diff(each, 3, axis=0) for each in trace.episodes(positions) if len(each) > 3]
    jerk = rms(np.concatenate(pieces)) / trace.dt**3 if pieces else np.full(positions.shape[1], np.nan)
    torque, targets = trace.get("torque"), trace.get("joint_target")
    errors = None
    if targets is not None and (gaps := trace.episodes(targets - positions)):
        errors = np.where(trace.arrays.get("has_target", True), rms(np.concatenate(gaps)), np.nan)
    return [
        JointFigures(
            trace.columns("joint_pos")[i],
            short(np.ptp(positions[:, i])),
            short(jerk[i]),
            peak_effort=None if torque is None else short(np.abs(torque[:, i]).max()),
            saturated=None if shares is None else round(float(shares[i]), 2) or None,
            target_error=None if errors is None else short(errors[i]),
        )
        for i in np.argsort(-jerk, kind="stable")[:_MOST_JOINTS]
    ]
