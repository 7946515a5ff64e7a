"""One sine cycle through every driven joint's range."""

import math
from dataclasses import replace

import numpy as np

from dex_isaac_mcp.config.joints import JointSpec
from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.reports import Stats
from dex_isaac_mcp.scene.rig import Rig, Schedule

_UNLIMITED_HALF_RANGE = {"rad": np.pi, "m": 0.1}


def working_range(joint: JointSpec, around: float) -> tuple[float, float]:
    """The range to move a joint in: its limits, or if it lacks one, half a turn or 0.1 m either side of `around`."""
    if joint.limited:
        return joint.lower, joint.upper
    half_range = _UNLIMITED_HALF_RANGE[joint.unit]
    return joint.clamp(around - half_range), joint.clamp(around + half_range)


def wave(rig: Rig, steps: int, progress: Progress) -> Stats:
    """Run one cycle in this many steps, and report the joints' statistics, which start afresh for it."""
    rig.raise_if_diverged()
    rig.reset_stats()
    rig.run(steps, progress, wave_schedule(rig, steps))
    return replace(rig.stats.report(rig.roles), note=speed_limit_note(rig, steps))


def wave_schedule(rig: Rig, steps: int) -> Schedule:
    """The targets of one cycle: from mid-range and back to it, with neighbouring joints going opposite ways."""
    low, high = working_ranges(rig)
    swing = (high - low) / 2 * (-1) ** np.arange(len(low))
    return lambda step: (low + high) / 2 + np.outer(np.sin(2 * np.pi * step / steps), swing)


def speed_limit_note(rig: Rig, steps: int) -> str | None:
    """Warn if a wave of this many steps passes a velocity limit. The error then hardly depends on the gains."""
    low, high = working_ranges(rig)
    steps_needed = np.pi * (high - low) / [rig.gains.top_speed(name) for name in rig.roles.driven] / rig.setup.dt
    too_fast = [name for name, needed in zip(rig.roles.driven, steps_needed, strict=True) if needed > steps]
    if not too_fast:
        return None
    return (
        f"This wave is faster than the velocity limit or no-load speed of {join_names(too_fast, 4)}, so the tracking "
        "error of those joints says little about their gains. "
        f"Use at least {math.ceil(steps_needed.max()):,} steps."
    )


def working_ranges(rig: Rig) -> Array:
    """The `working_range` of each driven joint around its target: (2, driven), the lower ends and then the upper."""
    ranges = [working_range(rig.joint(name), rig.targets[rig.index[name]]) for name in rig.roles.driven]
    return np.array(ranges).reshape(-1, 2).T
