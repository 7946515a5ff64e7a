"""Divergence, freezing and saturation."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.live.diagnosis.trace import Trace
from dex_isaac_mcp.live.tools.watching import Finding
from dex_isaac_mcp.media.drawable import Array

_HUGE = 1e6
_STILL, _EXACTLY_STILL = 1e-4, 1e-9
_AT_LIMIT, _SATURATED, _PINNED = 0.98, 0.2, 0.3


def _broken(trace: Trace) -> dict[str, Array]:
    """Time by column. A position or a speed of a million is a divergence too."""
    signals = {
        key: trace.arrays[key]
        for key in ("joint_pos", "joint_vel", "torque", "action", "reward_terms")
        if key in trace.arrays
    }
    return {key: ~(np.abs(values) < (_HUGE if key.startswith("joint") else np.inf)) for key, values in signals.items()}


def diverged(trace: Trace) -> Iterator[Finding]:
    firsts = [
        (int(broken[:, column].argmax()), key, trace.columns(key)[column])
        for key, broken in _broken(trace).items()
        for column in np.flatnonzero(broken.any(axis=0))
    ]
    if firsts:
        firsts.sort(key=lambda each: each[0])
        (step, key, name), names = firsts[0], list(dict.fromkeys(name for _, _, name in firsts))
        message = f"NaN, infinity or over {_HUGE:g} in {join_names(names)}; first at {step * trace.dt:.3g} s, in {key} of {name}."
        yield Finding("diverged", names, f"{message} Lower the gains, the action's scale or the time step.")


def before_divergence(trace: Trace) -> Trace:
    broken = _broken(trace)
    steps = min((int(each.any(axis=1).argmax()) for each in broken.values() if each.any()), default=trace.steps)
    timed = {key for key, values in trace.arrays.items() if "limit" not in key and key != "has_target"}
    timed |= {key for key, values in trace.arrays.items() if values.ndim == 2}
    return replace(
        trace, steps=steps, arrays={key: each[:steps] if key in timed else each for key, each in trace.arrays.items()}
    )


def without_broken_columns(trace: Trace) -> Trace:
    mended = {key: np.where(each.any(axis=0), 0, trace.arrays[key]) for key, each in _broken(trace).items()}
    return replace(trace, arrays=trace.arrays | mended)


def frozen(trace: Trace) -> Iterator[Finding]:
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
    elif actions is not None and actions[trace.steps // 2 :].std(axis=0).max() < _STILL / 100:
        since = 1 + np.flatnonzero(np.abs(actions - actions[-1]).max(axis=1) > _STILL)[-1]
        message = f"From {since * trace.dt:.3g} s on the policy gives the same action."
        yield Finding("frozen", joints, f"{message} Unless it holds at its goal there, check its observations.")
    elif travel < (_EXACTLY_STILL if actions is None else _STILL):
        message = "No joint moves at all." if actions is None else "The actions change, and no joint moves."
        yield Finding("frozen", joints, f"{message} Check the policy's output, the action's scale and the gains.")


def shares_at_limit(trace: Trace) -> Array | None:
    """By joint, the share of the steps."""
    torque, limit = trace.get("torque"), trace.get("effort_limit")
    if torque is None or limit is None:
        return None
    is_there = (np.abs(torque) >= _AT_LIMIT * limit) & (limit > 0)
    return np.asarray(np.logical_or(is_there, trace.arrays.get("clipped", False)).mean(axis=0))


def saturated(trace: Trace, shares: Array | None) -> Iterator[Finding]:
    """Actions that never pass 1, and often sit there, are taken to be clipped at it."""
    names = []
    if shares is not None and (names := np.array(trace.columns("torque"))[shares >= _SATURATED].tolist()):
        message = f"The effort of {join_names(names)} is at its limit in up to {shares.max():.0%} of the steps."
        yield Finding("saturated", names, f"{message} Lower the action's scale or the stiffness, or penalise effort.")
    if (actions := trace.get("action")) is not None and actions.std(axis=0).max() >= _STILL:
        limit = trace.arrays.get("action_limit", np.inf if np.abs(actions).max() > 1 + 1e-6 else 1)
        pinned = (np.abs(actions) >= 0.999 * limit).mean(axis=0)
        if rest := [
            each for each in np.array(trace.columns("action"))[pinned >= _PINNED].tolist() if each not in names
        ]:
            message = f"The action for {join_names(rest)} is at its bound in up to {pinned.max():.0%} of the steps."
            advice = "Penalise its size." if names else "Widen the action's scale, or penalise its size."
            yield Finding("saturated", rest, f"{message} {advice}")
