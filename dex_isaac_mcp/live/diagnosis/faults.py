"""Checks for numbers that diverge, a policy that freezes, and efforts or actions that sit at their limits."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.live.diagnosis.trace import MotionTrace
from dex_isaac_mcp.live.tools.watching import MotionFinding
from dex_isaac_mcp.models.transforms import Array

_HUGE = 1e6
# The size from which a signal counts as diverged.
_DIVERGED_FROM = {"joint_pos": _HUGE, "joint_vel": _HUGE, "torque": np.inf, "action": np.inf, "reward_terms": np.inf}
_STILL = 1e-4
_EXACTLY_STILL = 1e-9
_AT_LIMIT = 0.98  # As a fraction of the effort limit.
_MOST_STEPS_AT_EFFORT_LIMIT = 0.2
_MOST_STEPS_AT_ACTION_BOUND = 0.3


def find_divergence(trace: MotionTrace) -> Iterator[MotionFinding]:
    """Report NaN, infinite and huge values, and where the first one appeared."""
    onsets = [
        (int(is_diverged[:, column].argmax()), key, trace.columns(key)[column])
        for key, is_diverged in _diverged_values(trace).items()
        for column in np.flatnonzero(is_diverged.any(axis=0))
    ]
    if not onsets:
        return
    onsets.sort(key=lambda onset: onset[0])
    first_step, first_key, first_name = onsets[0]
    names = list(dict.fromkeys(name for _, _, name in onsets))
    message = (
        f"The signals of {join_names(names)} become NaN, infinite or larger than {_HUGE:g}. The first is {first_key} "
        f"of {first_name}, at {first_step * trace.dt:.3g} s. Lower the gains, the action's scale or the time step."
    )
    yield MotionFinding("diverged", names, message)


def before_divergence(trace: MotionTrace) -> MotionTrace:
    """Cut a trace off at its first diverged value."""
    diverged_steps = [is_diverged.any(axis=1) for is_diverged in _diverged_values(trace).values()]
    steps = min((int(is_diverged.argmax()) for is_diverged in diverged_steps if is_diverged.any()), default=trace.steps)
    arrays = {}
    for key, values in trace.arrays.items():
        is_constant = ("limit" in key or key == "has_target") and values.ndim != 2
        arrays[key] = values if is_constant else values[:steps]
    return replace(trace, steps=steps, arrays=arrays)


def without_diverged_columns(trace: MotionTrace) -> MotionTrace:
    """Set every column that ever diverges to 0, so that the others can be checked over the whole trace."""
    cleared = {
        key: np.where(is_diverged.any(axis=0), 0, trace.arrays[key])
        for key, is_diverged in _diverged_values(trace).items()
    }
    return replace(trace, arrays=trace.arrays | cleared)


def find_freezing(trace: MotionTrace) -> Iterator[MotionFinding]:
    """Report an action that does not change, or joints that do not move at all.

    A robot that stands still may be meant to. Only its actions can show that the policy is at fault.
    """
    positions, actions = trace.get("joint_pos"), trace.get("action")
    episodes = [] if positions is None else trace.episodes(positions)
    travel = max((np.ptp(episode, axis=0).max() for episode in episodes), default=np.inf)
    if actions is not None and actions.std(axis=0).max() < _STILL:
        still = ", and no joint moves" if travel < _STILL else ""
        message = (
            f"The policy gives the same action for all {trace.seconds:.3g} s{still}. Check its observations, and "
            "that the reward does not pay for doing nothing."
        )
    elif actions is not None and actions[trace.steps // 2 :].std(axis=0).max() < _STILL / 100:
        frozen_from = 1 + np.flatnonzero(np.abs(actions - actions[-1]).max(axis=1) > _STILL)[-1]
        message = (
            f"From {frozen_from * trace.dt:.3g} s on, the policy gives the same action. Unless the robot has reached "
            "its goal by then, check the policy's observations."
        )
    elif travel < (_EXACTLY_STILL if actions is None else _STILL):
        seen = "No joint moves at all." if actions is None else "The actions change, but no joint moves."
        message = f"{seen} Check the policy's output, the action's scale and the gains."
    else:
        return
    yield MotionFinding("frozen", trace.joint_or_action_names(), message)


def measure_saturation(trace: MotionTrace) -> Array | None:
    """For each joint, the fraction of the steps in which its effort was at its limit."""
    torque, limit = trace.get("torque"), trace.get("effort_limit")
    if torque is None or limit is None:
        return None
    is_at_limit = (np.abs(torque) >= _AT_LIMIT * limit) & (limit > 0)
    return np.asarray(np.logical_or(is_at_limit, trace.arrays.get("clipped", False)).mean(axis=0))


def find_saturation(trace: MotionTrace, saturation: Array | None) -> Iterator[MotionFinding]:
    """Report efforts and actions that are often at their limits. `saturation` is from `measure_saturation`."""
    joints = [] if saturation is None else trace.names_where("torque", saturation >= _MOST_STEPS_AT_EFFORT_LIMIT)
    if saturation is not None and joints:
        message = (
            f"The effort of {join_names(joints)} is at its limit in up to {saturation.max():.0%} of the steps. "
            "Lower the action's scale or the stiffness, or penalise effort."
        )
        yield MotionFinding("saturated", joints, message)
    actions = trace.get("action")
    if actions is None or actions.std(axis=0).max() < _STILL:
        return
    assumed_bound = np.inf if np.abs(actions).max() > 1 + 1e-6 else 1  # Actions that never exceed 1 are clipped at 1.
    at_bound = (np.abs(actions) >= 0.999 * trace.arrays.get("action_limit", assumed_bound)).mean(axis=0)
    names = [
        name for name in trace.names_where("action", at_bound >= _MOST_STEPS_AT_ACTION_BOUND) if name not in joints
    ]
    if names:
        message = f"The action for {join_names(names)} is at its bound in up to {at_bound.max():.0%} of the steps."
        advice = "Penalise large actions." if joints else "Increase the action's scale, or penalise large actions."
        yield MotionFinding("saturated", names, f"{message} {advice}")


def _diverged_values(trace: MotionTrace) -> dict[str, Array]:
    """For each signal, a mask of its diverged values. The comparison is negated so that NaN counts."""
    return {key: ~(np.abs(trace.arrays[key]) < size) for key, size in _DIVERGED_FROM.items() if key in trace.arrays}
