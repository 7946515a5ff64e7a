"""Puts a trace through every check that its signals allow, and writes the verdict."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.live.diagnosis import behaviour, faults
from dex_isaac_mcp.live.diagnosis.spectrum import FEWEST_STEPS
from dex_isaac_mcp.live.diagnosis.trace import FEWEST_TRACE_STEPS, MotionTrace, read_trace, rms, round_figure
from dex_isaac_mcp.live.diagnosis.vibration import find_vibration
from dex_isaac_mcp.live.host.worker_requests import DiagnoseTrace
from dex_isaac_mcp.live.tools.watching import Diagnosis, JointFigures, MotionFinding
from dex_isaac_mcp.models.transforms import Array

_MOST_JOINTS = 8
_SIGNALS_NEEDED = {
    "joint motion": ("joint_pos",),
    "saturation": ("torque", "effort_limit"),
    "tracking": ("command_error",),
    "posture": ("tilt",),
    "foot contact": ("foot_contact",),
    "reward shares": ("reward_terms",),
}


def diagnose_trace(request: DiagnoseTrace) -> Diagnosis:
    """The worker's entry point."""
    return diagnose(request.path)


def diagnose(path: Path) -> Diagnosis:
    """Read a trace file, and report its faults and figures."""
    return diagnose_signals(read_trace(path), path)


def diagnose_signals(whole: MotionTrace, path: Path) -> Diagnosis:
    """Report on the trace that is saved at `path`. If it diverges, the figures are of the time before."""
    seconds = round_figure(whole.seconds) or 0
    findings = list(faults.find_divergence(whole))
    notes = list(whole.notes)
    whole = _unwrap_angles(whole)
    trace = faults.before_divergence(whole)
    skipped = _checks_without_signals(trace)

    # A spectrum needs many steps, so after an early divergence it is of the other columns, over the whole time.
    for_spectrum = trace if 2 * trace.steps > whole.steps else faults.without_diverged_columns(whole)
    longest_episode = max(map(len, for_spectrum.episodes(np.zeros(for_spectrum.steps))), default=0)
    if longest_episode >= FEWEST_STEPS:
        findings += find_vibration(for_spectrum)
    else:
        skipped.insert(0, "chatter and oscillation")
        notes.append(f"Looking for vibration needs an episode of {FEWEST_STEPS} steps, and the trace has none so long.")
    if trace.steps < FEWEST_TRACE_STEPS:
        return Diagnosis(_verdict(findings, trace, []), findings, seconds, str(path), notes=notes)

    if trace.steps < whole.steps:
        notes.append(f"The figures cover only the first {trace.steps} steps, before the divergence.")
    if (noise := whole.get("action_noise")) is not None:
        notes.append(
            f"The policy explores by adding noise of {noise.mean():.2g} to its actions, which raises the jerk and the "
            "effort. The actions are judged without that noise."
        )
    saturation = faults.measure_saturation(trace)
    tracking = behaviour.measure_tracking(trace)
    feet = behaviour.measure_feet(trace)
    findings += behaviour.find_falls(trace)
    findings += list(faults.find_freezing(trace)) or behaviour.find_idling(trace)
    findings += faults.find_saturation(trace, saturation)
    findings += behaviour.find_missed_commands(tracking)
    findings += behaviour.find_no_approach(trace)
    findings += behaviour.find_stuck_joints(trace)
    findings += behaviour.find_leaning(trace)
    findings += behaviour.find_gait_faults(feet)
    reward_shares, reward_per_step = behaviour.measure_rewards(trace)
    return Diagnosis(
        verdict=_verdict(findings, trace, skipped),
        findings=findings,
        seconds=seconds,
        trace=str(path),
        joints=_joint_figures(trace, saturation),
        tracking=tracking,
        posture={key: round_figure(trace.arrays[key].mean()) for key in ("tilt", "height") if key in trace.arrays},
        feet=feet,
        reward_shares=reward_shares,
        reward_per_step=reward_per_step,
        absent=skipped,
        notes=notes,
    )


def _checks_without_signals(trace: MotionTrace) -> list[str]:
    checks = [check for check, keys in _SIGNALS_NEEDED.items() if not all(key in trace.arrays for key in keys)]
    if not any(key in trace.arrays for key in ("terminated", "tilt", "height")):
        checks.append("falls")
    return checks


def _unwrap_angles(trace: MotionTrace) -> MotionTrace:
    """Remove the jumps of 2π from joints, such as wheels, whose angle starts again at each turn."""
    positions = trace.get("joint_pos")
    if positions is None:
        return trace
    with np.errstate(invalid="ignore"):
        jumps = np.diff(positions, axis=0, prepend=positions[:1])
        is_wrap = (np.abs(np.abs(jumps) - 2 * np.pi) < 1.5) & (np.abs(positions) < 2.001 * np.pi)
    is_wrap[trace.reset_steps()] = False
    turns = np.where(is_wrap, np.sign(jumps), 0).cumsum(axis=0)
    return replace(trace, arrays=trace.arrays | {"joint_pos": positions - 2 * np.pi * turns})


def _verdict(findings: list[MotionFinding], trace: MotionTrace, skipped: list[str]) -> str:
    if findings:
        found = "; ".join(f"{finding.code} ({join_names(finding.subjects, 3)})" for finding in findings)
        sentences = [f"Found: {found}."]
    elif resets := behaviour.count_unexplained_resets(trace):
        sentences = [
            f"{resets} episode(s) ended in {trace.seconds:.3g} s, and without `terminated` the trace does not say "
            "whether a fall or the time limit ended them. The other checks found nothing."
        ]
    else:
        sentences = [f"Nothing was found in {trace.seconds:.3g} s of one robot's motion."]
    if skipped:
        sentences.append(f"These could not be checked, because the trace lacks the data: {', '.join(skipped)}.")
    sentences.append(f"At this sampling rate, vibration above {1 / (2 * trace.dt):.3g} Hz cannot be seen.")
    if not findings:
        sentences.append("Whether the robot does its task is not checked: train_eval measures that.")
    return " ".join(sentences)


def _joint_figures(trace: MotionTrace, saturation: Array | None) -> list[JointFigures]:
    """The figures of the joints with the most jerk."""
    positions, targets, torque = trace.get("joint_pos"), trace.get("joint_target"), trace.get("torque")
    if positions is None:
        return []
    jerk = np.full(positions.shape[1], np.nan)
    if differences := [np.diff(episode, 3, axis=0) for episode in trace.episodes(positions) if len(episode) > 3]:
        jerk = rms(np.concatenate(differences)) / trace.dt**3
    gaps = [] if targets is None else trace.episodes(targets - positions)
    target_errors = np.where(trace.arrays.get("has_target", True), rms(np.concatenate(gaps)), np.nan) if gaps else None
    return [
        JointFigures(
            joint=trace.columns("joint_pos")[i],
            range=round_figure(np.ptp(positions[:, i])),
            jerk=round_figure(jerk[i]),
            peak_effort=None if torque is None else round_figure(np.abs(torque[:, i]).max()),
            saturated=None if saturation is None else round(float(saturation[i]), 2) or None,
            target_error=None if target_errors is None else round_figure(target_errors[i]),
        )
        for i in np.argsort(-jerk, kind="stable")[:_MOST_JOINTS]
    ]
