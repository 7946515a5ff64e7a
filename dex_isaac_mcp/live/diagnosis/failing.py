"""A robot that falls, and one that does nothing. Either may move without any fault in its joints."""

from collections.abc import Iterator

import numpy as np

from dex_isaac_mcp.live.diagnosis.trace import Trace, rms
from dex_isaac_mcp.live.tools.watching import Finding

_LEANING, _TOPPLED = 0.5, 1.0  # rad
_SAGGING, _SUNK = 0.7, 0.4  # Of the height that it had.
_LEAST_TRAVEL = 0.01  # rad or m
_LEAST_SPEED = 0.05  # m/s
_LEAST_INTENT = 0.15  # Of the exploration's noise.
_NO_NEARER = 0.8  # Of the distance that it began at.
_SETTLING = 0.25  # Of an episode.


def falls(trace: Trace) -> Iterator[Finding]:
    """By the base where the trace has it, and otherwise by the episodes that ended early."""
    seconds = trace.steps * trace.dt
    if count := _count_falls(trace):
        message = f"It falls {count} time(s) in {seconds:.3g} s: its base topples, or loses much of its height."
        yield Finding("falls", ["base"], f"{message} Look at it with live_look; reward staying up.")
    elif count := _count_terminations(trace):
        message = (
            f"{count} episode(s) in {seconds:.3g} s ended before the time limit, as they do when a robot falls or "
            "drops what it holds. Unless reaching the goal ends an episode of this task, look at it with live_look."
        )
        yield Finding("terminated", ["episode"], message)


def unexplained_resets(trace: Trace) -> int:
    """How many episodes ended, in a trace that does not say whether by the time limit."""
    return 0 if "terminated" in trace.arrays else int(np.count_nonzero(trace.arrays.get("reset", ())))


def _count_terminations(trace: Trace) -> int:
    """Without `terminated`: no episode outlasts the time limit, so one that is shorter than another ended early."""
    if (terminated := trace.get("terminated")) is not None:
        return int(np.count_nonzero(terminated))
    ends = np.flatnonzero(trace.arrays.get("reset", ()))
    lengths = np.diff([-1, *ends, trace.steps - 1])
    return int(np.count_nonzero(lengths[1:-1] < lengths.max() - 1))


def _count_falls(trace: Trace) -> int:
    """Each time that it goes from up to down. An env ends an episode before the robot lies, so a lean counts there."""
    tilt, height = (trace.arrays.get(key, np.zeros(trace.steps)) for key in ("tilt", "height"))
    ends, count = trace.arrays.get("terminated", trace.arrays.get("reset", np.zeros(trace.steps))), 0
    for steps in trace.episodes(np.arange(trace.steps)):
        usual = max(height[steps[0]], np.median(height[steps]))  # The top of a jump is no height to fall from.
        standing = np.minimum(np.maximum.accumulate(height[steps]), usual)
        is_down = (tilt[steps] > _TOPPLED) | ((height[steps] < _SUNK * standing) & (standing > 0))
        is_up = (tilt[steps] <= _LEANING) & ((height[steps] >= _SAGGING * standing) | (standing <= 0))
        is_down[-1] |= steps[-1] + 1 < trace.steps and ends[steps[-1] + 1] > 0 and not is_up[-1]
        count += int(np.count_nonzero(np.diff(is_down[is_down | is_up].astype(int)) > 0))
    return count


def idle(trace: Trace) -> Iterator[Finding]:
    """The first quarter of each episode is left to settling."""
    advice = "Unless it is meant to hold still, check that doing nothing does not pay."
    joints = trace.names.get("joint_names") or trace.columns("action")
    travel, actions, noise = _joint_travel(trace), trace.get("action"), trace.get("action_noise")
    if travel is not None and travel < _LEAST_TRAVEL:
        yield Finding("idle", joints, f"Once it has settled, no joint moves by more than {travel:.1g}. {advice}")
    elif actions is not None and noise is not None and (rms(actions) < _LEAST_INTENT * rms(noise)).all():
        message = (
            f"The policy's own actions are at most {rms(actions).max():.2g}, beside exploration noise of "
            f"{noise.mean():.2g}, so what motion there is comes from the noise. Early in training that is usual."
        )
        yield Finding("idle", joints, f"{message} {advice}")
    elif (speed := _base_speed(trace)) is not None and speed < _LEAST_SPEED and "command" not in trace.arrays:
        yield Finding("idle", ["base"], f"The base stays where it is: it covers {speed:.1g} m a second. {advice}")


def no_nearer(trace: Trace) -> Iterator[Finding]:
    """Of a distance to a goal. Only an episode whose start was seen, and that lasted a second, can tell."""
    if (errors := trace.get("command_error")) is None or "reset" not in trace.arrays:
        return
    pieces = [steps for steps in trace.episodes(np.arange(trace.steps)) if steps[0] and len(steps) * trace.dt >= 1]
    if not pieces:
        return
    first = np.mean([errors[steps[0]] for steps in pieces], axis=0)
    later = np.mean([np.median(errors[steps[len(steps) // 2 :]], axis=0) for steps in pieces], axis=0)
    for name, began, became in zip(trace.columns("command"), first, later, strict=True):
        is_distance = "command" not in trace.arrays or name.endswith("_error")
        if is_distance and began > _LEAST_TRAVEL and became > _NO_NEARER * began:
            message = f"It gets no nearer its goal: {name} begins an episode at {began:.2g}, and is later {became:.2g}."
            yield Finding("tracking", [name], f"{message} Early in training that is usual; else check what pays.")


def _joint_travel(trace: Trace) -> float | None:
    """A robot that goes to its goal at once, and holds there, has moved."""
    if (positions := trace.get("joint_pos")) is None or not (episodes := trace.episodes(positions)):
        return None
    if max(np.ptp(each, axis=0).max() for each in episodes) > 10 * _LEAST_TRAVEL:
        return None
    settled = [each[int(_SETTLING * len(each)) :] for each in episodes]
    return max(float(np.ptp(np.quantile(each, (0.02, 0.98), axis=0), axis=0).max()) for each in settled)


def _base_speed(trace: Trace) -> float | None:
    """How far it gets from where each episode began, along the ground. None with under 2 s to go by."""
    if (places := trace.get("base_xy")) is None:
        return None
    episodes = trace.episodes(places)
    seconds = sum(map(len, episodes)) * trace.dt
    reach = sum(float(np.linalg.norm(each - each[0], axis=1).max()) for each in episodes)
    return reach / seconds if seconds >= 2 else None
