"""Puts a trace through every check that its signals allow."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from dex_isaac_mcp.commands.live.watching import Diagnosis, Finding, Foot, JointFigures, Share, Tracking
from dex_isaac_mcp.errors import listed
from dex_isaac_mcp.live.diagnosis.shaking import shaking
from dex_isaac_mcp.live.diagnosis.spectrum import FEWEST_STEPS
from dex_isaac_mcp.live.diagnosis.trace import Trace, read_trace
from dex_isaac_mcp.media.scene import Array

_HUGE = 1e6
_STILL, _EXACTLY_STILL = 1e-4, 1e-9
_AT_LIMIT, _SATURATED, _PINNED = 0.98, 0.2, 0.3
_LOST, _LEAST_COMMAND = 0.5, 0.1
_TILTED = 0.5
_MOST_JOINTS = 12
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
    findings, notes = list(_diverged(whole)), list(whole.notes)
    trace = _before_divergence(whole)
    absent = [name for name, keys in _NEEDS.items() if not all(key in trace.arrays for key in keys)]
    shaken = trace if 2 * trace.steps > whole.steps else _without_broken_columns(whole)
    unchecked, noise = [], whole.get("action_noise")
    if max(map(len, shaken.episodes(np.zeros(shaken.steps))), default=0) >= FEWEST_STEPS:
        findings += shaking(shaken)
    else:
        unchecked = ["chatter and oscillation"]
        notes.append(f"No episode in it lasts {FEWEST_STEPS} steps, which a spectrum needs.")
    if trace.steps < 4:
        return Diagnosis(_verdict(findings, []), findings, _short(whole.steps * whole.dt) or 0, str(path), notes=notes)
    notes += [f"The figures are of the first {trace.steps} steps."] * (trace.steps < whole.steps)
    if noise is not None:
        notes.append(
            f"The policy explores, with noise of {noise.mean():.2g} on its actions, which adds to the jerk and the "
            "effort. The action that is judged is the one without it."
        )
    shares, tracking, feet = _at_limit(trace), _tracking(trace), _feet(trace)
    findings += [*_frozen(trace, notes), *_saturated(trace, shares), *_lost(tracking), *_tilted(trace), *_gait(feet)]
    posture = {key: _short(values.mean()) for key in ("tilt", "height") if (values := trace.get(key)) is not None}
    return Diagnosis(
        _verdict(findings, unchecked) + f" Nothing above {1 / (2 * trace.dt):.3g} Hz can be seen at this step.",
        findings,
        _short(whole.steps * whole.dt) or 0,
        str(path),
        joints=_joints(trace, shares),
        tracking=tracking,
        posture=posture,
        feet=feet,
        reward_shares=_reward_shares(trace),
        absent=[*unchecked, *absent],
        notes=notes,
    )


def _verdict(findings: list[Finding], unchecked: list[str]) -> str:
    found = "; ".join(f"{each.code} ({listed(each.subjects, 3)})" for each in findings)
    return (
        f"Found: {found}."
        if found
        else f"Nothing was found{f', but {unchecked[0]} could not be checked' if unchecked else ''}."
    )


def _broken(trace: Trace) -> dict[str, Array]:
    """Time by column. A position or a speed of a million is a divergence too."""
    signals = {
        key: trace.arrays[key]
        for key in ("joint_pos", "joint_vel", "torque", "action", "reward_terms")
        if key in trace.arrays
    }
    return {key: ~(np.abs(values) < (_HUGE if key.startswith("joint") else np.inf)) for key, values in signals.items()}


def _diverged(trace: Trace) -> Iterator[Finding]:
    firsts = [
        (int(broken[:, column].argmax()), key, trace.columns(key)[column])
        for key, broken in _broken(trace).items()
        for column in np.flatnonzero(broken.any(axis=0))
    ]
    if firsts:
        firsts.sort(key=lambda each: each[0])
        (step, key, name), names = firsts[0], list(dict.fromkeys(name for _, _, name in firsts))
        message = (
            f"NaN, infinity or over {_HUGE:g} in {listed(names)}; first at {step * trace.dt:.3g} s, in {key} of {name}."
        )
        yield Finding("diverged", names, f"{message} Lower the gains, the action's scale or the time step.")


def _before_divergence(trace: Trace) -> Trace:
    broken = _broken(trace)
    steps = min((int(each.any(axis=1).argmax()) for each in broken.values() if each.any()), default=trace.steps)
    timed = {key for key, values in trace.arrays.items() if "limit" not in key and key != "has_target"}
    timed |= {key for key, values in trace.arrays.items() if values.ndim == 2}
    return replace(
        trace, steps=steps, arrays={key: each[:steps] if key in timed else each for key, each in trace.arrays.items()}
    )


def _without_broken_columns(trace: Trace) -> Trace:
    mended = {key: np.where(each.any(axis=0), 0, trace.arrays[key]) for key, each in _broken(trace).items()}
    return replace(trace, arrays=trace.arrays | mended)


def _frozen(trace: Trace, notes: list[str]) -> Iterator[Finding]:
    """A robot that stands still may be meant to. Only its actions can show that the policy is at fault."""
    positions, actions = trace.get("joint_pos"), trace.get("action")
    travel = (
        np.inf
        if positions is None
        else max((np.ptp(each, axis=0).max() for each in trace.episodes(positions)), default=np.inf)
    )
    joints = trace.names.get("joint_names") or trace.columns("action")
    if actions is not None and actions.std(axis=0).max() < _STILL:
        still = ", and no joint moves" if travel < _STILL else ""
        message = f"The policy gives the same action for all {trace.steps * trace.dt:.3g} s{still}."
        yield Finding("frozen", joints, f"{message} Check its observations, and that doing nothing does not pay.")
    elif travel < (_EXACTLY_STILL if actions is None else _STILL):
        message = "No joint moves at all." if actions is None else "The actions change, and no joint moves."
        yield Finding("frozen", joints, f"{message} Check the policy's output, the action's scale and the gains.")
    elif travel < _STILL:
        notes.append(
            f"No joint moves by more than {travel:.1g}. With `action`, a frozen policy could be told from a hold."
        )


def _at_limit(trace: Trace) -> Array | None:
    """By joint, the share of the steps."""
    torque, limit = trace.get("torque"), trace.get("effort_limit")
    if torque is None or limit is None:
        return None
    is_there = (np.abs(torque) >= _AT_LIMIT * limit) & (limit > 0)
    return np.asarray(np.logical_or(is_there, trace.arrays.get("clipped", False)).mean(axis=0))


def _saturated(trace: Trace, shares: Array | None) -> Iterator[Finding]:
    """Actions that never pass 1, and often sit there, are taken to be clipped at it."""
    names = []
    if shares is not None and (names := np.array(trace.columns("torque"))[shares >= _SATURATED].tolist()):
        message = f"The effort of {listed(names)} is at its limit in up to {shares.max():.0%} of the steps."
        yield Finding("saturated", names, f"{message} Lower the action's scale or the stiffness, or penalise effort.")
    if (actions := trace.get("action")) is not None and actions.std(axis=0).max() >= _STILL:
        limit = trace.arrays.get("action_limit", np.inf if np.abs(actions).max() > 1 + 1e-6 else 1)
        pinned = (np.abs(actions) >= 0.999 * limit).mean(axis=0)
        if rest := [
            each for each in np.array(trace.columns("action"))[pinned >= _PINNED].tolist() if each not in names
        ]:
            message = f"The action for {listed(rest)} is at its bound in up to {pinned.max():.0%} of the steps."
            yield Finding("saturated", rest, f"{message} Widen the action's scale, or penalise its size.")


def _tracking(trace: Trace) -> list[Tracking]:
    if (errors := trace.get("command_error")) is None:
        return []
    asked, errors = _rms(trace.arrays.get("command", 0 * errors)), _rms(errors)
    return [
        Tracking(name, _short(asked[i]) or None, _short(errors[i])) for i, name in enumerate(trace.columns("command"))
    ]


def _lost(rows: list[Tracking]) -> Iterator[Finding]:
    if lost := [
        each for each in rows if (each.asked or 0) > _LEAST_COMMAND and (each.error or 0) > _LOST * (each.asked or 0)
    ]:
        misses = ", ".join(f"{each.command} by {each.error:.2g} of {each.asked:.2g}" for each in lost)
        yield Finding(
            "tracking", [each.command for each in lost], f"It misses {misses}. Early in training that is usual."
        )


def _tilted(trace: Trace) -> Iterator[Finding]:
    if (tilt := trace.get("tilt")) is not None and (share := (tilt > _TILTED).mean()) > 0.25:
        message = f"The base leans by over {_TILTED} rad in {share:.0%} of the steps, and by up to {tilt.max():.2g}."
        yield Finding("posture", ["base"], f"{message} Look at it; reward being upright, or end such episodes.")


def _feet(trace: Trace) -> list[Foot]:
    if (contact := trace.get("foot_contact")) is None:
        return []
    landings = sum(((np.diff(each, axis=0) > 0).sum(axis=0) for each in trace.episodes(contact)), 0 * contact[0])
    rates = landings / (trace.steps * trace.dt)
    return [
        Foot(name, round(float(contact[:, i].mean()), 2), round(float(rates[i]), 2))
        for i, name in enumerate(trace.columns("foot_contact"))
    ]


def _gait(feet: list[Foot]) -> Iterator[Finding]:
    """A robot may stand on all its feet. One that steps should step with each."""
    if unused := [each.foot for each in feet if each.on_ground < 0.05]:
        yield Finding("contact", unused, f"{listed(unused)}: on the ground in under 5% of the steps. Look at the gait.")
    dragged = [each.foot for each in feet if each.on_ground > 0.98]
    if dragged and any(each.touchdowns_per_second >= 1 and 0.05 <= each.on_ground < 0.85 for each in feet):
        yield Finding("contact", dragged, f"{listed(dragged)}: never lifted while others step. Reward air time.")


def _joints(trace: Trace, shares: Array | None) -> list[JointFigures]:
    if (positions := trace.get("joint_pos")) is None:
        return []
    pieces = [np.diff(each, 3, axis=0) for each in trace.episodes(positions) if len(each) > 3]
    jerk = _rms(np.concatenate(pieces)) / trace.dt**3 if pieces else np.full(positions.shape[1], np.nan)
    torque, targets = trace.get("torque"), trace.get("joint_target")
    errors = None
    if targets is not None and (gaps := trace.episodes(targets - positions)):
        errors = np.where(trace.arrays.get("has_target", True), _rms(np.concatenate(gaps)), np.nan)
    return [
        JointFigures(
            trace.columns("joint_pos")[i],
            _short(np.ptp(positions[:, i])),
            _short(jerk[i]),
            peak_effort=None if torque is None else _short(np.abs(torque[:, i]).max()),
            saturated=None if shares is None else round(float(shares[i]), 2) or None,
            target_error=None if errors is None else _short(errors[i]),
        )
        for i in np.argsort(-jerk, kind="stable")[:_MOST_JOINTS]
    ]


def _reward_shares(trace: Trace) -> list[Share]:
    if (terms := trace.get("reward_terms")) is None:
        return []
    means, names = terms.mean(axis=0), trace.columns("reward_terms")
    total = np.abs(means).sum() or 1
    return [
        Share(names[i], _short(means[i]), round(float(abs(means[i]) / total), 3))
        for i in np.argsort(-np.abs(means), kind="stable")
    ]


def _rms(values: Array) -> Array:
    return np.asarray(np.sqrt((values**2).mean(axis=0)))


def _short(value: float) -> float | None:
    return float(f"{value:.3g}") if np.isfinite(value) else None
