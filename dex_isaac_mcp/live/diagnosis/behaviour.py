"""Checks of what the robot does: falling, idling, tracking, posture and gait, and what the reward pays for.

A robot can fail at any of these without any fault in the motion of its joints.
"""

from collections.abc import Iterator

import numpy as np

from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.live.diagnosis.trace import MotionTrace, rms, round_figure
from dex_isaac_mcp.live.tools.watching import CommandTracking, FootContact, MotionFinding
from dex_isaac_mcp.tasks.gait import landing_steps

# The base's tilt, in rad.
_LEANING = 0.5
_TOPPLED = 1.0
# The base's height, as a fraction of the height at which it stood.
_SAGGING = 0.7
_SUNK = 0.4

_LEAST_TRAVEL = 0.01  # rad or m
_LEAST_SPEED = 0.05  # m/s
_LEAST_ACTION = 0.15  # As a fraction of the exploration noise.
_SETTLING = 0.25  # The fraction of an episode in which the robot may still be settling.

_LEAST_COMMAND = 0.1  # A smaller command, or motion of a target, counts as none.
_MOST_ERROR = 0.5  # As a fraction of the command.
_MOST_DRIFT = 0.3  # The error that is allowed when there is no command.
_LEAST_FOLLOWED = 0.05  # The fraction of its target's motion that a joint must follow.
_NO_NEARER = 0.8  # As a fraction of the distance to the goal at the start of the episode.

# The fraction of the steps that a foot is on the ground.
_UNUSED_FOOT = 0.05
_STEPPING_FOOT = 0.85
_PLANTED_FOOT = 0.98


def find_falls(trace: MotionTrace) -> Iterator[MotionFinding]:
    """Report falls of the base; or, if none is seen, episodes that ended before their time limit."""
    if count := _count_falls(trace):
        message = (
            f"The robot falls {count} time(s) in {trace.seconds:.3g} s: its base topples, or loses much of its height. "
            "Watch it with live_look, and reward staying upright."
        )
        yield MotionFinding("falls", ["base"], message)
    elif count := _count_terminations(trace):
        message = (
            f"{count} episode(s) in {trace.seconds:.3g} s ended before the time limit, as they do when a robot falls "
            "or drops what it holds. Unless reaching the goal ends an episode in this task, watch it with live_look."
        )
        yield MotionFinding("terminated", ["episode"], message)


def count_unexplained_resets(trace: MotionTrace) -> int:
    """How many episodes ended, if the trace does not say whether they reached their time limit."""
    return 0 if "terminated" in trace.arrays else len(trace.reset_steps())


def find_idling(trace: MotionTrace) -> Iterator[MotionFinding]:
    """Report a robot that does almost nothing, judged by its joints, then its actions, and then its base."""
    advice = "Unless the robot is meant to hold still, check that the reward does not pay for doing nothing."
    actions, noise = trace.get("action"), trace.get("action_noise")
    travel, speed = _settled_joint_travel(trace), _base_speed(trace)
    if travel is not None and travel < _LEAST_TRAVEL:
        message = f"Once the robot has settled, no joint moves by more than {travel:.1g} rad or m."
        yield MotionFinding("idle", trace.joint_or_action_names(), f"{message} {advice}")
    elif actions is not None and noise is not None and (rms(actions) < _LEAST_ACTION * rms(noise)).all():
        message = (
            f"The policy's own actions are at most {rms(actions).max():.2g}, while the exploration noise is "
            f"{noise.mean():.2g}, so any motion comes from the noise. That is usual early in training."
        )
        yield MotionFinding("idle", trace.joint_or_action_names(), f"{message} {advice}")
    elif speed is not None and speed < _LEAST_SPEED and "command" not in trace.arrays:
        yield MotionFinding("idle", ["base"], f"The base stays in place: it covers only {speed:.1g} m/s. {advice}")


def measure_tracking(trace: MotionTrace) -> list[CommandTracking]:
    """Give the size of each command and of its error. A name that ends in _error is a distance, and has no command."""
    errors, commands = trace.get("command_error"), trace.get("command")
    if errors is None:
        return []
    rows = []
    for column, name in enumerate(trace.columns("command")):
        asked = None
        if commands is not None and not name.endswith("_error"):
            asked = round_figure(rms(commands)[column])
        rows.append(CommandTracking(name, asked, round_figure(rms(errors)[column])))
    return rows


def find_missed_commands(rows: list[CommandTracking]) -> Iterator[MotionFinding]:
    """Report the commands whose error is large."""

    def is_missed(row: CommandTracking) -> bool:
        if row.asked is None:
            return False
        allowed = _MOST_ERROR * row.asked if row.asked > _LEAST_COMMAND else _MOST_DRIFT
        return (row.error or 0) > allowed

    if missed := list(filter(is_missed, rows)):
        misses = "; ".join(
            f"{row.command} is off by {row.error:.2g}, for a command of {row.asked:.2g}" for row in missed
        )
        message = f"The robot does not follow its commands: {misses}. That is usual early in training."
        yield MotionFinding("tracking", [row.command for row in missed], message)


def find_no_approach(trace: MotionTrace) -> Iterator[MotionFinding]:
    """Report a distance to a goal that does not shrink. Only episodes seen from their start for a second count."""
    errors = trace.get("command_error")
    if errors is None or "reset" not in trace.arrays:
        return
    episodes = [steps for steps in trace.episodes(np.arange(trace.steps)) if steps[0] and len(steps) * trace.dt >= 1]
    if not episodes:
        return
    at_start = np.mean([errors[steps[0]] for steps in episodes], axis=0)
    in_second_half = np.mean([np.median(errors[steps[len(steps) // 2 :]], axis=0) for steps in episodes], axis=0)
    for name, first, later in zip(trace.columns("command"), at_start, in_second_half, strict=True):
        is_distance = "command" not in trace.arrays or name.endswith("_error")
        if is_distance and first > _LEAST_TRAVEL and later > _NO_NEARER * first:
            message = (
                f"The robot gets no nearer to its goal: {name} is {first:.2g} when an episode begins, and {later:.2g} "
                "later on. That is usual early in training. Otherwise, check which reward terms it earns most from."
            )
            yield MotionFinding("tracking", [name], message)


def find_stuck_joints(trace: MotionTrace) -> Iterator[MotionFinding]:
    """Report the joints that hardly move although their targets do."""
    targets, positions = trace.get("joint_target"), trace.get("joint_pos")
    if targets is None or positions is None:
        return
    target_travel = np.ptp(targets, axis=0) * trace.arrays.get("has_target", 1)
    is_stuck = (target_travel > _LEAST_COMMAND) & (np.ptp(positions, axis=0) < _LEAST_FOLLOWED * target_travel)
    if names := trace.names_where("joint_pos", is_stuck):
        message = (
            f"These joints move under {_LEAST_FOLLOWED:.0%} as far as their targets do: {join_names(names)}. "
            "sim_range_test can tell what blocks a joint."
        )
        yield MotionFinding("tracking", names, message)


def find_leaning(trace: MotionTrace) -> Iterator[MotionFinding]:
    """Report a base that is far from upright in over a quarter of the steps."""
    tilt = trace.get("tilt")
    if tilt is None:
        return
    fraction = (tilt > _LEANING).mean()
    if fraction > 0.25:
        message = (
            f"The base leans by over {_LEANING} rad in {fraction:.0%} of the steps, and by up to {tilt.max():.2g} rad. "
            "Watch it with live_look. Reward staying upright, or end the episodes in which it leans."
        )
        yield MotionFinding("posture", ["base"], message)


def measure_feet(trace: MotionTrace) -> list[FootContact]:
    """Give each foot's time on the ground, and how often it lands."""
    contact = trace.get("foot_contact")
    if contact is None:
        return []
    episodes = trace.episodes(contact)  # These leave out the steps of the resets, when a sensor reads nothing.
    landings = np.zeros(contact.shape[1])
    for episode in episodes:
        landings += [len(landing_steps(is_down, trace.dt)) for is_down in episode.T]
    contact = np.concatenate(episodes or [contact])
    rates = landings / (len(contact) * trace.dt)
    return [
        FootContact(name, round(float(contact[:, column].mean()), 2), round(float(rates[column]), 2))
        for column, name in enumerate(trace.columns("foot_contact"))
    ]


def find_gait_faults(feet: list[FootContact]) -> Iterator[MotionFinding]:
    """Report unused and dragged feet. A robot may stand on all its feet, but one that steps should step with each."""
    if unused := [foot.foot for foot in feet if foot.on_ground < _UNUSED_FOOT]:
        message = (
            f"These feet are on the ground in under {_UNUSED_FOOT:.0%} of the steps: {join_names(unused)}. "
            "Watch the gait with live_look."
        )
        yield MotionFinding("contact", unused, message)
    planted = [foot.foot for foot in feet if foot.on_ground > _PLANTED_FOOT]
    is_walking = any(
        foot.touchdowns_per_second >= 1 and _UNUSED_FOOT <= foot.on_ground < _STEPPING_FOOT for foot in feet
    )
    if planted and is_walking:
        message = f"These feet are never lifted while others step: {join_names(planted)}. Reward the feet's air time."
        yield MotionFinding("contact", planted, message)


def measure_rewards(trace: MotionTrace) -> tuple[dict[str, float], dict[str, float | None]]:
    """Give each reward term's share, and its mean per step. The largest term comes first."""
    terms = trace.get("reward_terms")
    if terms is None:
        return {}, {}
    means, names = terms.mean(axis=0), trace.columns("reward_terms")
    total = np.abs(means).sum() or 1
    order = np.argsort(-np.abs(means), kind="stable")
    shares = {names[i]: round(float(means[i] / total), 3) + 0.0 for i in order}  # Adding 0.0 turns -0.0 into 0.0.
    return shares, {names[i]: round_figure(means[i]) for i in order}


def _count_falls(trace: MotionTrace) -> int:
    """Count the times that the base goes from up to down."""
    zeros = np.zeros(trace.steps)
    tilts, heights = trace.arrays.get("tilt", zeros), trace.arrays.get("height", zeros)
    ends = trace.arrays.get("terminated", trace.arrays.get("reset", zeros))
    count = 0
    for steps in trace.episodes(np.arange(trace.steps)):
        tilt, height = tilts[steps], heights[steps]
        usual_height = max(height[0], np.median(height))  # Landing from the top of a jump is not a fall.
        standing_height = np.minimum(np.maximum.accumulate(height), usual_height)
        is_down = (tilt > _TOPPLED) | ((height < _SUNK * standing_height) & (standing_height > 0))
        is_up = (tilt <= _LEANING) & ((height >= _SAGGING * standing_height) | (standing_height <= 0))
        # An env ends an episode before the robot lies on the ground, so at such an end a lean is enough.
        next_step = steps[-1] + 1
        if next_step < trace.steps and ends[next_step] > 0 and not is_up[-1]:
            is_down[-1] = True
        count += int(np.count_nonzero(np.diff(is_down[is_down | is_up].astype(int)) > 0))
    return count


def _count_terminations(trace: MotionTrace) -> int:
    """Count the episodes that ended before their time limit."""
    terminated = trace.get("terminated")
    if terminated is not None:
        return int(np.count_nonzero(terminated))
    # No episode outlasts the time limit, so a whole episode that is shorter than another ended early.
    lengths = np.diff([-1, *trace.reset_steps(), trace.steps - 1])
    return int(np.count_nonzero(lengths[1:-1] < lengths.max() - 1))


def _settled_joint_travel(trace: MotionTrace) -> float | None:
    """How far any joint moves after settling. None if one moves far earlier, as when a robot goes to its goal."""
    positions = trace.get("joint_pos")
    episodes = [] if positions is None else trace.episodes(positions)
    if not episodes or max(np.ptp(episode, axis=0).max() for episode in episodes) > 10 * _LEAST_TRAVEL:
        return None
    settled = [episode[int(_SETTLING * len(episode)) :] for episode in episodes]
    return max(float(np.ptp(np.quantile(part, (0.02, 0.98), axis=0), axis=0).max()) for part in settled)


def _base_speed(trace: MotionTrace) -> float | None:
    """How fast the base gets away from where each episode began, in m/s. None if under 2 s were recorded."""
    positions = trace.get("base_xy")
    if positions is None:
        return None
    episodes = trace.episodes(positions)
    seconds = sum(map(len, episodes)) * trace.dt
    metres = sum(float(np.linalg.norm(episode - episode[0], axis=1).max()) for episode in episodes)
    return metres / seconds if seconds >= 2 else None
