"""Tracking, posture, gait, and what the reward pays for."""

from collections.abc import Iterator

import numpy as np

from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.live.diagnosis.trace import Trace, rms, short
from dex_isaac_mcp.live.tools.watching import Finding, Foot, Tracking

_LOST, _LEAST_COMMAND, _DRIFT = 0.5, 0.1, 0.3
_STUCK = 0.05
_TILTED = 0.5


def tracking_of(trace: Trace) -> list[Tracking]:
    """A name that ends in _error is the distance to a goal, and has no command beside it."""
    if (errors := trace.get("command_error")) is None:
        return []
    commands, names = trace.get("command"), trace.columns("command")
    asked = [
        None if commands is None or name.endswith("_error") else short(rms(commands)[i]) for i, name in enumerate(names)
    ]
    return [Tracking(name, asked[i], short(rms(errors)[i])) for i, name in enumerate(names)]


def lost(rows: list[Tracking]) -> Iterator[Finding]:
    def is_lost(row: Tracking) -> bool:
        return row.asked is not None and (row.error or 0) > (
            _LOST * row.asked if row.asked > _LEAST_COMMAND else _DRIFT
        )

    if missed := list(filter(is_lost, rows)):
        misses = ", ".join(f"{each.command} by {each.error:.2g} of {each.asked:.2g}" for each in missed)
        names = [each.command for each in missed]
        yield Finding("tracking", names, f"It misses {misses}. Early in training that is usual.")


def stuck(trace: Trace) -> Iterator[Finding]:
    if (targets := trace.get("joint_target")) is None or (positions := trace.get("joint_pos")) is None:
        return
    swings = np.ptp(targets, axis=0) * trace.arrays.get("has_target", 1)
    is_stuck = (swings > _LEAST_COMMAND) & (np.ptp(positions, axis=0) < _STUCK * swings)
    if names := np.array(trace.columns("joint_pos"))[is_stuck].tolist():
        message = f"{join_names(names)}: under {_STUCK:.0%} of the target's motion is followed."
        yield Finding("tracking", names, f"{message} sim_range_test says what holds a joint.")


def tilted(trace: Trace) -> Iterator[Finding]:
    if (tilt := trace.get("tilt")) is not None and (share := (tilt > _TILTED).mean()) > 0.25:
        message = f"The base leans by over {_TILTED} rad in {share:.0%} of the steps, and by up to {tilt.max():.2g}."
        yield Finding("posture", ["base"], f"{message} Look at it; reward being upright, or end such episodes.")


def feet_of(trace: Trace) -> list[Foot]:
    if (contact := trace.get("foot_contact")) is None:
        return []
    landings = sum(((np.diff(each, axis=0) > 0).sum(axis=0) for each in trace.episodes(contact)), 0 * contact[0])
    contact = np.concatenate(trace.episodes(contact) or [contact])  # A sensor reads nothing at a reset.
    rates = landings / (len(contact) * trace.dt)
    return [
        Foot(name, round(float(contact[:, i].mean()), 2), round(float(rates[i]), 2))
        for i, name in enumerate(trace.columns("foot_contact"))
    ]


def gait(feet: list[Foot]) -> Iterator[Finding]:
    """A robot may stand on all its feet. One that steps should step with each."""
    if unused := [each.foot for each in feet if each.on_ground < 0.05]:
        yield Finding(
            "contact", unused, f"{join_names(unused)}: on the ground in under 5% of the steps. Look at the gait."
        )
    dragged = [each.foot for each in feet if each.on_ground > 0.98]
    if dragged and any(each.touchdowns_per_second >= 1 and 0.05 <= each.on_ground < 0.85 for each in feet):
        yield Finding("contact", dragged, f"{join_names(dragged)}: never lifted while others step. Reward air time.")


def rewards_of(trace: Trace) -> tuple[dict[str, float], dict[str, float | None]]:
    """Each term's share, and its mean in a step. The largest comes first."""
    if (terms := trace.get("reward_terms")) is None:
        return {}, {}
    means, names = terms.mean(axis=0), trace.columns("reward_terms")
    total, order = np.abs(means).sum() or 1, np.argsort(-np.abs(means), kind="stable")
    shares = {names[i]: round(float(means[i] / total), 3) + 0.0 for i in order}
    return shares, {names[i]: short(means[i]) for i in order}
